"""Whether a manifest is a public data set as released, and how it differs if not."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from tumorscope.core.class_labels import normalize_class_key
from tumorscope.datasets.catalog import CATALOG
from tumorscope.datasets.rows import Manifest
from tumorscope.io.read_errors import wrap_read_errors

# `Provenance.digest` of each release of which a byte-for-byte copy was at hand.
RELEASE_DIGESTS = {"nickparvar": "b7e3bf5e647f5c747ea9ad49b380b72acb1526f931b4df8e075a5350a7b50715"}


class Provenance:
    """Compares one manifest with the data sets in the catalog."""

    def __init__(self, manifest: Manifest) -> None:
        self.rows = manifest.rows
        self.class_counts = Counter(normalize_class_key(row.label) for row in self.rows)

    @cached_property
    def digest(self) -> str:
        """A digest of every file's bytes, label and split, whatever the files' names and order."""
        entries = []
        for row in self.rows:
            path = row.source.path
            if not path.is_file():
                return ""
            with wrap_read_errors(path, "image"), path.open("rb") as stream:
                content = hashlib.file_digest(stream, "sha256").hexdigest()
            entries.append(f"{content} {normalize_class_key(row.label)} {row.split}")
        return hashlib.sha256("\n".join(sorted(entries)).encode()).hexdigest()

    @property
    def majority_share(self) -> float:
        """The largest class's share of the files, or a half where the files hold the labels."""
        if len(self.class_counts) < 2:
            return 0.5
        return max(self.class_counts.values()) / len(self.rows)

    def find_closest_dataset(self, names: Sequence[str]) -> str:
        """Return the one of `names` that has these classes and can most narrowly contain them."""

        def compute_distance(name: str) -> tuple[bool, bool, int]:
            counts = Counter(CATALOG[name].counts)
            return (
                counts.keys() != self.class_counts.keys(),
                not self.class_counts <= counts,
                abs(counts.total() - len(self.rows)),
            )

        return min(names, key=compute_distance)

    def describe_difference(self, name: str) -> str:
        """Return a phrase for how the manifest differs from the release `name`, or "" if none."""
        counts = Counter(CATALOG[name].counts)
        if self.class_counts == counts:
            if name not in RELEASE_DIGESTS:
                return f"an unverified copy of {name}"
            if self.digest != RELEASE_DIGESTS[name]:
                return f"a copy of {name} with changed files, labels or split"
            return ""
        for other_name, dataset in CATALOG.items():
            if self.class_counts == Counter(dataset.counts):
                return f"{other_name}, not {name}"
        if len(self.rows) == counts.total():
            return f"other class counts than {name}"
        return f"{len(self.rows):,} files, where {name} has {counts.total():,}"

    def is_smaller_than(self, name: str) -> bool:
        """Return whether the manifest has fewer files than the release `name`."""
        return len(self.rows) < sum(CATALOG[name].counts.values())
