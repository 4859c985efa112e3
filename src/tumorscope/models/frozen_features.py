"""Frozen encoders whose features are computed once, cached, and concatenated."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tumorscope.datasets.dataset import Dataset
from tumorscope.models.base import NetworkBody, NetworkOutput
from tumorscope.models.classifiers import build_dense_head, encode_images
from tumorscope.models.devices import copy_images_to_device
from tumorscope.models.scaling import IntensityScaling
from tumorscope.utils.files import create_cache_subdirectory, write_file_atomically
from tumorscope.utils.progress import track_progress

_BATCH_SIZES = {"cpu": 8, "cuda": 64, "mps": 16}


def extract_features(encoder: Any, images: Tensor) -> Tensor:
    """Return the papers' features: VGG's last maps, SqueezeNet's 1,000 scores, or pooled ones."""
    family = type(encoder).__name__
    if family == "VGG":
        return encoder.forward_features(images).flatten(1)
    return encoder(images) if family == "SqueezeNet" else encode_images(encoder, images)[1]


class FeatureHead(NetworkBody):
    """The part that trains. It takes features, so training never runs an encoder."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.kind = layers

    def forward(self, features: Tensor) -> NetworkOutput:
        scores = self.kind(features).float().log_softmax(1)
        return NetworkOutput(scores, scores[:, :1, None, None], scores[:, :0])


class FrozenFeatures(NetworkBody):
    """One head on several frozen `encoders`, each behind its own entry of `scalings`."""

    map_type = "none"
    # A head is fitted and scored on exact features, and a tree would notice any rounding.
    exports_half_weights = False

    def __init__(
        self,
        encoders: list[Any],
        scalings: list[IntensityScaling],
        size: int,
        *,
        hidden: list[int],
        classes: int,
        dropout: float,
    ) -> None:
        super().__init__()
        for encoder in encoders:
            if type(encoder).__name__ == "VGG":
                encoder.pre_logits = nn.Identity()  # 120M weights that would never be used.
        self.encoder = nn.ModuleList(encoders).requires_grad_(False).eval()
        self.scalings = nn.ModuleList(scalings)
        width = self._concatenate_features(torch.zeros(1, 1, size, size)).shape[1]
        self.head = FeatureHead(build_dense_head(width, hidden, classes, dropout))

    def forward(self, images: Tensor) -> NetworkOutput:
        return self.head(self._concatenate_features(images))

    @torch.no_grad()
    def load_features(self, dataset: Dataset, device: torch.device) -> np.ndarray:
        """Return the features of every slice of `dataset`, computing on `device` those not cached.

        Files are named by weights and pixels, so datasets that share images share the work.
        """
        self.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        columns = []
        for index, (encoder, scaling) in enumerate(zip(self.encoder, self.scalings, strict=True)):
            identity = hashlib.sha256(repr(scaling).encode())
            for tensor in encoder.state_dict().values():
                identity.update(tensor.cpu().numpy().tobytes())
            extract = partial(self._extract_features, index)
            columns.append(_load_cached(identity.hexdigest()[:32], extract, dataset, device))
        return np.hstack(columns)

    def _extract_features(self, index: int, images: Tensor) -> Tensor:
        return extract_features(self.encoder[index], self.scalings[index](images))

    def _concatenate_features(self, images: Tensor) -> Tensor:
        return torch.cat([self._extract_features(i, images) for i in range(len(self.encoder))], 1)


def _load_cached(
    key: str, extract: Callable[[Tensor], Tensor], dataset: Dataset, device: torch.device
) -> np.ndarray:
    directory = create_cache_subdirectory("features") / key
    pixels = (dataset.records[index]["image"].tobytes() for index in range(len(dataset.slices)))
    names = [hashlib.sha256(image).hexdigest()[:32] for image in pixels]
    features: dict[str, np.ndarray] = {}
    for name in set(names):
        # A missing or damaged file is computed again.
        with suppress(Exception), np.load(directory / f"{name}.npz") as saved:
            features[name] = saved["features"]
    missing = list({name: i for i, name in enumerate(names) if name not in features}.values())
    batch_size = _BATCH_SIZES[device.type]
    starts = range(0, len(missing), batch_size)
    with track_progress("Features", len(starts)) as advance:
        for start in starts:
            indices = missing[start : start + batch_size]
            computed = extract(copy_images_to_device(dataset.load_images(indices), device))
            for index, vector in zip(indices, computed.cpu().numpy(), strict=True):
                features[names[index]] = vector
                with write_file_atomically(directory / f"{names[index]}.npz") as temporary_path:
                    np.savez(temporary_path, features=vector)
            advance()
    return np.stack([features[name] for name in names])
