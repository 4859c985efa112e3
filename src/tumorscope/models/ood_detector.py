"""Scoring how unlike its training images an input is.

Two terms are added: the Mahalanobis distance from the training images, which catches the
unforeseen, and a logistic regression against generated outliers, which catches the bland.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_MAX_CHANNELS = 400
_DISTANCE_WEIGHT = 8.0
# The frame features are few, so repetition gives them weight against hundreds of others.
_FRAME_REPEATS = 4
_SHRINKAGE = 0.1
_SAMPLE_WEIGHT = 0.05
# An odd scan is far out in a few features and a photo in many, so no feature counts past this.
_MAX_DEVIATIONS = 3.0


def extract_ood_features(images: Tensor, features: Tensor) -> Tensor:
    """Return the layout of brightness and edges in `images`, beside the network's `features`."""
    small = functional.interpolate(images, (64, 64), mode="bilinear")
    edges = (small - functional.avg_pool2d(small, 3, 1, 1)).abs()
    parts = [
        functional.avg_pool2d(small, 8).flatten(1),
        functional.avg_pool2d(edges, 16).flatten(1),
        *[_measure_frame_edges(small)] * _FRAME_REPEATS,
    ]
    if width := int(features.shape[1]):
        # Early channels describe texture and are kept; the many late ones are averaged in runs.
        kept_count = min(width, _MAX_CHANNELS // 2)
        parts.append(features[:, :kept_count].float())
        if width > kept_count:
            run_length = max(1, (width - kept_count) // kept_count)
            late_features = features[:, None, kept_count:].float()
            parts.append(functional.avg_pool1d(late_features, run_length)[:, 0])
    return torch.cat(parts, 1)


def _measure_frame_edges(images: Tensor) -> Tensor:
    """Return the steepest rise and fall in the row means and in the column means of `images`.

    A photo fills its rectangle and so ends abruptly, whereas a head tapers off.
    """
    lit = (images / (images.mean((2, 3), keepdim=True) + 0.02)).clamp(max=1)
    padded = functional.pad(lit, (2, 2, 2, 2))
    profiles = torch.cat([padded[:, :, 2:-2].mean(2), padded[..., 2:-2].mean(3)], 1)
    slopes = profiles[..., 2:] - profiles[..., :-2]
    rise, fall = slopes.amax(2), (-slopes).amax(2)
    return torch.cat([torch.minimum(rise, fall), torch.maximum(rise, fall)], 1)


class OodDetector(nn.Module):
    """Scores rows of `extract_ood_features`. Above `threshold` an input is rejected."""

    def __init__(
        self,
        mean: Tensor,
        deviation: Tensor,
        whitening: Tensor,
        weight: Tensor,
        bias: Tensor,
        threshold: Tensor,
    ) -> None:
        super().__init__()
        self.mean = nn.Buffer(mean)
        self.deviation = nn.Buffer(deviation)
        self.whitening = nn.Buffer(whitening)
        self.weight = nn.Buffer(weight)
        self.bias = nn.Buffer(bias)
        self.threshold = nn.Buffer(threshold)

    @classmethod
    def fit(cls, scans: np.ndarray, outliers: np.ndarray) -> "OodDetector":
        """Fit on the features of real `scans` and of generated `outliers`. The threshold is 0."""
        from sklearn.linear_model import LogisticRegression

        mean = scans.mean(0)
        deviation = scans.std(0) + 0.01 * np.abs(scans).mean()
        scaled = (np.concatenate([scans, outliers]) - mean) / deviation
        scaled = scaled.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        variances, directions = np.linalg.eigh(np.cov(scaled[: len(scans)].T))
        is_outlier = np.arange(len(scaled)) >= len(scans)
        # Small sample weights strengthen the L2 penalty, whose keyword differs between versions.
        classifier = LogisticRegression(max_iter=300)
        classifier.fit(scaled, is_outlier, np.full(len(scaled), _SAMPLE_WEIGHT))
        whitening = directions / np.sqrt(variances + _SHRINKAGE)
        arrays = mean, deviation, whitening, classifier.coef_.T, classifier.intercept_, np.zeros(1)
        return cls(*(torch.tensor(np.ascontiguousarray(a), dtype=torch.float32) for a in arrays))

    def forward(self, features: Tensor) -> Tensor:
        scaled = ((features - self.mean) / self.deviation).clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        distance = (scaled @ self.whitening).square().mean(1)
        return _DISTANCE_WEIGHT * (distance + 1e-6).log() + (scaled @ self.weight + self.bias)[:, 0]


def combine_ood_scores(detectors: Sequence[OodDetector], features: Tensor) -> Tensor:
    """Return the lowest score of `features`, on the scale of the first of `detectors`.

    A fine-tuned model so goes on accepting whatever its starting model accepted.
    """
    scores = [detector(features) - detector.threshold for detector in detectors]
    return torch.stack(scores).amin(0) + detectors[0].threshold
