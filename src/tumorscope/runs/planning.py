"""Everything that is settled before training starts: data, groups and folds."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tumorscope.core.class_labels import find_negative_class_index, normalize_class_key
from tumorscope.datasets.dataset import Dataset
from tumorscope.datasets.grouping import Grouping, find_training_overlap, group_slices
from tumorscope.datasets.loading import DataSources, open_training_dataset
from tumorscope.datasets.splits import (
    NEVER_TESTED,
    SplitIndices,
    assign_folds,
    count_leakage,
    describe_leakage,
    read_folds,
    split_fold,
)
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.inference.model_file import ModelFile
from tumorscope.recipes.schema import Recipe
from tumorscope.runs.patients import find_training_patients
from tumorscope.utils.errors import TumorscopeError, UsageError
from tumorscope.utils.files import PathArg, write_csv
from tumorscope.utils.progress import log


@dataclass(frozen=True)
class Plan:
    """A dataset with its splits.

    Attributes:
        dataset: The slices of all sources.
        grouping: Which of them must stay together.
        negative_class_index: The class that means no tumor, if there is one.
        folds: Each slice's test fold.
        splits: By test fold. `None` is the model that trains on every fold.
        excluded_count: Slices that are never tested, because the starting model knows them.
    """

    dataset: Dataset
    grouping: Grouping
    negative_class_index: int | None
    folds: np.ndarray
    splits: dict[int | None, SplitIndices]
    excluded_count: int

    @property
    def test_splits(self) -> dict[int, SplitIndices]:
        return {fold: split for fold, split in self.splits.items() if fold is not None}

    def compute_digest(self) -> str:
        """Return a hash that changes if any pixel, mask, label or split does."""
        digest = hashlib.sha256()
        for index, item in enumerate(self.dataset.slices):
            digest.update(repr((item.row.path, item.label, item.file_metadata["digest"])).encode())
            if item.has_mask:
                digest.update(self.dataset.records[index]["mask"].tobytes())
        for split in self.splits.values():
            digest.update(repr([indices.tolist() for indices in vars(split).values()]).encode())
        return digest.hexdigest()

    def count_leakage(self) -> dict[str, int]:
        """Return the sums of `splits.count_leakage` over the test folds."""
        counts = [
            count_leakage(self.dataset, self.grouping, split.learned, split.test)
            for split in self.test_splits.values()
        ]
        return {key: sum(fold_counts[key] for fold_counts in counts) for key in counts[0]}

    def write_splits(self, path: Path) -> None:
        """Write `splits.csv` to `path`. A volume's other planes go with its viewed slices."""
        validated_folds: list[list[str]] = [[] for _ in self.folds]
        for fold, split in self.splits.items():
            for index in split.validation:
                validated_folds[index].append("all" if fold is None else str(fold))
        rows = (
            {
                "path": item.row.path,
                "slice": item.index,
                "group": self.grouping.groups[index],
                "fold": self.folds[index],
                "validates": " ".join(validated_folds[index]),
                "picture": self.grouping.duplicate_ids[index],
            }
            for index, item in enumerate(self.dataset.slices)
            if item.axis == 0
        )
        write_csv(path, rows)


def create_plan(
    data: DataSources,
    recipe: Recipe,
    *,
    cv: int | None = None,
    fold: int | None = None,
    folds_from: PathArg | None = None,
    initial_model: ModelFile | None = None,
    inherits_classes: bool = True,
) -> Plan:
    """Read, group and split `data`.

    Args:
        data: One source, or several.
        recipe: Gives the preprocessing and the `data` and `split` settings.
        cv: Test on each of this many folds, and then train on all.
        fold: Test on this fold only. By default, on the first.
        folds_from: A table with `path,fold` to take the folds from.
        initial_model: The model to fine-tune. What it was trained on is never tested.
        inherits_classes: Keep that model's classes, if the data has no others.
    """
    method = recipe.split.method
    if method == "released" and (cv or fold or folds_from):
        raise UsageError(
            "--split released has one test set: leave out --cv, --fold and --folds-from."
        )
    dataset = open_training_dataset(data, recipe)
    if initial_model and inherits_classes:
        dataset = _inherit_classes(dataset, initial_model.metadata)
    _check_trainable(dataset)
    negative_class_index = find_negative_class_index(dataset.classes, recipe.data.negative_class)
    grouping = group_slices(dataset)
    is_excluded = np.zeros(len(dataset.slices), bool)
    if initial_model:
        hashes = initial_model.metadata.training_hashes
        is_excluded = find_training_overlap(dataset, grouping, hashes)[1]
        is_excluded |= find_training_patients(initial_model.path, dataset, grouping)
    if folds_from:
        folds = np.where(is_excluded, NEVER_TESTED, read_folds(Path(folds_from), dataset))
    else:
        folds = assign_folds(
            dataset, grouping, recipe.split, is_excluded if initial_model else None
        )
    splits = {
        test_fold: split_fold(dataset, grouping, recipe.split, folds, test_fold)
        for test_fold in _choose_folds(folds, cv, fold)
    }
    plan = Plan(dataset, grouping, negative_class_index, folds, splits, int(is_excluded.sum()))
    log.info(
        f"{len(dataset.slices):,} slices in {len(dataset.classes)} classes: "
        f"{grouping.duplicate_ids.max() + 1:,} distinct images, "
        f"{grouping.groups.max() + 1:,} groups."
    )
    if method != "grouped":
        log.warning(describe_leakage(plan.count_leakage()))
    return plan


def _choose_folds(folds: np.ndarray, cv: int | None, fold: int | None) -> list[int | None]:
    available = np.unique(folds[folds != NEVER_TESTED]).tolist()
    if not available:
        raise TumorscopeError(
            "No file is left to test on that the starting model has not learned from."
        )
    if cv and cv != len(available):
        raise UsageError(f"--cv is {cv}, but the data is split into {len(available)} folds.")
    if fold is None:
        return [*available, None] if cv else available[:1]
    if fold not in available:
        raise UsageError(f"--fold is {fold}, but the folds are {', '.join(map(str, available))}.")
    return [fold]


def _inherit_classes(dataset: Dataset, metadata: ModelMetadata) -> Dataset:
    """Keep the classes of `metadata` if those of `dataset` are among them, so none is forgotten."""
    names = {normalize_class_key(name): name for name in metadata.classes}
    keys = {name: normalize_class_key(name) for name in dataset.classes}
    if not keys or not set(keys.values()) < set(names):
        return dataset
    renamed = dataset.rename_labels({name: names[key] for name, key in keys.items()})
    return replace(renamed, inherited_classes=metadata.classes)


def _check_trainable(dataset: Dataset) -> None:
    labels = {item.label for item in dataset.slices}
    has_enough_classes = len(dataset.classes) >= 2 and len(labels) >= 2
    if dataset.studies:
        reason = (
            f"{len(dataset.studies):,} studies have a diagnosis but no mask. Most slices of a "
            "patient with a tumor show none, so that label cannot be copied onto slices."
        )
        if not has_enough_classes:
            raise TumorscopeError(f"{reason} Add masks to train on them, or use `evaluate`.")
        dataset.notes.append(f"{reason} They are not used for training.")
        log.warning(dataset.notes[-1])
    if not has_enough_classes:
        raise TumorscopeError(
            f"Training needs at least two classes, but there is only '{''.join(labels)}'."
        )
