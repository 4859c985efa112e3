"""Choosing the number of steps that fits a time limit."""

import time

from tumorscope.runs.planning import Plan
from tumorscope.training.trainer import Trainer
from tumorscope.utils.progress import format_duration, log

_MIN_STEPS = 10
_REPORT_SECONDS = 4
_EXPORT_SECONDS = 4


def count_steps_until(deadline: float, trainer: Trainer, plan: Plan) -> int:
    """Return the steps per model that let all folds of `plan` finish by `deadline`.

    Args:
        deadline: A value of `time.monotonic`.
        trainer: The first fold's trainer, whose steps are timed.
        plan: The folds, each of which is also calibrated and scored.
    """
    loader = trainer.loader
    split = next(iter(plan.splits.values()))
    batch_size = trainer.recipe.training.batch_size
    step_seconds = trainer.measure_seconds_per_step()
    budget = (deadline - time.monotonic() - _REPORT_SECONDS) / len(plan.splits) - _EXPORT_SECONDS
    # Inference costs about a third as much as training; the mirrored pass doubles it.
    budget -= 0.6 * (len(split.test) + len(split.validation)) * step_seconds / batch_size
    budget -= min(0.1 * budget, 60 * step_seconds)  # For the out-of-distribution detector.
    validation_batches = len(trainer.training_data.validation_samples) / batch_size
    validation_overhead = 0.4 * validation_batches / loader.epoch_steps
    steps = int(budget / (step_seconds * (1 + validation_overhead)))
    if steps < _MIN_STEPS:
        log.warning(f"The time limit is too short for this data; training {_MIN_STEPS} steps.")
    steps = trainer.accelerator.broadcast_integer(max(steps, _MIN_STEPS))
    duration = format_duration(steps * step_seconds)
    log.info(f"{steps:,} steps a model fit the time limit, about {duration} each.")
    return steps
