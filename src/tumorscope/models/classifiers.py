"""Plain classifiers: a pretrained network, a CNN from scratch, or the user's own."""

import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tumorscope.models.base import NetworkBody, NetworkOutput
from tumorscope.recipes.schema import Cnn
from tumorscope.utils.errors import UsageError

_VGG_GRID = 7
_ACTIVATIONS = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}


def build_dense_head(
    inputs: int, hidden: Sequence[int], classes: int, dropout: float
) -> nn.Sequential:
    """Return ReLU layers of the `hidden` widths from `inputs` features to `classes` scores."""
    layers: list[nn.Module] = []
    for width in hidden:
        layers += [nn.Linear(inputs, width), nn.ReLU()]
        inputs = width
    return nn.Sequential(*layers, nn.Dropout(dropout), nn.Linear(inputs, classes))


def encode_images(encoder: Any, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the last feature maps of `encoder` for `images`, and the vector it classifies."""
    if isinstance(encoder, nn.Sequential):
        maps = encoder(images)
        return maps, maps.flatten(1)
    if not hasattr(encoder, "forward_features"):
        maps = encoder.features(images)
        return maps, maps.mean((2, 3))
    maps = encoder.forward_features(images)
    if type(encoder).__name__ == "VGG" and maps.shape[-1] < _VGG_GRID:
        # timm would enlarge the maps by adaptive pooling, which does not export.
        maps = nn.functional.interpolate(maps, (_VGG_GRID, _VGG_GRID))
    vector = encoder.forward_head(maps, pre_logits=True)
    if maps.ndim == 3:
        side = int(int(maps.shape[1]) ** 0.5)
        maps = maps[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    elif getattr(encoder, "output_fmt", "") == "NHWC":
        maps = maps.permute(0, 3, 1, 2)
    return maps, vector


class PlainClassifier(NetworkBody):
    """An encoder and dense layers.

    Its heat map is the class activation map where a single layer reads pooled features, and
    the strength of the last features otherwise.
    """

    def __init__(
        self, encoder: nn.Module, size: int, *, hidden: Sequence[int], classes: int, dropout: float
    ) -> None:
        super().__init__()
        self.encoder = encoder
        with torch.no_grad():
            maps, vector = encode_images(encoder.eval(), torch.zeros(1, 1, size, size))
        self.kind = build_dense_head(vector.shape[1], hidden, classes, dropout)
        self.has_class_maps = not hidden and vector.shape[1] == maps.shape[1]

    def forward(self, images: Tensor) -> NetworkOutput:
        maps, vector = encode_images(self.encoder, images)
        scores = self.kind(vector).float().log_softmax(1)
        if self.has_class_maps:
            weights = scores.exp() @ self.kind[-1].get_parameter("weight")
            heat = (maps * weights[:, :, None, None]).sum(1, keepdim=True)
        else:
            heat = maps.abs().mean(1, keepdim=True)
        return NetworkOutput(scores, heat.detach().float(), maps.mean((2, 3)))


class CustomClassifier(NetworkBody):
    """What `module:function` returns when called with the number of classes."""

    map_type = "none"
    supports_cuda_graph = False

    def __init__(self, reference: str, classes: int, size: int) -> None:
        super().__init__()
        module, _, function = reference.partition(":")
        sys.path.append(os.getcwd())
        try:
            self.encoder = getattr(importlib.import_module(module), function)(classes)
            shape = tuple(self.encoder.eval()(torch.zeros(2, 1, size, size)).shape)
        except Exception as error:  # The user's code may raise anything.
            raise UsageError(
                f"network.encoder: {reference}({classes}) must give a PyTorch module that takes "
                f"images of shape (N, 1, {size}, {size}). It failed with: {error!r}"
            ) from error
        finally:
            sys.path.pop()
        if shape != (2, classes):
            raise UsageError(f"{reference} gives scores of shape {shape}, not (N, {classes}).")

    def forward(self, images: Tensor) -> NetworkOutput:
        scores = self.encoder(images).float().log_softmax(1)
        return NetworkOutput(scores, images[:, :, :1, :1], scores[:, :0])


class MinPool(nn.MaxPool2d):
    def forward(self, maps: Tensor) -> Tensor:
        return -super().forward(-maps)


def build_cnn_encoder(settings: Cnn, size: int) -> nn.Sequential:
    """Return the blocks that `settings` describes, for inputs of `size` pixels a side."""
    pooling = {"max": nn.MaxPool2d, "min": MinPool, "average": nn.AvgPool2d}[settings.pooling]
    padding = settings.kernel // 2 if settings.padding == "same" else 0
    layers: list[nn.Module] = []
    channels, side = 1, size
    for filters in settings.filters:
        for stride in [settings.stride] + [1] * (settings.convolutions - 1):
            convolution = nn.Conv2d(channels, filters, settings.kernel, stride, padding)
            nn.init.kaiming_normal_(convolution.weight, nonlinearity=settings.activation)
            layers.append(convolution)
            if settings.batch_norm:
                layers.append(nn.BatchNorm2d(filters))
            layers.append(_ACTIVATIONS[settings.activation]())
            channels, side = filters, (side + 2 * padding - settings.kernel) // stride + 1
        if (side := side // 2) < 1:
            raise UsageError(f"The cnn settings shrink a {size}-pixel image to nothing.")
        layers.append(pooling(2))
    return nn.Sequential(*layers)
