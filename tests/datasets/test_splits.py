"""Copies, groups and splits."""

import io
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from helpers import generate_head
from PIL import Image, ImageEnhance, ImageOps

from tumorscope.datasets.dataset import load_dataset
from tumorscope.datasets.grouping import find_training_overlap, group_slices, hash_slices
from tumorscope.datasets.manifest import read_manifest
from tumorscope.datasets.splits import assign_folds, partition_groups, read_folds, split_fold
from tumorscope.recipes.schema import Split
from tumorscope.similarity import neighbors
from tumorscope.utils.errors import InputError, TumorscopeError
from tumorscope.utils.files import write_csv


def recompress_image(image):
    image.save(buffer := io.BytesIO(), "JPEG", quality=50)
    return Image.open(buffer)


EDITS = [
    ImageOps.mirror,
    recompress_image,
    lambda image: image.rotate(90),
    lambda image: image.resize((150, 130)),
    lambda image: ImageEnhance.Contrast(image).enhance(0.7),
    lambda image: ImageOps.expand(image, 40, 255),
    lambda image: ImageOps.crop(image, 10),
    lambda image: image.rotate(14, Image.Resampling.BILINEAR),
    lambda image: image.transform(image.size, Image.Transform.AFFINE, (1, 0.08, -8, 0, 1, 0)),
]


@pytest.fixture(scope="module")
def copied(tmp_path_factory):
    """Sixty images, each followed by one edited copy."""
    directory = tmp_path_factory.mktemp("copies")
    for number in range(60):
        label = ("glioma", "notumor")[number // 30]
        image = Image.fromarray(generate_head(label, number, 200)[0])
        (directory / label).mkdir(exist_ok=True)
        image.save(directory / label / f"{number:02d}a.png")
        EDITS[number % len(EDITS)](image).save(directory / label / f"{number:02d}b.png")
    dataset = load_dataset(read_manifest(directory))
    return dataset, group_slices(dataset)


def test_edited_copies_are_one_image_and_nothing_else_is(copied):
    _, grouping = copied
    assert (
        grouping.duplicate_ids.tolist()
        == grouping.groups.tolist()
        == np.repeat(range(60), 2).tolist()
    )


def test_hashes_recognize_copies_of_what_was_learned(copied):
    dataset, grouping = copied
    seen, _ = find_training_overlap(
        dataset, grouping, hash_slices(dataset, grouping, np.arange(1, 60, 2))
    )
    assert seen.tolist() == [True] * 60 + [False] * 60


@pytest.mark.parametrize("seed", range(5))
def test_no_group_is_in_two_splits(copied, seed):
    dataset, grouping = copied
    settings = Split(seed=seed)
    folds = assign_folds(dataset, grouping, settings)
    for fold in range(5):
        parts = list(vars(split_fold(dataset, grouping, settings, folds, fold)).values())
        assert sorted(np.concatenate(parts)) == list(range(120))
        assert all(set(dataset.labels[part]) == {0, 1} for part in parts)
        assert not any(
            set(grouping.groups[a]) & set(grouping.groups[b]) for a, b in combinations(parts, 2)
        )


@pytest.mark.parametrize("seed", range(25))
def test_partitioning_keeps_groups_whole_and_gives_each_part_each_class(seed):
    rng = np.random.default_rng(seed)
    group_labels = np.repeat(range(3), rng.integers(5, 60, 3))
    groups = np.repeat(range(len(group_labels)), rng.geometric(0.15, len(group_labels)))
    parts = partition_groups(group_labels[groups], groups, [1.0] * 5, seed)
    assert len(set(zip(groups, parts, strict=True))) == len(group_labels)
    for label in range(3):
        has_label = group_labels[groups] == label
        counts = np.bincount(parts[has_label], minlength=5)
        assert counts.min() > 0 and np.ptp(counts) <= np.bincount(groups[has_label]).max()


def test_too_few_groups_are_named(copied):
    with pytest.raises(TumorscopeError, match="'glioma' has too few groups"):
        assign_folds(*copied, Split(folds=31))


def test_fine_tuning_trains_on_a_scarce_class_without_testing_it(copied):
    dataset, grouping = copied
    is_excluded = np.arange(120) < 56
    folds = assign_folds(replace(dataset, notes=(notes := [])), grouping, Split(), is_excluded)
    assert set(folds[:60]) == {-1} and set(folds[60:]) == set(range(5))
    assert "'glioma' has too few groups" in notes[0]


def test_given_folds_that_cut_a_group_do_not_leak(copied, tmp_path):
    dataset, grouping = copied
    rows = [
        {"path": f"top/{item.row.path}", "fold": i % 5} for i, item in enumerate(dataset.slices)
    ]
    write_csv(path := tmp_path / "folds.csv", rows)
    split_indices = split_fold(dataset, grouping, Split(), read_folds(path, dataset), 0)
    assert split_indices.test.tolist() == list(range(0, 120, 5))
    assert not set(grouping.groups[split_indices.test]) & set(
        grouping.groups[split_indices.learned]
    )
    write_csv(path, rows[1:])
    with pytest.raises(InputError, match="no fold for glioma/00a"):
        read_folds(path, dataset)


def test_the_approximate_search_finds_close_neighbors(monkeypatch):
    monkeypatch.setattr(neighbors, "_MAX_EXACT_CANDIDATES", 100)
    rng = np.random.default_rng(0)
    points = neighbors.normalize_rows(rng.standard_normal((9000, 48), np.float32))
    moved = neighbors.normalize_rows(points + rng.standard_normal(points.shape, np.float32) / 16)
    found, scores = neighbors.find_nearest_approximate(moved, points, 3)
    assert (found[:, 0] == np.arange(9000)).mean() > 0.99
    assert np.allclose(scores, np.einsum("ij,ikj->ik", moved, points[found]), atol=1e-5)
