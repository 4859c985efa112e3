"""How long experiments will take on this machine, from a few timed batches of random images."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tumorscope.models.registry import build_network
from tumorscope.recipes.experiments import Experiment
from tumorscope.recipes.schema import Recipe
from tumorscope.training.accelerator import create_accelerator

_CPU_BATCH_SIZE = 4
_OVERHEAD_SECONDS = 15
# Shares of the files in one of five folds. Scoring covers the test and validation files.
_TRAINING_SHARE, _VALIDATION_SHARE, _SCORED_SHARE = 0.72, 0.08, 0.3


@dataclass(frozen=True)
class _ImageCost:
    """Seconds per image."""

    forward: float
    forward_and_backward: float


def estimate_seconds(experiments: Sequence[Experiment], file_count: int) -> float:
    """Return the estimated time to train and score one fold of each experiment.

    Args:
        experiments: One entry per fold that is still to run.
        file_count: The number of files in the data.
    """
    total = 0.0
    costs: dict[tuple[object, ...], _ImageCost] = {}
    for experiment in experiments:
        recipe = experiment.recipe
        is_frozen = recipe.network.traits.has_frozen_features
        key = recipe.network.encoder, recipe.network.kind, repr(recipe.cnn), recipe.preprocess.size
        if key not in costs:
            costs[key] = _measure_image_cost(recipe)
            if is_frozen:  # Features are computed once and cached. A head's cost is negligible.
                total += file_count * costs[key].forward
        cost = costs[key]
        total += _OVERHEAD_SECONDS + _SCORED_SHARE * file_count * cost.forward
        if not is_frozen and not experiment.row.vote:
            per_file = (
                _TRAINING_SHARE * cost.forward_and_backward + _VALIDATION_SHARE * cost.forward
            )
            total += recipe.training.epochs * file_count * per_file
    return total


def _measure_image_cost(recipe: Recipe) -> _ImageCost:
    accelerator = create_accelerator(recipe)
    device, size = accelerator.device, recipe.preprocess.size
    network = build_network(recipe, 4, None, weights_follow=True)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    batch_size = _CPU_BATCH_SIZE if device.type == "cpu" else recipe.training.batch_size
    images = torch.rand(batch_size, 1, size, size, device=device)
    for _ in range(2):  # The first pass only warms up.
        started = time.monotonic()
        with accelerator.autocast():
            score = network(images).log_probabilities.mean()
        score.item()  # Reading a value waits for the device.
        forward = time.monotonic() - started
        score.backward()
        images.sum().item()
        forward_and_backward = time.monotonic() - started
    return _ImageCost(forward / batch_size, forward_and_backward / batch_size)
