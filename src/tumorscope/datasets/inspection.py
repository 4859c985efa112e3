"""Copies, leaks, label conflicts and unusual files in a data set."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from tumorscope.core.class_labels import find_negative_class_index, normalize_class_key
from tumorscope.datasets.baselines import score_baselines
from tumorscope.datasets.dataset import Dataset
from tumorscope.datasets.grouping import Grouping
from tumorscope.datasets.splits import count_leakage, find_released_test, partition_groups
from tumorscope.recipes.schema import Split

_MIN_SIDE, _MAX_ASPECT_RATIO = 64, 2.5
_RARE_ENCODING_SHARE = 0.005
_SUFFIX_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".bmp": "BMP", ".webp": "WEBP"}

IndexPairs = list[tuple[int, int]]
BaselineScores = dict[str, dict[str, float | None]]


@dataclass(frozen=True)
class SliceCounts:
    """The size of a set of slices. The field names are those of `audit.json`."""

    files: int
    pictures: int
    groups: int
    patients: int
    unknown_patient_files: int


@dataclass(frozen=True)
class CopyCounts:
    """Slices beyond the first of their image: with identical pixels, and edited."""

    exact: int
    near: int


@dataclass(frozen=True)
class Inspection:
    """What was found in a data set. Slices are given by their index.

    Attributes:
        counts: The size of the whole set.
        class_counts: The size of each class.
        copies: For "all", and for "train" and "test" if the data has a split.
        leakage: `count_leakage` of the data's own split, if it has one.
        identical_test_slices: Test slices whose file is pixel-identical to a training file.
        label_conflicts: The slices of each image that has contradicting labels.
        blank_slices: Slices without any signal.
        unusual_files: What is unusual about a file, by path.
        given_baselines: The baselines on the data's own split, if it has one.
        grouped_baselines: The baselines on a grouped split, if there are enough groups.
        examples: Pairs of slices that show each kind of problem.
    """

    counts: SliceCounts
    class_counts: dict[str, SliceCounts]
    copies: dict[str, CopyCounts]
    leakage: dict[str, int] | None
    identical_test_slices: list[int]
    label_conflicts: list[list[int]]
    blank_slices: list[int]
    unusual_files: dict[str, str]
    given_baselines: BaselineScores | None
    grouped_baselines: BaselineScores | None
    examples: dict[str, IndexPairs]


def inspect_dataset(dataset: Dataset, grouping: Grouping) -> Inspection:
    """Inspect the slices of `dataset`, whose copies and groups `grouping` gives."""
    duplicate_ids = grouping.duplicate_ids
    indices = np.arange(len(dataset.slices))
    negative_class_index = find_negative_class_index(dataset.classes)
    copies = {"all": _count_copies(dataset, duplicate_ids, indices)}
    examples = {}
    leakage = given_baselines = grouped_baselines = None
    identical_test_slices = []
    if (is_test := find_released_test(dataset)) is not None:
        train, test = indices[~is_test], indices[is_test]
        copies["train"] = _count_copies(dataset, duplicate_ids, train)
        copies["test"] = _count_copies(dataset, duplicate_ids, test)
        leakage = count_leakage(dataset, grouping, train, test)
        given_baselines = score_baselines(dataset, [(train, test)], negative_class_index)
        digests = np.array([entry.file_metadata["digest"] for entry in dataset.slices])
        identical_test_slices = test[np.isin(digests[test], digests[train])].tolist()
        is_new_image = ~np.isin(duplicate_ids[test], duplicate_ids[train])
        of_known_patient = test[is_new_image & (grouping.patients[test] >= 0)]
        examples["copies across the split"] = _pair_slices(duplicate_ids, test, train)
        examples["patients on both sides"] = _pair_slices(
            grouping.patients, of_known_patient, train
        )
    folds = partition_groups(dataset.labels, grouping.groups, [1.0] * 5, Split().seed)
    if folds.any():
        split = indices[folds != 0], indices[folds == 0]
        grouped_baselines = score_baselines(dataset, [split], negative_class_index)

    is_blank = dataset.fingerprints.thumbnails.max((1, 2)) == 0
    conflicts = _find_label_conflicts(dataset, duplicate_ids, indices[~is_blank])
    examples["one image under two labels"] = [pair for pair, _ in conflicts]
    originals = np.unique(duplicate_ids, return_index=True)[1]
    examples["copies"] = _pair_slices(duplicate_ids, np.setdiff1d(indices, originals), originals)
    labels = np.array([entry.label for entry in dataset.slices], object)
    return Inspection(
        counts=_count_slices(grouping, indices),
        class_counts={
            name: _count_slices(grouping, indices[labels == name])
            for name in sorted(set(labels), key=str.casefold)
        },
        copies=copies,
        leakage=leakage,
        identical_test_slices=identical_test_slices,
        label_conflicts=[members for _, members in conflicts],
        blank_slices=indices[is_blank].tolist(),
        unusual_files=_find_unusual_files(dataset),
        given_baselines=given_baselines,
        grouped_baselines=grouped_baselines,
        examples=examples,
    )


def are_labels_contradictory(first: str, second: str) -> bool:
    """Return whether no slice can have both labels. A plain 'tumor' agrees with any type."""
    keys = {normalize_class_key(first), normalize_class_key(second)}
    return len(keys) == 2 and ("tumor" not in keys or "notumor" in keys)


def _count_slices(grouping: Grouping, indices: np.ndarray) -> SliceCounts:
    patients = grouping.patients[indices]
    return SliceCounts(
        files=len(indices),
        pictures=len(np.unique(grouping.duplicate_ids[indices])),
        groups=len(np.unique(grouping.groups[indices])),
        patients=len(np.unique(patients[patients >= 0])),
        unknown_patient_files=int((patients < 0).sum()),
    )


def _count_copies(dataset: Dataset, duplicate_ids: np.ndarray, indices: np.ndarray) -> CopyCounts:
    entries = (dataset.slices[index] for index in indices)
    distinct_count = len({(entry.file_metadata["digest"], entry.index) for entry in entries})
    image_count = len(np.unique(duplicate_ids[indices]))
    return CopyCounts(exact=len(indices) - distinct_count, near=distinct_count - image_count)


def _find_label_conflicts(
    dataset: Dataset, duplicate_ids: np.ndarray, indices: np.ndarray
) -> list[tuple[tuple[int, int], list[int]]]:
    """Return two contradicting slices, and all the slices, of each image that has such a pair."""
    members = defaultdict(list)
    for index in indices.tolist():
        members[int(duplicate_ids[index])].append(index)
    conflicts = []
    for _, copies in sorted(members.items()):
        by_label = {dataset.slices[index].label: index for index in reversed(copies)}
        pairs = [
            (by_label[first], by_label[second])
            for first in by_label
            for second in by_label
            if first != second and are_labels_contradictory(first, second)
        ]
        if pairs:
            conflicts.append((min(pairs), copies))
    return conflicts


def _pair_slices(units: np.ndarray, queries: np.ndarray, candidates: np.ndarray) -> IndexPairs:
    """Pair one of `queries` per value of `units` with one of `candidates` that has that value."""
    candidate_by_unit = dict(zip(units[candidates].tolist(), candidates.tolist(), strict=True))
    query_by_unit = dict(zip(units[queries].tolist(), queries.tolist(), strict=True))
    return [
        (index, candidate_by_unit[unit])
        for unit, index in query_by_unit.items()
        if unit in candidate_by_unit
    ]


def _find_unusual_files(dataset: Dataset) -> dict[str, str]:
    encoding_counts = Counter(entry.file_metadata["encoding"] for entry in dataset.slices)
    reasons = {}
    for entry in dataset.slices:
        path, file = entry.row.path, entry.file_metadata
        width, height, encoding = file["width"], file["height"], file["encoding"]
        named_format = _SUFFIX_FORMATS.get(entry.row.source.path.suffix.lower(), "")
        short_side, long_side = sorted((width, height))
        if short_side < _MIN_SIDE or long_side > _MAX_ASPECT_RATIO * short_side:
            reasons[path] = f"{width} x {height} pixels"
        elif not encoding.startswith(named_format):
            reasons[path] = f"named as {named_format}, but it is {encoding}"
        elif encoding_counts[encoding] < _RARE_ENCODING_SHARE * len(dataset.slices):
            reasons[path] = f"one of only {encoding_counts[encoding]} files in {encoding}"
    return reasons
