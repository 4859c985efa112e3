"""Joining, calibrating and scoring a vote's model for each fold."""

from collections.abc import Sequence
from pathlib import Path

from tumorscope.recipes.schema import Recipe
from tumorscope.runs.directory import FOLD_RESULT_NAME, Run
from tumorscope.runs.planning import Plan
from tumorscope.runs.vote_planning import sum_member_costs
from tumorscope.training.folds import finish_model
from tumorscope.training.voting import join_models
from tumorscope.utils.files import write_json


def write_vote_folds(
    run: Run, members: Sequence[Run], plan: Plan, recipe: Recipe, *, hard: bool
) -> None:
    """Write each fold's model and result, and `splits.csv`.

    Args:
        run: The vote's run. The caller holds its lock.
        members: The finished runs that vote.
        plan: From `create_vote_plan`.
        recipe: The recipe of the member with the largest input.
        hard: Count labels, in place of averaging probabilities.
    """
    costs = sum_member_costs(members, len(plan.splits))
    for fold in plan.splits:
        paths = [_get_model_path(member, fold) for member in members]
        graph, metadata = join_models(paths, hard=hard)
        result = finish_model(graph, metadata, run, plan, fold, recipe)
        write_json(run.get_fold_directory(fold) / FOLD_RESULT_NAME, result | costs)
    plan.write_splits(run.folder / "splits.csv")


def _get_model_path(run: Run, fold: int | None) -> Path:
    """A run with one fold keeps that fold's model at its top level."""
    directory = run.get_fold_directory(fold)
    return directory / "model.onnx" if directory.parent.exists() else run.model
