"""`tumorscope train`."""

import os
import time
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

from tumorscope.datasets.loading import DataSources
from tumorscope.inference.model_file import ModelFile, resolve_model_path
from tumorscope.recipes.loading import Settings, load_recipe
from tumorscope.recipes.schema import Recipe
from tumorscope.runs.directory import WEIGHTS_NAME, Run, lock_directory, require_empty_directory
from tumorscope.runs.options import RunOptions, parse_time_limit
from tumorscope.runs.planning import Plan, create_plan
from tumorscope.runs.run_recipe import resolve_recipe, restore_recipe
from tumorscope.utils.errors import UsageError, require_extra
from tumorscope.utils.files import PathArg
from tumorscope.utils.progress import log


def train(
    data: DataSources,
    *,
    out: PathArg,
    recipe: PathArg | Recipe | None = None,
    settings: Settings = (),
    seed: int | None = None,
    split: str | None = None,
    cv: int | None = None,
    fold: int | None = None,
    folds_from: PathArg | None = None,
    init: PathArg | None = None,
    time_limit: str | float | None = None,
    resume: bool = False,
) -> Run:
    """Train a model, score it on a held-out grouped fold, and write the run to `out`.

    >>> run = tumorscope.train("scans/", out="runs/a", settings={"training.epochs": 3})
    >>> run.metrics["accuracy_per_picture"]

    Args:
        data: Class directories, a zip or a manifest, or a list of several such sources.
        out: A new directory for the run.
        recipe: A built-in name, a TOML file or a `Recipe`. By default, `default`.
        settings: Recipe keys to change, as a mapping or as 'KEY=VALUE' strings.
        seed: Seeds training. The split stays the same.
        split: 'grouped', 'released' or 'random'.
        cv: Test on each of this many folds, and then train on all.
        fold: The test fold. By default, the first.
        folds_from: A table with `path,fold` to take the folds from.
        init: A run to fine-tune, or 'shipped'.
        time_limit: Seconds, or text such as '10m', for the whole call.
        resume: Continue the run in `out`, if there is one.
    """
    started = time.monotonic()
    require_extra("train")
    run = Run(Path(out))
    deadline = None if time_limit is None else started + parse_time_limit(time_limit)
    stored = run.read_plan() if resume else None
    is_main_process = os.environ.get("RANK", "0") == "0"
    if stored is None and is_main_process:
        require_empty_directory(
            run.folder, "Continue an unfinished run with --resume, or choose another --out."
        )
    paths = (None if path is None else os.fspath(path) for path in (folds_from, init))
    options = RunOptions(cv, fold, *paths)
    if stored:
        options = options.merge_stored(stored["request"], run.folder)
    initial_file = _open_initial_model(options.init) if options.init else None
    start = load_recipe(initial_file.path.with_name("recipe.toml")) if initial_file else None
    keys = {"training.seed": seed, "split.method": split, "split.folds": cv}
    resolved = resolve_recipe(recipe, settings, keys, start)
    if stored:
        named = resolved if recipe else None
        resolved = restore_recipe(stored["recipe"], named, settings, keys, run.folder)
    is_finished = stored is not None and run.finished
    with lock_directory(run.folder) if is_main_process and not is_finished else nullcontext():
        plan = create_plan(
            data,
            resolved,
            cv=options.cv,
            fold=options.fold,
            folds_from=options.folds_from,
            initial_model=initial_file,
            inherits_classes=not stored or stored["format_version"] > 1,
        )
        if stored and stored["data"] != plan.compute_digest():
            raise UsageError(
                f"The data has changed since {run.folder} began, or is other data, so it cannot "
                "resume. Choose another --out."
            )
        if is_finished:
            log.info(f"{run.folder} is already finished.")
        else:
            deadline = None if stored else deadline
            _execute_plan(run, plan, resolved, options, initial_file, deadline, started)
    return run


def _open_initial_model(init: str) -> ModelFile:
    model = ModelFile(resolve_model_path(init))
    if not model.path.with_name(WEIGHTS_NAME).exists():
        raise UsageError(f"--init needs a run directory with {WEIGHTS_NAME}, and {init} has none.")
    return model


def _execute_plan(
    run: Run,
    plan: Plan,
    recipe: Recipe,
    options: RunOptions,
    initial_file: ModelFile | None,
    deadline: float | None,
    started: float,
) -> None:
    # PyTorch takes seconds to load, so every mistake that can be caught without it comes first.
    from tumorscope.reporting.run_report import write_results
    from tumorscope.training.accelerator import create_accelerator, describe_hardware
    from tumorscope.training.run_folds import train_folds
    from tumorscope.training.tracking import open_tracker

    accelerator = create_accelerator(recipe)
    with open_tracker(recipe, is_main_process=accelerator.is_main_process) as log_metrics:
        recipe = train_folds(
            run,
            plan,
            recipe,
            options,
            accelerator,
            initial_file=initial_file,
            deadline=deadline,
            log_metrics=log_metrics,
        )
        if accelerator.is_main_process:
            seconds = round(time.monotonic() - started, 1)
            cost = describe_hardware(accelerator) | {"seconds": seconds}
            write_results(run, plan, recipe, asdict(options), cost)
            log_metrics({key: run.metrics[key] for key in ("accuracy", "accuracy_per_picture")})
    accelerator.wait_for_processes()
