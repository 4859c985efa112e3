"""Ranking runs and prediction tables, with paired differences."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from tumorscope.core.class_labels import KNOWN_TUMOR_TYPES, normalize_class_key
from tumorscope.datasets.columns import PATH_HEADINGS, PATIENT_HEADINGS
from tumorscope.io.tables import read_sheet
from tumorscope.metrics.classification import compute_equal_weights
from tumorscope.metrics.intervals import Estimate, estimate_mean
from tumorscope.runs.directory import Run
from tumorscope.runs.split_file import SliceKey, build_slice_key, read_splits
from tumorscope.utils.errors import InputError, UsageError

_ALIASES = {
    "path": PATH_HEADINGS,
    "label": ("truth", "true", "target"),
    "predicted": ("prediction", "pred"),
    "patient": PATIENT_HEADINGS,
}


class Verdict(StrEnum):
    """What a comparison shows about its first entry."""

    SINGLE = "single"
    """There is no other entry."""
    INCOMPARABLE = "incomparable"
    """The entries do not all share a test set."""
    UNDECIDED = "undecided"
    """Its lead over some entry may be chance."""
    UNGROUPED = "ungrouped"
    """It leads every entry, but only if the rows are independent, which is unknown."""
    WINNER = "winner"


@dataclass(frozen=True)
class PredictionTable:
    """The scored rows of one run or table, sorted by key.

    Attributes:
        name: Its path, relative to the directory that all compared entries share.
        keys: The path and slice of each row.
        labels: The class key of each row.
        is_correct: 1 for a correct row and 0 for any other.
        units: The duplicate ID and the group by key, where they are known.
        metrics: Its `metrics.json`, if it has one.
    """

    name: str
    keys: list[SliceKey]
    labels: list[str]
    is_correct: np.ndarray
    units: Mapping[SliceKey, tuple[int, int]]
    metrics: Mapping[str, Any]


@dataclass(frozen=True)
class RankedEntry:
    """A table with its row weights per image, its groups and its accuracies."""

    table: PredictionTable
    weights: np.ndarray
    groups: np.ndarray
    are_groups_known: bool
    accuracy_per_image: Estimate
    accuracy: Estimate


@dataclass(frozen=True)
class Difference:
    """The lead of the entry at rank `first` over that at `second`, if they share a test set."""

    first: int
    second: int
    estimate: Estimate | None

    @property
    def is_significant(self) -> bool:
        return self.estimate is not None and (self.estimate["low"] or 0) > 0


@dataclass(frozen=True)
class Comparison:
    entries: list[RankedEntry]
    """The most accurate first."""
    differences: list[Difference]

    @property
    def verdict(self) -> Verdict:
        if not self.differences:
            return Verdict.SINGLE
        if any(difference.estimate is None for difference in self.differences):
            return Verdict.INCOMPARABLE
        if self.list_rivals():
            return Verdict.UNDECIDED
        return Verdict.WINNER if self.entries[0].are_groups_known else Verdict.UNGROUPED

    def list_rivals(self) -> list[int]:
        """Return the ranks of the entries that the first does not beat beyond chance."""
        leads = (difference for difference in self.differences if difference.first == 0)
        return [difference.second for difference in leads if not difference.is_significant]


def compare_tables(paths: Sequence[Path]) -> Comparison:
    """Rank `paths`, each a run, an output directory of `evaluate` or a table of predictions."""
    if not paths:
        raise UsageError("compare needs at least one run or predictions table.")
    tables = list(map(_read_table, paths, _name_entries(paths)))
    entries = [_rank_table(table, tables) for table in tables]
    entries.sort(key=lambda entry: -entry.accuracy_per_image["value"])
    differences = [
        Difference(first, second, _estimate_difference(entries[first], entries[second]))
        for first, second in combinations(range(len(entries)), 2)
    ]
    return Comparison(entries, differences)


def _name_entries(paths: Sequence[Path]) -> list[str]:
    resolved = [path.resolve() for path in paths]
    if len({path.anchor for path in resolved}) > 1:  # Windows drives share no directory.
        return list(map(str, resolved))
    common = os.path.commonpath([path.parent for path in resolved])
    return [os.path.relpath(path, common) for path in resolved]


def _read_table(path: Path, name: str) -> PredictionTable:
    file = path / "predictions.csv" if path.is_dir() else path
    if not file.exists():
        raise UsageError(f"{path} is neither a finished run nor a predictions table.")
    rows = []
    patients = {}
    for line, cells in read_sheet(file, ("path", "label", "predicted"), _ALIASES):
        index = cells.get("slice", "")
        is_index_valid = not index or index.replace(".", "", 1).isdecimal()
        if not cells["path"] or not cells["label"] or not is_index_valid:
            raise InputError(
                file, f"line {line} needs a path and a label, and any slice as a number"
            )
        key = build_slice_key(cells["path"], index)
        predicted = cells["predicted"] and normalize_class_key(cells["predicted"])
        rows.append((key, normalize_class_key(cells["label"]), predicted))
        patients[key] = cells.get("patient", "").casefold()
    if not rows:
        raise InputError(file, "it holds no predictions")
    rows.sort(key=lambda row: (row[0][0], row[0][1] or 0, row[1]))
    keys, labels, answers = map(list, zip(*rows, strict=True))
    run = Run(path)
    metrics = run.metrics if run.finished else {}
    tumor_types = _list_tumor_types(metrics)
    is_correct = [
        label == answer or (label == "tumor" and answer in tumor_types)
        for label, answer in zip(labels, answers, strict=True)
    ]
    if any(answers) and not any(is_correct) and not metrics and set(answers).isdisjoint(labels):
        raise InputError(file, "'predicted' must name the classes as 'label' does")
    units = _read_units(path) or _number_patients(patients)
    return PredictionTable(name, keys, labels, np.array(is_correct, float), units, metrics)


def _list_tumor_types(metrics: Mapping[str, Any]) -> set[str]:
    """Return the answers that are correct for a tumor of unknown type."""
    if not metrics.get("untyped_tumors"):
        return set(KNOWN_TUMOR_TYPES)
    names = set(metrics["classes"]) - {metrics["negative_class"]}
    return set(map(normalize_class_key, names))


def _read_units(directory: Path) -> dict[SliceKey, tuple[int, int]]:
    if (directory / "splits.csv").exists():
        return {key: (row.duplicate_id, row.group) for key, row in read_splits(directory).items()}
    if (directory / "groups.csv").exists():
        return {
            build_slice_key(cells["path"], None): (int(cells["picture"]), int(cells["group"]))
            for _, cells in read_sheet(directory / "groups.csv", ("path", "picture", "group"))
        }
    return {}


def _number_patients(patients: Mapping[SliceKey, str]) -> dict[SliceKey, tuple[int, int]]:
    if not all(patients.values()):
        return {}
    numbers = {patient: number for number, patient in enumerate(sorted(set(patients.values())))}
    return {key: (index, numbers[patients[key]]) for index, key in enumerate(patients)}


def _rank_table(table: PredictionTable, tables: Sequence[PredictionTable]) -> RankedEntry:
    # Tables on the same rows all take their groups from one of them, a run if there is one.
    donors = sorted(tables, key=lambda other: (not other.metrics, other.keys != table.keys))
    donor = next((other for other in donors if other.units.keys() >= set(table.keys)), None)
    if donor:
        duplicate_ids, groups = np.array([donor.units[key] for key in table.keys]).T
    else:
        duplicate_ids = np.arange(len(table.keys))
        groups = np.unique([path for path, _ in table.keys], return_inverse=True)[1]
    weights = compute_equal_weights(duplicate_ids)
    accuracy_per_image = estimate_mean(table.is_correct, groups, weights)
    accuracy = estimate_mean(table.is_correct, groups)
    assert accuracy_per_image is not None and accuracy is not None
    return RankedEntry(table, weights, groups, donor is not None, accuracy_per_image, accuracy)


def _estimate_difference(first: RankedEntry, second: RankedEntry) -> Estimate | None:
    if (first.table.keys, first.table.labels) != (second.table.keys, second.table.labels):
        return None
    differences = first.table.is_correct - second.table.is_correct
    return estimate_mean(differences, first.groups, first.weights, bounds=(-1.0, 1.0))
