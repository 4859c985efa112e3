"""`tumorscope tune`."""

from functools import partial
from pathlib import Path

from tumorscope.api.train import train
from tumorscope.datasets.loading import DataSources
from tumorscope.recipes.loading import Settings, load_recipe
from tumorscope.recipes.schema import Recipe
from tumorscope.runs.directory import Run, lock_directory, require_empty_directory
from tumorscope.runs.planning import create_plan
from tumorscope.runs.run_recipe import resolve_recipe, restore_recipe
from tumorscope.utils.errors import UsageError, require_extra
from tumorscope.utils.files import PathArg, read_json, write_json


def tune(
    data: DataSources,
    *,
    out: PathArg,
    recipe: PathArg | Recipe | None = None,
    settings: Settings = (),
    method: str = "tpe",
    trials: int | None = None,
    split: str | None = None,
    fold: int | None = None,
    folds_from: PathArg | None = None,
    resume: bool = False,
) -> Run:
    """Search the recipe's `search` table on validation data, then train and test the winner.

    >>> tumorscope.tune("scans/", out="search", settings={"search.training.rate": [1e-3, 3e-3]})

    Args:
        data: The labeled data: one source, or several.
        out: A new directory for `trials.csv`, and for the winner's run in `best`.
        recipe: A built-in recipe's name, a TOML file or a `Recipe`.
        settings: Recipe keys to change, including those of the `search` table.
        method: "tpe", which prunes trials that fall behind, or "grid".
        trials: The number of trials for TPE. Default: half the grid, at most 30.
        split: "grouped", "released" or "random".
        fold: The test fold, which only the winner is scored on.
        folds_from: A table with `path,fold`.
        resume: Continue the search in `out`, with its recipe and finished trials.
    """
    require_extra("train")
    from tumorscope.training.search import Method, Search, build_search_space

    if method not in Method:
        raise UsageError(f"The method is 'tpe' or 'grid', not '{method}'.")
    if trials is not None and trials < 1:
        raise UsageError(f"trials is {trials}, but a search needs at least 1.")
    directory, options = Path(out), {"split.method": split}
    base, state_file = resolve_recipe(recipe, settings, options), directory / "search.json"
    stored = read_json(state_file) if resume and state_file.exists() else None
    if stored:
        named = base if recipe else None
        base = restore_recipe(stored["asked"]["recipe"], named, settings, options, directory)
    else:
        require_empty_directory(
            directory, "Continue an unfinished search with --resume, or choose another --out."
        )
    space = build_search_space(base)
    with lock_directory(directory):
        plan = create_plan(data, base, fold=fold, folds_from=folds_from)
        request = {"method": method, "data": plan.compute_digest()}
        if not stored:
            write_json(state_file, {"asked": request | {"recipe": base.model_dump(mode="json")}})
        elif any(stored["asked"][key] != value for key, value in request.items()):
            raise UsageError(f"{directory} began with other data or options, so it cannot resume.")
        search = Search(directory, space, Method(method), base.training.seed)
        search.import_trials(stored.get("trials", ()) if stored else ())
        best_run = Run(directory / "best")
        if best_run.read_plan() is None:
            from tumorscope.training.trials import run_trial

            search.run_trials(partial(run_trial, data, base, plan), trials)
        winner = load_recipe(base, search.find_best_values())
        return train(
            data, out=best_run, recipe=winner, fold=fold, folds_from=folds_from, resume=True
        )
