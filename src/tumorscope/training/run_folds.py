"""Training every unfinished fold of a run."""

from dataclasses import asdict

from tumorscope.inference.model_file import ModelFile
from tumorscope.recipes.loading import format_recipe, load_recipe
from tumorscope.recipes.schema import Recipe
from tumorscope.runs.directory import FOLD_RESULT_NAME, WEIGHTS_NAME, Run
from tumorscope.runs.options import RunOptions
from tumorscope.runs.planning import Plan
from tumorscope.training.accelerator import Accelerator
from tumorscope.training.folds import build_training_data, train_fold
from tumorscope.training.time_limit import count_steps_until
from tumorscope.training.tracking import MetricLogger
from tumorscope.training.trainer import InitialModel, Trainer
from tumorscope.utils.files import write_text


def train_folds(
    run: Run,
    plan: Plan,
    recipe: Recipe,
    options: RunOptions,
    accelerator: Accelerator,
    *,
    initial_file: ModelFile | None,
    deadline: float | None,
    log_metrics: MetricLogger,
) -> Recipe:
    """Train the folds of `plan` that have no result in `run`, and return the recipe as used.

    Args:
        run: The run directory.
        plan: The data and its splits.
        recipe: What to train.
        options: Stored in `run.json`.
        accelerator: The device and the processes.
        initial_file: The model to fine-tune, if any.
        deadline: A value of `time.monotonic`. If given, it decides `training.steps`.
        log_metrics: Receives each epoch's row.
    """
    initial_model = None
    if initial_file:
        weights_path = initial_file.path.with_name(WEIGHTS_NAME)
        initial_model = InitialModel(weights_path, initial_file.metadata)
    pending = [
        f for f in plan.splits if not (run.get_fold_directory(f) / FOLD_RESULT_NAME).exists()
    ]
    for fold in pending:
        training_data = build_training_data(plan, fold, recipe)
        trainer = Trainer(recipe, training_data, accelerator, initial_model)
        if deadline is not None:
            steps = count_steps_until(deadline, trainer, plan)
            recipe = load_recipe(recipe, {"training.steps": steps})
            trainer = Trainer(recipe, training_data, accelerator, initial_model)
            deadline = None
        is_new = run.read_plan() is None
        if is_new:
            trainer.check_export()
        accelerator.wait_for_processes()
        if accelerator.is_main_process:
            if is_new:
                content = {"request": asdict(options), "recipe": recipe.model_dump(mode="json")}
                run.write_plan(content | {"data": plan.compute_digest()})
            write_text(run.folder / "recipe.toml", format_recipe(recipe))
            plan.write_splits(run.folder / "splits.csv")
        train_fold(run, plan, fold, trainer, lambda history: log_metrics(history[-1]))
    return recipe
