"""The split and the costs that the members of a vote share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tumorscope.core.class_labels import find_negative_class_index
from tumorscope.datasets.dataset import Dataset
from tumorscope.datasets.grouping import group_slices
from tumorscope.datasets.loading import DataSources, open_training_dataset
from tumorscope.datasets.splits import SplitIndices
from tumorscope.recipes.schema import Recipe
from tumorscope.runs.directory import Run
from tumorscope.runs.planning import Plan
from tumorscope.runs.split_file import build_slice_key, read_splits
from tumorscope.utils.errors import UsageError


class _MemberSplit:
    """One member's folds and validation slices, in the order of a dataset's slices."""

    def __init__(self, run: Run, dataset: Dataset, data: DataSources) -> None:
        # `splits.csv` lists the viewed slices. A volume's other planes go with one of those.
        viewed_indices = {item.row.path: item.index for item in dataset.slices if item.axis == 0}
        keys = [
            build_slice_key(
                item.row.path, viewed_indices[item.row.path] if item.axis else item.index
            )
            for item in dataset.slices
        ]
        assignments = read_splits(run.folder)
        if set(keys) != set(assignments):
            raise UsageError(
                f"{run.folder} was not trained on {data}, so its training files are unknown."
            )
        self.run = run
        self.folds = np.array([assignments[key].fold for key in keys])
        self.tested_folds: list[int] = run.metrics["split"]["tested_folds"]
        self._validated_folds = [assignments[key].validates for key in keys]

    def find_validation(self, fold: int | None) -> np.ndarray:
        name = "all" if fold is None else str(fold)
        return np.array([name in names for names in self._validated_folds])

    def find_held_out(self, fold: int | None) -> np.ndarray:
        return (self.folds == fold) & (fold in self.tested_folds) & ~self.find_validation(fold)


def create_vote_plan(data: DataSources, members: Sequence[Run], recipe: Recipe) -> Plan:
    """Return the first member's split, provided that no member has learned from its test files.

    Args:
        data: The data that every member was trained on.
        members: Finished runs.
        recipe: Its `data` section says how to read `data`.
    """
    dataset = open_training_dataset(data, recipe, with_images=False)
    member_splits = [_MemberSplit(member, dataset, data) for member in members]
    first = member_splits[0]
    all_have_final_model = all(run.metrics["model"]["trained_on_all_folds"] for run in members)
    folds: list[int | None] = [first.tested_folds[0]]
    if all_have_final_model:
        folds = [*first.tested_folds, None]
    splits = {fold: _find_shared_split(member_splits, fold, dataset.axes == 0) for fold in folds}
    negative_class_index = find_negative_class_index(dataset.classes, recipe.data.negative_class)
    return Plan(dataset, group_slices(dataset), negative_class_index, first.folds, splits, 0)


def sum_member_costs(members: Sequence[Run], fold_count: int) -> dict[str, Any]:
    """Return the cost fields of each of the `fold_count` results of a vote of `members`."""
    metrics = [member.metrics for member in members]
    return {
        "history": [],
        "seconds": sum(each["cost"]["training_seconds"] for each in metrics) / fold_count,
        "cpu_seconds": sum(each["cost"]["cpu_seconds"] for each in metrics) / fold_count,
    } | {
        key: sum(each["model"][key] for each in metrics)
        for key in ("parameters", "steps", "outlined")
    }


def _find_shared_split(
    member_splits: list[_MemberSplit], fold: int | None, is_viewed: np.ndarray
) -> SplitIndices:
    validation = np.all([member.find_validation(fold) for member in member_splits], axis=0)
    test = member_splits[0].find_held_out(fold)
    for member in member_splits:
        if learned_count := np.count_nonzero(test & ~member.find_held_out(fold)):
            raise UsageError(
                f"{member.run.folder} trained on {learned_count:,} of the files that the vote "
                "would be scored on. Train every member on the same split and fold."
            )
    if not validation.any():
        raise UsageError("The members share no validation files to calibrate the vote on.")
    return SplitIndices(*map(np.flatnonzero, (~test & ~validation, validation, test & is_viewed)))
