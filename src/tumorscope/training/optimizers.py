"""Optimizers and learning-rate schedules."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from timm.optim import create_optimizer_v2
from torch import nn

from tumorscope.recipes.schema import Training

_WARM_UP = 0.1


def create_optimizer(network: nn.Module, settings: Training) -> torch.optim.Optimizer:
    """Return the optimizer of `settings` for the trainable parameters of `network`.

    Each group has a `factor` on the rate: `head_rate_factor` for layers outside the encoder.
    """
    trainable = [(name, value) for name, value in network.named_parameters() if value.requires_grad]
    groups: list[dict[str, Any]] = []
    for is_encoder, factor in ((True, 1.0), (False, settings.head_rate_factor)):
        parameters = [value for name, value in trainable if ("encoder." in name) == is_encoder]
        if parameters:
            groups.append({"params": parameters, "factor": factor})
    beta1 = settings.momentum if settings.beta1 is None else settings.beta1
    # timm's "sgd" is Nesterov's, and its RMSprop has another default alpha than PyTorch's.
    choices: dict[str, dict[str, Any]] = {
        "sgd": {"opt": "momentum", "fused": True},
        "rmsprop": {"opt": "rmsprop", "alpha": 0.99},
        "adam": {"opt": "adam", "betas": (beta1, 0.999), "fused": True},
        "adamw": {"opt": "adamw", "betas": (beta1, 0.99), "fused": True},
    }
    return create_optimizer_v2(
        groups,
        lr=settings.rate,
        weight_decay=settings.weight_decay,
        momentum=settings.momentum,
        **choices[settings.optimizer],
    )


def compute_learning_rate(
    settings: Training, fraction: float, history: Sequence[Mapping[str, float]]
) -> float:
    """Return the rate of `settings` at `fraction` of the run, after the epochs in `history`."""
    match settings.schedule:
        case "one_cycle":
            return settings.rate * min(fraction / _WARM_UP + 0.05, (1 - fraction) / (1 - _WARM_UP))
        case "piecewise":
            reached = [factor for epoch, factor in sorted(settings.pieces) if len(history) >= epoch]
            return settings.rate * (reached[-1] if reached else 1)
        case "plateau":
            rate, best, stale_epochs = settings.rate, float("inf"), 0
            for epoch in history:
                loss = epoch["validation_loss"]
                best, stale_epochs = min(best, loss), 0 if loss < best else stale_epochs + 1
                if stale_epochs > settings.patience:
                    rate, stale_epochs = rate * settings.drop_factor, 0
            return rate
    return settings.rate


def should_stop(settings: Training, history: Sequence[Mapping[str, float]]) -> bool:
    """Whether `stop_after` epochs have passed without a lower validation loss."""
    if not settings.stop_after or not history:
        return False
    losses = [epoch["validation_loss"] for epoch in history]
    return len(losses) - 1 - losses.index(min(losses)) >= settings.stop_after
