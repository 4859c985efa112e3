"""The recipe and folds behind one cell of a paper's table, under a budget."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tumorscope.recipes.loading import load_recipe
from tumorscope.recipes.papers import Column, Paper, PaperRow
from tumorscope.recipes.schema import Recipe, Split

# These decide how a run is executed or logged, not what it learns.
_ENVIRONMENT_KEYS = ("training.device", "training.cuda_graph", "training.tracker")


@dataclass(frozen=True)
class Budget:
    """Upper limits on a paper's settings, and recipe keys to change."""

    epochs: int | None = None
    folds: int | None = None
    size: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Experiment:
    """One row of a paper under one split."""

    row: PaperRow
    column: Column
    recipe: Recipe
    fold_count: int
    departures: tuple[str, ...]
    """How `recipe` differs from the row's own. Empty at full size."""

    def describe_budget(self, finished_fold_count: int) -> str:
        """Return every departure as text, including folds beyond `finished_fold_count`."""
        parts = list(self.departures)
        if finished_fold_count < self.row.folds:
            parts.append(f"{finished_fold_count} of {self.row.folds} folds")
        return ", ".join(parts)


def build_experiment(paper: Paper, row: PaperRow, column: Column, budget: Budget) -> Experiment:
    """Apply `budget` to the recipe of `row`. A vote takes its first member's recipe.

    Args:
        paper: The paper that has `row`, whose protocol gives the split.
        row: The row to run.
        column: Whether to keep the paper's split or to replace it with grouped folds.
        budget: The limits. One that is at or above the paper's setting changes nothing.
    """
    trained_row = paper.get_row(row.vote[0]) if row.vote else row
    original = load_recipe(trained_row.recipe, paper.protocol | trained_row.settings)
    recipe = load_recipe(original, budget.settings)
    departures = [
        f"{key}={value}" for key, value in budget.settings.items() if key not in _ENVIRONMENT_KEYS
    ]
    has_epochs = not recipe.network.traits.has_frozen_features or recipe.network.head == "dense"
    if budget.epochs and has_epochs and budget.epochs < recipe.training.epochs:
        recipe = load_recipe(recipe, {"training.epochs": budget.epochs})
        departures.append(f"{budget.epochs} of {original.training.epochs} epochs")
    if budget.size and budget.size < recipe.preprocess.size:
        recipe = load_recipe(recipe, {"preprocess.size": budget.size})
        departures.append(f"{budget.size} of {original.preprocess.size} pixels")
    if column is Column.GROUPED:
        recipe = recipe.model_copy(update={"split": Split(folds=max(row.folds, Split().folds))})
    fold_count = min(budget.folds or row.folds, row.folds)
    return Experiment(row, column, recipe, fold_count, tuple(departures))
