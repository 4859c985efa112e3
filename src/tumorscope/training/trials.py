"""Training one point of a search, on training and validation data only."""

import time
from dataclasses import replace
from typing import Any

import optuna

from tumorscope.datasets.loading import DataSources, open_training_dataset
from tumorscope.recipes.loading import load_recipe
from tumorscope.recipes.schema import Recipe
from tumorscope.runs.planning import Plan
from tumorscope.training.accelerator import create_accelerator
from tumorscope.training.checkpoints import History
from tumorscope.training.folds import build_training_data
from tumorscope.training.search import TrialResult, TrialStatus
from tumorscope.training.trainer import Trainer
from tumorscope.utils.errors import TumorscopeError
from tumorscope.utils.progress import log


def run_trial(
    data: DataSources, base: Recipe, plan: Plan, values: dict[str, Any], trial: optuna.Trial
) -> TrialResult:
    """Train one trial. An error that is meant for the user fails the trial, not the search.

    Args:
        data: The sources of `plan`. They are opened again for another preprocessing.
        base: The recipe that `plan` was made with.
        plan: The data, and the split whose first fold is used.
        values: The recipe keys that this trial changes.
        trial: Gets each epoch's accuracy, and decides on pruning.
    """
    started = time.monotonic()
    result = TrialResult()
    try:
        recipe = load_recipe(base, values)
        if recipe.preprocess.settings() != base.preprocess.settings():
            records = open_training_dataset(data, recipe).records
            plan = replace(plan, dataset=replace(plan.dataset, records=records))
        _train_with_pruning(recipe, plan, trial, result)
    except optuna.TrialPruned:
        result.state = TrialStatus.PRUNED
    except TumorscopeError as error:
        log.warning(f"This trial failed: {error}")
        result.state, result.problem = TrialStatus.FAILED, str(error)
    result.seconds = round(time.monotonic() - started, 1)
    return result


def _train_with_pruning(
    recipe: Recipe, plan: Plan, trial: optuna.Trial, result: TrialResult
) -> None:
    training_data = build_training_data(plan, next(iter(plan.splits)), recipe)
    trainer = Trainer(recipe, training_data, create_accelerator(recipe))
    trainer.check_export()

    def update_result(history: History) -> None:
        best = max(history, key=lambda epoch: epoch["validation_accuracy"])
        kept = best if recipe.training.keep == "best" else history[-1]
        result.accuracy = kept["validation_accuracy"]
        result.loss = kept.get("validation_loss", 0.0)
        result.curve = [epoch["validation_accuracy"] for epoch in history]

    def report_epoch(history: History) -> None:
        update_result(history)
        trial.report(history[-1]["validation_accuracy"], len(history) - 1)
        if history[-1]["step"] < trainer.loader.steps and trial.should_prune():
            raise optuna.TrialPruned

    update_result(trainer.train(on_epoch=report_epoch, title="Trial"))
