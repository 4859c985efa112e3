"""`tumorscope vote`."""

from collections.abc import Sequence
from pathlib import Path

from tumorscope.datasets.loading import DataSources
from tumorscope.recipes.loading import load_recipe
from tumorscope.runs.directory import Run, lock_directory, require_empty_directory
from tumorscope.runs.vote_planning import create_vote_plan
from tumorscope.utils.errors import UsageError, require_extra
from tumorscope.utils.files import PathArg


def vote(data: DataSources, runs: Sequence[PathArg], *, out: PathArg, method: str = "soft") -> Run:
    """Join runs on one split into a single model, and score it on their common test files.

    >>> tumorscope.vote("scans/", ["runs/a", "runs/b"], out="runs/both").metrics["accuracy"]

    Args:
        data: The source or sources that the runs were trained on.
        runs: At least two finished runs.
        out: A new directory for the vote's run.
        method: "soft" averages probabilities, and "hard" counts labels.
    """
    require_extra("train")
    run, members = Run(Path(out)), [Run(Path(member)) for member in runs]
    if len(members) < 2 or method not in ("soft", "hard"):
        raise UsageError("A vote takes at least two runs, and the method 'soft' or 'hard'.")
    for member in members:
        if not member.finished or not (member.folder / "recipe.toml").exists():
            raise UsageError(f"{member.folder} is not a finished training run.")
    require_empty_directory(run.folder)
    recipes = [load_recipe(member.folder / "recipe.toml") for member in members]
    recipe = max(recipes, key=lambda each: each.preprocess.size)
    plan = create_vote_plan(data, members, recipe)

    from tumorscope.reporting.run_report import write_results
    from tumorscope.training.vote_folds import write_vote_folds

    run_options = {"vote": {"method": method, "members": len(members)}}
    costs = [member.metrics["cost"] for member in members]
    total_cost = costs[0] | {"seconds": sum(cost["seconds"] for cost in costs)}
    with lock_directory(run.folder):
        write_vote_folds(run, members, plan, recipe, hard=method == "hard")
        write_results(run, plan, recipe, run_options, total_cost, members=members)
    return run
