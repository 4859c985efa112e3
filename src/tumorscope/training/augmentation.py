"""Changes of pose and image quality, applied to a whole batch on the training device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tumorscope.models.devices import copy_to_device
from tumorscope.recipes.schema import Augment

_REMAP_KNOTS = 7


@dataclass(frozen=True)
class _Draws:
    """Random tensors for one batch. They come from NumPy, so they are equal on every device."""

    rng: np.random.Generator
    count: int
    device: torch.device

    def copy(self, values: np.ndarray) -> Tensor:
        return copy_to_device(values.astype(np.float32), self.device)

    def draw_normal(self, *shape: int) -> Tensor:
        return self.copy(self.rng.standard_normal(shape))

    def draw_uniform(self, low: float, high: float, fraction: float = 1.0) -> Tensor:
        """Return a value per sample, which is 0 for all but `fraction` of them."""
        values = self.rng.uniform(low, high, self.count) * (self.rng.random(self.count) < fraction)
        return self.copy(values).view(-1, 1, 1, 1)


def augment_batch(
    layers: Tensor, settings: Augment, size: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return augmented images and their masks.

    Args:
        layers: (batch, channels, height, width) in [0, 1]: the image, then any masks.
        settings: The strength of each change.
        size: The side of the result.
        rng: The source of all randomness.
    """
    draws = _Draws(rng, len(layers), layers.device)
    layers = _warp_layers(layers, settings, size, draws)
    images = layers[:, :1]
    for key, transform in _INTENSITY_TRANSFORMS.items():
        if strength := getattr(settings, key):
            images = transform(images, strength, draws)
    return images.clamp(0, 1), layers[:, 1:]


def _resize_images(images: Tensor, size: int | tuple[int, int]) -> Tensor:
    return functional.interpolate(images, size, mode="bilinear")


def _warp_layers(layers: Tensor, settings: Augment, size: int, draws: _Draws) -> Tensor:
    poses = _draw_poses(draws.count, settings, draws.rng)
    if size == layers.shape[-1] and (poses == np.eye(2, 3)).all() and not settings.elastic:
        return layers
    grid = functional.affine_grid(draws.copy(poses), [draws.count, 1, size, size], False)
    if settings.elastic:
        field = draws.draw_normal(draws.count, 2, 6, 6)
        field = field * draws.draw_uniform(0.005, 0.035, settings.elastic)
        grid = grid + _resize_images(field, size).permute(0, 2, 3, 1)
    return functional.grid_sample(layers, grid, align_corners=False)


def _draw_poses(count: int, settings: Augment, rng: np.random.Generator) -> np.ndarray:
    def draw_within(limit: float) -> np.ndarray:
        return rng.uniform(-limit, limit, count)

    angle = np.radians(draw_within(settings.rotation))
    shear = np.radians(draw_within(settings.shear))
    y_scale = 1 + draw_within(settings.zoom)
    x_scale = y_scale * (1 + draw_within(settings.zoom / 2))
    if settings.flip:
        x_scale = x_scale * rng.choice([-1, 1], count)
    rows = [
        [
            x_scale * np.cos(angle),
            -y_scale * np.sin(angle + shear),
            2 * draw_within(settings.shift),
        ],
        [x_scale * np.sin(angle), y_scale * np.cos(angle + shear), 2 * draw_within(settings.shift)],
    ]
    return np.array(rows).transpose(2, 0, 1)


def _remap_intensities(images: Tensor, fraction: float, draws: _Draws) -> Tensor:
    """Apply a random piecewise-linear lookup table, as another sequence or window would."""
    knots = torch.linspace(0, 1, _REMAP_KNOTS, device=draws.device)
    offsets = draws.draw_normal(draws.count, _REMAP_KNOTS) * (knots > 0)
    table = (knots + offsets * draws.draw_uniform(0.02, 0.15, fraction).view(-1, 1)).clamp(0, 1.1)
    positions = (images.clamp(0, 0.9999) * (_REMAP_KNOTS - 1)).flatten(1)
    lower = positions.long()
    remapped = torch.lerp(table.gather(1, lower), table.gather(1, lower + 1), positions - lower)
    return remapped.view(images.shape)


def _add_bias_field(images: Tensor, fraction: float, draws: _Draws) -> Tensor:
    field = _resize_images(draws.draw_normal(draws.count, 1, 3, 3), images.shape[-1])
    return images * torch.exp(field * draws.draw_uniform(0.05, 0.3, fraction))


def _raise_contrast(images: Tensor, fraction: float, draws: _Draws) -> Tensor:
    """3-D gradient-echo scans set fluid and enhancement much further from tissue than 2-D ones."""
    edge = images.shape[-1] // 4
    level = images[:, :, edge:-edge, edge:-edge].mean((2, 3), keepdim=True)
    return (images + (images - level) * draws.draw_uniform(0.1, 1.2, fraction)).clamp(min=0)


def _apply_gamma(images: Tensor, limit: float, draws: _Draws) -> Tensor:
    return (images + 1e-6) ** torch.exp(draws.draw_uniform(-limit, limit))


def _scale_brightness(images: Tensor, factors: tuple[float, float], draws: _Draws) -> Tensor:
    return images * draws.draw_uniform(*factors)


def _blur_images(images: Tensor, fraction: float, draws: _Draws) -> Tensor:
    size = images.shape[-1]
    coarse = _resize_images(_resize_images(images, int(size * draws.rng.uniform(0.35, 0.7))), size)
    return torch.lerp(images, coarse, draws.draw_uniform(0.7, 1, fraction))


def _sharpen_images(images: Tensor, fraction: float, draws: _Draws) -> Tensor:
    detail = images - functional.avg_pool2d(images, 3, 1, 1)
    return images + detail * draws.draw_uniform(0, 2, fraction)


def _add_noise(images: Tensor, fraction: float, draws: _Draws) -> Tensor:
    noise = draws.draw_normal(1, 1, *images.shape[2:])
    return (images + noise * draws.draw_uniform(0.01, 0.06, fraction)).abs()


# By recipe key, in the order of application.
_INTENSITY_TRANSFORMS: dict[str, Callable[[Tensor, Any, _Draws], Tensor]] = {
    "remap": _remap_intensities,
    "bias_field": _add_bias_field,
    "contrast": _raise_contrast,
    "gamma": _apply_gamma,
    "brightness": _scale_brightness,
    "blur": _blur_images,
    "sharpen": _sharpen_images,
    "noise": _add_noise,
}
