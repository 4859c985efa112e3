"""Fitting the out-of-distribution detector of a trained network."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tumorscope.datasets.dataset import Dataset
from tumorscope.models.devices import copy_images_to_device, copy_to_device
from tumorscope.models.ood_detector import OodDetector, extract_ood_features
from tumorscope.models.registry import Network
from tumorscope.training.batch_loader import BatchLoader
from tumorscope.training.edits.appearance import strip_skull
from tumorscope.training.outliers import generate_outlier

_BATCH_SIZE = 16
# Batches of training images, validation images and outliers, for a run of ordinary length.
_BATCH_COUNTS = (48, 16, 32)
# A factor on those counts, by the number of samples that the run trained on.
_EFFORT_BY_SAMPLE_COUNT = {1920: 0.2, 9600: 1, 32000: 1, 64000: 2, 500000: 5}
_LESION_NETWORK_MARGIN = 0.5
_DRIFT_BATCH_COUNT = 4


@torch.no_grad()
def fit_ood_detector(
    network: Network, loader: BatchLoader, device: torch.device
) -> tuple[OodDetector, float]:
    """Return the detector of `network`, and the score above which an input is unusual.

    Args:
        network: The trained network in evaluation mode, on `device`.
        loader: Gives training images to fit on, and validation images for the thresholds.
        device: Where features are computed.
    """
    data = loader.training_data
    recipe = loader.recipe
    traits = recipe.network.traits
    rng = np.random.default_rng([recipe.training.seed, 3])
    sample_count = loader.steps * min(recipe.training.batch_size, 128)
    effort = np.interp(
        sample_count, list(_EFFORT_BY_SAMPLE_COUNT), list(_EFFORT_BY_SAMPLE_COUNT.values())
    )
    train_count, validation_count, outlier_count = (
        max(4, round(count * float(effort))) for count in _BATCH_COUNTS
    )

    def extract_features(images: Tensor) -> np.ndarray:
        features = images[:, 0, 0, :0] if traits.has_frozen_features else network(images).features
        return extract_ood_features(images, features).cpu().numpy()

    def extract_scan_features(indices: np.ndarray, batch_count: int) -> np.ndarray:
        indices = _drop_peripheral_slices(data.dataset, indices)
        batches = (_draw_scans(loader, indices, n, rng, device) for n in range(batch_count))
        return np.concatenate([extract_features(images) for images in batches])

    def draw_scan() -> np.ndarray:
        return data.dataset.records[rng.choice(data.train)]["image"]

    def generate_outliers() -> Tensor:
        settings = recipe.preprocess.settings()
        images = [generate_outlier(settings, draw_scan, rng) for _ in range(_BATCH_SIZE)]
        return copy_images_to_device(np.stack(images), device)

    outliers = np.concatenate([extract_features(generate_outliers()) for _ in range(outlier_count)])
    detector = OodDetector.fit(extract_scan_features(data.train, train_count), outliers)
    validation_features = extract_scan_features(data.validation, validation_count)
    scan_scores = detector(torch.from_numpy(validation_features)).numpy()
    outlier_scores = detector(torch.from_numpy(outliers)).numpy()
    # The far tails of a few hundred scores are noise, so the threshold lies between nearer ones.
    typical, unusual, rare = np.percentile(scan_scores, [90, 95, 97]).tolist()
    # With other networks, real scores reach well into the outliers', so their tail is extended.
    margin = _LESION_NETWORK_MARGIN if traits.outlines_lesions else 2 * (rare - typical)
    midpoint = (typical + float(np.percentile(outlier_scores, 5))) / 2
    detector.threshold.fill_(max(rare + margin, midpoint))
    return detector, unusual


@torch.no_grad()
def compensate_feature_drift(
    detectors: Sequence[OodDetector],
    networks: tuple[Network, Network],
    loader: BatchLoader,
    device: torch.device,
) -> None:
    """Raise the thresholds of inherited `detectors` by what fine-tuning added to their scores.

    Args:
        detectors: Those of the starting model.
        networks: The starting and the fine-tuned network, in evaluation mode on `device`.
        loader: Gives the training images that both networks are compared on.
        device: Where features are computed.
    """
    rng = np.random.default_rng([loader.recipe.training.seed, 4])
    indices = loader.training_data.train
    batches = [_draw_scans(loader, indices, n, rng, device) for n in range(_DRIFT_BATCH_COUNT)]
    before, after = (
        torch.cat([extract_ood_features(images, network(images).features) for images in batches])
        for network in networks
    )
    for detector in detectors:
        drift = detector(after.cpu()) - detector(before.cpu())
        detector.threshold.add_(drift.abs().quantile(0.95))


def _drop_peripheral_slices(dataset: Dataset, indices: np.ndarray) -> np.ndarray:
    """Keep lone slices, and the middle half of each volume's slices in each plane.

    The others show a sliver of scalp or brain, and would make the detector accept any texture.
    """

    def identify_stack(index: int) -> tuple[int, int]:
        return id(dataset.slices[index].row), dataset.slices[index].axis

    stacks = (list(stack) for _, stack in groupby(indices.tolist(), identify_stack))
    return np.concatenate([s[len(s) // 4 : len(s) - len(s) // 4] for s in stacks])


def _draw_scans(
    loader: BatchLoader,
    indices: np.ndarray,
    batch_number: int,
    rng: np.random.Generator,
    device: torch.device,
) -> Tensor:
    """Return a batch from `indices`: plain, retouched or augmented, in turn by `batch_number`."""
    data = loader.training_data
    dataset = data.dataset
    keys = np.stack([dataset.source_indices[indices], dataset.labels[indices]])
    strata = np.unique(keys, axis=1, return_inverse=True)[1].ravel()
    weights = 1 / np.bincount(strata)[strata]
    chosen = rng.choice(indices, _BATCH_SIZE, p=weights / weights.sum())
    if batch_number % 2 == 0:
        images = copy_images_to_device(dataset.load_images(chosen), device)
        return _retouch_images(images, rng) if batch_number % 4 else images
    settings = loader.recipe.augment
    samples = [loader.editor.load_edited(index, rng) for index in chosen]
    # Without its skull a head looks most like the outliers, so it needs more examples.
    if batch_number % 8 == 7 and settings.skull_strip and data.compartments:
        samples = [s if s.is_skull_stripped else strip_skull(s, rng) for s in samples]
    if settings.inference_gain != 1:  # The network applies that gain itself.
        settings = settings.model_copy(update={"brightness": (1.0, 1.0)})
    size = loader.recipe.preprocess.size
    return loader.augment(loader.collate_samples(samples), settings, size, rng, device).inputs


def _retouch_images(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Sharpen or harshly window `images`, as published scans often are."""
    draws = copy_to_device(rng.random((4, len(images), 1, 1, 1), np.float32), images.device)
    detail = images - functional.avg_pool2d(images, 3, 1, 1)
    sharpened = images + 4 * draws[0] * detail
    windowed = (images - 0.15 * draws[1]) * (1 + 1.2 * draws[2])
    return torch.where(draws[3] < 0.5, sharpened, windowed).clamp(0, 1)
