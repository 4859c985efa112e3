from dataclasses import replace

import pytest

from tumorscope.datasets.catalog import CATALOG
from tumorscope.datasets.manifest import read_manifest
from tumorscope.datasets.phantoms import write_phantoms
from tumorscope.datasets.provenance import RELEASE_DIGESTS, Provenance


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Phantoms that the catalog lists as the release of nickparvar."""
    manifest = read_manifest(write_phantoms(tmp_path, patients=2))
    provenance = Provenance(manifest)
    dataset = replace(CATALOG["nickparvar"], counts=dict(provenance.class_counts))
    monkeypatch.setitem(CATALOG, "nickparvar", dataset)
    monkeypatch.setitem(RELEASE_DIGESTS, "nickparvar", provenance.digest)
    return manifest


def describe_rows(manifest, rows):
    return Provenance(replace(manifest, rows=rows)).describe_difference("nickparvar")


def test_the_release_in_any_order_has_no_note_and_a_subset_has_its_size(release):
    assert describe_rows(release, release.rows[::-1]) == ""
    assert describe_rows(release, release.rows[:5]) == "5 files, where nickparvar has 16"


def test_changed_labels_splits_and_bytes_are_noticed_at_equal_counts(release):
    first, *others = release.rows
    second = next(row for row in others if row.label != first.label)
    others.remove(second)
    swapped = [replace(first, label=second.label), replace(second, label=first.label), *others]
    assert "changed" in describe_rows(release, swapped)
    assert "changed" in describe_rows(release, [replace(first, split="test"), second, *others])
    first.source.path.write_bytes(second.source.path.read_bytes())
    assert "changed" in describe_rows(release, release.rows)


@pytest.mark.parametrize(
    ("yes_count", "no_count", "expected", "note"),
    [
        (155, 98, "navoneel", "an unverified copy of navoneel"),
        (250, 250, "br35h", "500 files, where br35h has 3,000"),
    ],
)
def test_the_closest_dataset_can_contain_the_files(release, yes_count, no_count, expected, note):
    labels = ["yes"] * yes_count + ["no"] * no_count
    rows = [replace(release.rows[0], label=label) for label in labels]
    provenance = Provenance(replace(release, rows=rows))
    assert provenance.find_closest_dataset(["nickparvar", "navoneel", "br35h"]) == expected
    assert provenance.describe_difference(expected) == note
