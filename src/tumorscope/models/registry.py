"""Building the network that a recipe names. Each `network.kind` has one builder."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import timm
import torch
from torch import Tensor, nn

from tumorscope.models.base import NetworkBody, NetworkOutput
from tumorscope.models.classifiers import CustomClassifier, PlainClassifier, build_cnn_encoder
from tumorscope.models.encoders import (
    SQUEEZENETS,
    create_encoder,
    freeze_encoder,
    get_input_statistics,
    replace_relu6,
)
from tumorscope.models.frozen_features import FrozenFeatures
from tumorscope.models.lesion_network import LesionNetwork
from tumorscope.models.scaling import IntensityScaling
from tumorscope.recipes.schema import Recipe
from tumorscope.utils.errors import TumorscopeError, UsageError

_PYRAMID_STRIDES = (4, 8, 16, 32)


class Network(nn.Module):
    """A body behind its intensity scaling."""

    def __init__(self, scale: IntensityScaling, body: NetworkBody) -> None:
        super().__init__()
        self.scale = scale
        self.body = body

    def forward(self, images: Tensor, *masks: Tensor) -> NetworkOutput:
        return self.body(self.scale(images), *masks)


@dataclass(frozen=True)
class _Request:
    recipe: Recipe
    class_count: int
    negative_class_index: int | None
    compartment_count: int
    weights_follow: bool

    @property
    def head_options(self) -> dict[str, Any]:
        settings = self.recipe.network
        return {"hidden": settings.dense, "classes": self.class_count, "dropout": settings.dropout}

    def create_encoder(self, name: str, weights: str | None, **options: Any) -> Any:
        settings = self.recipe.network
        if settings.drop_path:
            options["drop_path_rate"] = settings.drop_path
        return create_encoder(
            name,
            self.recipe.preprocess.size,
            pretrained=settings.pretrained and not self.weights_follow,
            weights=None if self.weights_follow else weights,
            **options,
        )

    def add_scaling(self, body: NetworkBody) -> Network:
        """Return `body` as a network, with the early layers of a pretrained encoder frozen."""
        settings = self.recipe.network
        is_pretrained = settings.pretrained or settings.weights or self.weights_follow
        if settings.traits.has_encoder and is_pretrained:
            freeze_encoder(body.encoder, settings.frozen_stride)
        scaling = IntensityScaling(
            self.recipe.preprocess.scaling,
            get_input_statistics(body.encoder),
            self.recipe.augment.inference_gain,
        )
        return Network(scaling, body)


def build_network(
    recipe: Recipe,
    class_count: int,
    negative_class_index: int | None,
    *,
    compartment_count: int = 1,
    weights_follow: bool = False,
) -> Network:
    """Return the network of `recipe`, initialized from its seed.

    Args:
        recipe: Gives the kind, the encoder and the input size.
        class_count: The number of classes.
        negative_class_index: The class that means no tumor, if there is one.
        compartment_count: The channels of a lesion network's map.
        weights_follow: The caller loads trained weights, so none are downloaded.
    """
    torch.manual_seed(recipe.training.seed)
    request = _Request(recipe, class_count, negative_class_index, compartment_count, weights_follow)
    try:
        return _BUILDERS[recipe.network.kind](request)
    except (TumorscopeError, MemoryError):
        raise
    except Exception as error:  # timm's models refuse an input size with any exception type.
        raise UsageError(
            f"'{recipe.network.encoder}' does not run as a {recipe.network.kind} network at a "
            f"preprocess.size of {recipe.preprocess.size}: {error!r}"
        ) from error


def _build_cnn(request: _Request) -> Network:
    size = request.recipe.preprocess.size
    encoder = build_cnn_encoder(request.recipe.cnn, size)
    return request.add_scaling(PlainClassifier(encoder, size, **request.head_options))


def _build_classifier(request: _Request) -> Network:
    settings = request.recipe.network
    size = request.recipe.preprocess.size
    if ":" in settings.encoder:
        return request.add_scaling(CustomClassifier(settings.encoder, request.class_count, size))
    encoder = request.create_encoder(settings.encoder, settings.weights, num_classes=0)
    return request.add_scaling(PlainClassifier(encoder, size, **request.head_options))


def _build_frozen_features(request: _Request) -> Network:
    settings = request.recipe.network
    preprocess = request.recipe.preprocess
    names = [name.strip() for name in settings.encoder.split("+")]
    files = [*(settings.weights or "").split("+"), *[""] * len(names)]
    encoders = [request.create_encoder(*pair) for pair in zip(names, files, strict=False)]
    scalings = [IntensityScaling(preprocess.scaling, get_input_statistics(e)) for e in encoders]
    body = FrozenFeatures(encoders, scalings, preprocess.size, **request.head_options)
    return Network(IntensityScaling("unit"), body)


def _build_lesion_network(request: _Request) -> Network:
    settings = request.recipe.network
    name = settings.encoder
    size = request.recipe.preprocess.size
    if ":" in name or name in SQUEEZENETS:
        raise UsageError(f"'{name}' needs --recipe plain, or network.kind=classifier.")
    options: dict[str, Any] = {}
    if timm.models.is_model_in_modules(name, ["vision_transformer"]):
        options["out_indices"] = (-9, -5, -1)  # By default timm gives three adjacent blocks.
        if (match := re.search(r"_patch(\d+)_", name)) and size % int(match[1]):
            # Patches must tile the image. timm resamples the weights to the nearest side that does.
            sides = [side for side in range(1, size + 1) if size % side == 0]
            options["patch_size"] = min(sides, key=lambda side: abs(side - int(match[1])))
    encoder = request.create_encoder(name, settings.weights, features_only=True, **options)
    strides = tuple(encoder.feature_info.reduction()[-4:])
    if strides != _PYRAMID_STRIDES and len(set(strides)) > 1:
        raise UsageError(f"'{name}' has features at strides {strides}, not {_PYRAMID_STRIDES}.")
    if size % strides[-1]:
        raise UsageError(f"'{name}' needs a preprocess.size that is a multiple of {strides[-1]}.")
    replace_relu6(encoder)
    body = LesionNetwork(
        encoder,
        settings,
        request.class_count,
        request.negative_class_index,
        request.compartment_count,
    )
    with torch.no_grad():
        body.eval()(torch.zeros(1, 1, size, size))
    return request.add_scaling(body.train())


_BUILDERS: dict[str, Callable[[_Request], Network]] = {
    "lesion": _build_lesion_network,
    "classifier": _build_classifier,
    "cnn": _build_cnn,
    "features": _build_frozen_features,
}
