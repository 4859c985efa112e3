"""Stratified, grouped splits into training, validation and test."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tumorscope.core.class_labels import ANY_TUMOR
from tumorscope.datasets.columns import PATH_HEADINGS
from tumorscope.datasets.dataset import Dataset
from tumorscope.datasets.grouping import Grouping
from tumorscope.datasets.manifest import normalize_path_key
from tumorscope.io.tables import read_sheet
from tumorscope.recipes.schema import Split
from tumorscope.similarity.duplicates import label_components, pair_equal_keys
from tumorscope.utils.errors import InputError, TumorscopeError, UsageError
from tumorscope.utils.progress import log

NEVER_TESTED = -1


@dataclass(frozen=True)
class SplitIndices:
    """The slice indices of one fold."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @property
    def learned(self) -> np.ndarray:
        return np.concatenate([self.train, self.validation])


def partition_groups(
    labels: np.ndarray, group_ids: np.ndarray, fractions: list[float], seed: int
) -> np.ndarray:
    """Return a partition index per sample, stratified by `labels`.

    Every partition gets every label that has enough groups; earlier partitions are served first.
    Released splits depend on this exact algorithm.

    Args:
        labels: A non-negative stratum per sample.
        group_ids: Samples with the same entry get the same index.
        fractions: The relative size of each partition.
        seed: Seeds the order in which groups are assigned.
    """
    group_ids = np.unique(group_ids, return_inverse=True)[1]
    counts = np.zeros((group_ids.max() + 1, labels.max() + 1))
    np.add.at(counts, (group_ids, labels), 1)
    weights = counts / np.maximum(counts.sum(0), 1)
    remaining_counts = (counts > 0).sum(0)
    rng = np.random.default_rng(seed)
    # Large groups go first, so that small ones can even out the partitions.
    order = np.argsort(-weights.sum(1) * rng.uniform(0.3, 1, len(weights)), kind="stable")
    loads = np.zeros((len(fractions), weights.shape[1]))
    capacities = np.array(fractions)
    partitions = np.zeros(len(weights), int)
    for group in order:
        weight = weights[group]
        cost = (loads + weight / 2) @ weight / capacities
        is_lacking = (loads == 0) & (weight > 0)
        urgency = is_lacking[:, remaining_counts <= is_lacking.sum(0)].sum(1)
        if urgency.any():
            cost = -urgency
        partitions[group] = cost.argmin()
        loads[partitions[group]] += weight
        remaining_counts -= weight > 0
    return partitions[group_ids]


def find_released_test(dataset: Dataset) -> np.ndarray | None:
    """Return the slices that `dataset` itself holds out: its test or else its validation part."""
    splits = np.array([item.row.split or "" for item in dataset.slices])
    tested = splits == ("test" if "test" in splits else "validation")
    return tested if tested.any() and not tested.all() else None


def assign_folds(
    dataset: Dataset, grouping: Grouping, settings: Split, is_excluded: np.ndarray | None = None
) -> np.ndarray:
    """Return each slice's test fold, or `NEVER_TESTED`.

    Args:
        dataset: The slices.
        grouping: Which of them must stay together.
        settings: The method, the number of folds and the seed.
        is_excluded: The slices that a starting model was trained on, which are never tested.
            With a starting model, neither is a class that has too few groups.
    """
    is_eligible = np.ones(len(dataset.slices), bool) if is_excluded is None else ~is_excluded
    if settings.method == "released":
        if (tested := find_released_test(dataset)) is None:
            raise UsageError(
                "--split released needs training and testing directories, or a 'split' column."
            )
        return np.where(tested & is_eligible, 0, NEVER_TESTED)
    units = _get_split_units(dataset, grouping, settings)
    group_counts = {
        label: len(np.unique(units[is_eligible & (dataset.labels == label)]))
        for label in np.unique(dataset.labels).tolist()
        if label != ANY_TUMOR
    }
    min_count = max(settings.folds, 3)
    scarce = {label: count for label, count in group_counts.items() if count < min_count}
    for label, count in scarce.items():
        unseen = "" if is_eligible.all() else " that the starting model has not learned from"
        problem = (
            f"The class '{dataset.classes[label]}' has too few groups to split: {count} "
            f"independent patients or images{unseen}, for {settings.folds} folds."
        )
        if is_excluded is None or len(scarce) == len(group_counts):
            advice = f"use --set split.folds={count}" if count >= 3 else "leave the class out"
            raise TumorscopeError(f"{problem} Add data, or {advice}.")
        dataset.notes.append(f"{problem} It is trained on, but not tested.")
        log.warning(dataset.notes[-1])
    is_eligible &= ~np.isin(units, units[is_eligible & np.isin(dataset.labels, list(scarce))])
    folds = np.full(len(units), NEVER_TESTED)
    if is_eligible.any():
        strata = _compute_strata(dataset)[is_eligible]
        fractions = [1.0] * settings.folds
        folds[is_eligible] = partition_groups(strata, units[is_eligible], fractions, settings.seed)
    return folds


def read_folds(path: Path, dataset: Dataset) -> np.ndarray:
    """Return the fold of each slice of `dataset`, from the table with `path,fold` at `path`.

    The table's paths may start in a higher or lower directory.
    """
    exact: dict[str, set[int]] = {}
    suffixes: dict[str, set[int]] = {}
    for line, cells in read_sheet(path, ("path", "fold"), {"path": PATH_HEADINGS}):
        try:
            fold = float(cells["fold"].replace(",", "."))
            if not fold.is_integer() or not NEVER_TESTED <= fold < 1000:
                raise ValueError(fold)
        except ValueError as error:
            raise InputError(path, f"line {line}: '{cells['fold']}' is not a fold") from error
        exact.setdefault(key := normalize_path_key(cells["path"]), set()).add(int(fold))
        for suffix in _list_suffixes(key):
            suffixes.setdefault(suffix, set()).add(int(fold))
    folds = []
    for item in dataset.slices:
        key = normalize_path_key(item.row.path)
        found = exact.get(key) or suffixes.get(key)
        found = found or next(
            (exact[suffix] for suffix in _list_suffixes(key) if suffix in exact), set()
        )
        if len(found) != 1:
            amount = "several folds" if found else "no fold"
            raise InputError(path, f"it gives {amount} for {item.row.path}")
        folds.append(next(iter(found)))
    return np.array(folds)


def split_fold(
    dataset: Dataset, grouping: Grouping, settings: Split, folds: np.ndarray, fold: int | None
) -> SplitIndices:
    """Return the training, validation and test indices for one fold.

    Args:
        dataset: The slices.
        grouping: Which of them must stay together.
        settings: The method, the validation fraction and the seed.
        folds: Each slice's test fold.
        fold: The test fold, or `None` for the model that trains on every fold.
    """
    units, labels = _get_split_units(dataset, grouping, settings), dataset.labels
    present_labels = set(labels.tolist()) - {ANY_TUMOR}
    test = folds == fold
    # Folds from a file may cut through a group. Its other slices are then not used.
    rest = ~np.isin(units, units[test]) if settings.method == "grouped" else ~test
    validation = np.zeros(len(folds), bool)
    if settings.method == "released":
        validation = rest & np.array([item.row.split == "validation" for item in dataset.slices])
    if not validation.any() and rest.any():
        candidates = test if settings.validation_from_test and test.any() else rest
        # What a starting model was trained on would bias the calibration.
        if set(labels[candidates & (folds != NEVER_TESTED)]) >= present_labels:
            candidates = candidates & (folds != NEVER_TESTED)
        fractions = [1 - settings.validation, settings.validation]
        if not settings.group_validation:
            units = _label_files(dataset)
        validation[candidates] = (
            partition_groups(
                _compute_strata(dataset)[candidates],
                units[candidates],
                fractions,
                settings.seed + 1,
            )
            == 1
        )
    test &= dataset.axes == 0  # A volume is scored in its viewing plane, and as a study.
    split_indices = SplitIndices(
        *map(np.flatnonzero, (rest & ~validation, validation, test & ~validation))
    )
    missing = sorted(present_labels - set(labels[split_indices.train]))
    if missing or not len(split_indices.validation):
        name = dataset.classes[missing[0] if missing else 0]
        raise TumorscopeError(
            f"The class '{name}' has too few groups outside test fold {fold} to train and validate."
        )
    return split_indices


def count_leakage(
    dataset: Dataset, grouping: Grouping, learned: np.ndarray, test: np.ndarray
) -> dict:
    """Count the `test` slices that share pixels, an image, a patient or a group with `learned`."""
    digests = np.array(
        [f"{item.file_metadata['digest']}{item.axis}-{item.index}" for item in dataset.slices]
    )

    def is_shared(values: np.ndarray) -> np.ndarray:
        return np.isin(values[test], values[learned])

    known = grouping.patients[test] >= 0
    return {
        "test_files": len(test),
        "identical": int(is_shared(digests).sum()),
        "copies": int(is_shared(grouping.duplicate_ids).sum()),
        "known_patient": int(known.sum()),
        "same_patient": int((is_shared(grouping.patients) & known).sum()),
        "same_group": int(is_shared(grouping.groups).sum()),
    }


def describe_leakage(leak: dict) -> str:
    """Return one sentence on `leak`, a result of `count_leakage`."""
    share = leak["same_group"] / max(leak["test_files"], 1)
    return (
        f"{leak['same_group']:,} of {leak['test_files']:,} test files ({share:.1%}) leak from "
        f"training: {leak['identical']:,} are pixel-identical to a training file, "
        f"{leak['copies']:,} have a copy there, and {leak['same_patient']:,} share a patient."
    )


def _compute_strata(dataset: Dataset) -> np.ndarray:
    """Return a stratum per slice: its class within its source."""
    class_count = len(dataset.classes) + 1
    labels = np.where(dataset.labels == ANY_TUMOR, class_count - 1, dataset.labels)
    return dataset.source_indices * class_count + labels


def _get_split_units(dataset: Dataset, grouping: Grouping, settings: Split) -> np.ndarray:
    if settings.method != "random":
        return grouping.groups
    return _label_files(dataset)


def _label_files(dataset: Dataset) -> np.ndarray:
    paths = [item.row.source.path for item in dataset.slices]
    return label_components(len(paths), pair_equal_keys(paths))


def _list_suffixes(key: str) -> list[str]:
    parts = key.split("/")
    return ["/".join(parts[start:]) for start in range(1, len(parts))]
