"""Pretrained encoders: loading them, and freezing their early layers."""

import logging
import os
from pathlib import Path
from statistics import fmean
from typing import Any

import timm
from huggingface_hub import constants as hub_constants
from timm.models import adapt_input_conv
from torch import nn

from tumorscope.models.scaling import IMAGENET_STATISTICS
from tumorscope.utils.errors import TumorscopeError, UsageError, format_suggestion

logging.getLogger("timm").setLevel(logging.ERROR)
logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# People set a huge timeout to mean none, but one of over 24 days overflows the hub client's poll.
hub_constants.HF_HUB_ETAG_TIMEOUT = min(hub_constants.HF_HUB_ETAG_TIMEOUT, 86_400)

SQUEEZENETS = ("squeezenet1_0", "squeezenet1_1")
_ALL_STRIDES = 32


def create_encoder(
    name: str, size: int, *, pretrained: bool, weights: str | None, **options: Any
) -> Any:
    """Return a one-channel timm model, or torchvision's SqueezeNet. Missing weights are an error.

    Args:
        name: The model's name.
        size: The side of its input, which transformers must know.
        pretrained: Load the published weights.
        weights: A file to load them from, in place of the hub.
        options: Passed to `timm.create_model`.
    """
    if name not in SQUEEZENETS and not timm.is_model(name):
        suggestion = format_suggestion(name, timm.list_models())
        raise UsageError(f"'{name}' is not a timm model.{suggestion}")
    if weights and not Path(weights).is_file():
        raise UsageError(f"network.weights: there is no file {weights}.")
    if name in SQUEEZENETS:
        try:
            return _create_squeezenet(name, pretrained, weights)
        except Exception as error:  # torchvision, urllib and safetensors share no base class.
            raise _describe_missing_weights(name, error) from error
    load_options = {"pretrained_cfg_overlay": {"file": weights}} if weights else {}
    try:
        return _create_timm_model(name, size, pretrained or bool(weights), options | load_options)
    except Exception as error:  # Nor do the hub client and timm.
        try:
            _create_timm_model(name, size, False, options)
        except Exception as cause:
            raise UsageError(
                f"timm cannot build '{name}' with one input channel, {size} pixels and the "
                f"options {options}: {cause!r}"
            ) from cause
        raise _describe_missing_weights(name, error) from error


def get_input_statistics(encoder: Any) -> tuple[float, float]:
    """Return the mean and the deviation of gray inputs that `encoder` was pretrained with."""
    configuration = getattr(encoder, "pretrained_cfg", None)
    if not configuration:
        return IMAGENET_STATISTICS
    return round(fmean(configuration["mean"]), 3), round(fmean(configuration["std"]), 3)


def freeze_encoder(encoder: Any, stride: int) -> None:
    """Stop training the layers of `encoder` up to the last one at `stride`; 32 freezes all."""
    stages = getattr(encoder, "feature_info", [])
    frozen_stages = [
        stage["module"] for stage in getattr(stages, "info", stages) if stage["reduction"] <= stride
    ]
    modules = list(encoder.named_modules())
    # timm's feature wrappers spell nested names with underscores.
    names = [name.replace("_", ".") for name, _ in modules]
    indices = [
        index
        for index, name in enumerate(names)
        for stage in frozen_stages
        if f"{name}.".startswith(f"{stage.replace('_', '.')}.")
    ]
    frozen_count = len(modules) if stride == _ALL_STRIDES else max(indices, default=-1) + 1
    for _, module in modules[:frozen_count]:
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)


def replace_relu6(encoder: nn.Module) -> None:
    """Use ReLU in place of ReLU6, whose backward pass is several times slower on a CPU."""
    for parent in list(encoder.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.ReLU6):
                setattr(parent, name, nn.ReLU(inplace=True))


def set_training_mode(network: nn.Module) -> None:
    """Enter training mode, except in frozen normalization layers, which keep their statistics."""
    network.train()
    for module in network.modules():
        if is_frozen_batch_norm(module):
            module.eval()


def is_frozen_batch_norm(module: nn.Module) -> bool:
    if not isinstance(module, nn.BatchNorm2d) or module.weight is None:
        return False
    return not module.weight.requires_grad


def _create_timm_model(name: str, size: int, pretrained: bool, options: dict[str, Any]) -> Any:
    configuration = timm.models.get_pretrained_cfg(name)
    if configuration is not None and configuration.fixed_input_size:
        options = options | {"img_size": size}
    return timm.create_model(name, pretrained, in_chans=1, **options)


def _describe_missing_weights(name: str, error: Exception) -> TumorscopeError:
    return TumorscopeError(
        f"The encoder '{name}' could not be loaded ({str(error).strip()[:160]}). Connect to "
        "the internet once, give a file with --set network.weights=FILE, start from "
        "--init shipped, or train from scratch with --set network.pretrained=false."
    )


def _create_squeezenet(name: str, pretrained: bool, weights: str | None) -> nn.Module:
    import torchvision

    model = torchvision.models.get_model(
        name, weights="DEFAULT" if pretrained and not weights else None
    )
    if weights:
        model.load_state_dict(timm.models.load_state_dict(weights))
    first_layer = model.features[0]
    first_layer.weight = nn.Parameter(adapt_input_conv(1, first_layer.weight.detach()))
    first_layer.in_channels = 1
    return model
