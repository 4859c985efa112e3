"""Logging a run to Weights & Biases, where the recipe asks for it."""

import importlib.util
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tumorscope.recipes.schema import Recipe
from tumorscope.utils.errors import UsageError

MetricLogger = Callable[[Mapping[str, Any]], None]
# By default W&B also uploads the command line and the console, whose paths can name patients.
_PRIVATE_SETTINGS: dict[str, Any] = {"console": "off", "x_disable_meta": True, "disable_git": True}


@contextmanager
def open_tracker(recipe: Recipe, *, is_main_process: bool) -> Iterator[MetricLogger]:
    """Yield a function that logs metrics to the tracker of `recipe`, from the main process only."""
    if recipe.training.tracker == "none" or not is_main_process:
        yield lambda metrics: None
        return
    if importlib.util.find_spec("wandb") is None:
        raise UsageError("training.tracker needs its package: pip install wandb")
    import wandb

    settings = wandb.Settings(**_PRIVATE_SETTINGS)
    config = recipe.model_dump(mode="json")
    with wandb.init(project="tumorscope", config=config, settings=settings) as tracked_run:
        yield lambda metrics: tracked_run.log(dict(metrics))
