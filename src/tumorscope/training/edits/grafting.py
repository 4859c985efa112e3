"""Replacing a lesion with the healthy tissue that fits its surroundings best.

A mirror image does not exist for a midline lesion or a sagittal slice, but another patient has one.
"""

import math
from collections.abc import Iterable
from operator import itemgetter

import cv2
import numpy as np

from tumorscope.training.edits.tissue import (
    Sample,
    blend_images,
    compute_distance_map,
    compute_tissue_level,
)

_GRID, _MAX_SHIFT = 48, 4
"""Donors are compared at this size, and moved by up to this many of its cells."""
_MAX_MISMATCH = 0.4
"""The mismatch around a graft, in units of the brain's brightness, that would show as a lesion."""


def graft_tissue(
    sample: Sample, donors: Iterable[Sample], negative_class_index: int, rng: np.random.Generator
) -> Sample:
    """Return `sample` without its lesion, if its mirror image or one of `donors` fits."""
    lesion, image = sample.lesion, sample.image
    assert lesion is not None
    size, distance, level = len(lesion), compute_distance_map(lesion), compute_tissue_level(image)
    # Larger lesions have more swelling around them, which must not be taught as healthy.
    margin = 0.03 * size + rng.uniform(0.5, 1.3) * math.sqrt(lesion.sum() / math.pi)
    weight = np.clip(2.5 * (1 - distance / margin), 0, 1)
    x, y, width, height = cv2.boundingRect((_downsample(distance) < 1.5 * margin).view(np.uint8))
    box = np.s_[y : y + height, x : x + width]
    reach = np.s_[y : y + height + 2 * _MAX_SHIFT, x : x + width + 2 * _MAX_SHIFT]
    away, around = _downsample(distance)[box] / margin, _downsample(image)[box] / level
    near, ring = (away < 1.5).astype(np.float32), (abs(away - 1.1) < 0.4).astype(np.float32)
    if not ring.any():
        return sample

    def fit_donor(donor: Sample) -> tuple[float, Sample, tuple[int, ...]]:
        tissue, donor_lesion = (
            np.pad(_downsample(layer), _MAX_SHIFT)[reach]
            for layer in (donor.image, donor.mask_or_blank)
        )
        tissue = tissue / compute_tissue_level(donor.image)
        errors = cv2.matchTemplate(tissue, around, cv2.TM_SQDIFF, mask=ring) / ring.sum()
        errors[cv2.matchTemplate(donor_lesion, near, cv2.TM_CCORR) > 0.1] = np.inf
        return float(errors.min()), donor, divmod(int(errors.argmin()), errors.shape[1])

    error, donor, (down, across) = min(
        map(fit_donor, [sample.mirror(), *donors]), key=itemgetter(0)
    )
    if error > _MAX_MISMATCH**2:
        return sample
    motion = np.array([[1, 0, 0], [0, 1, 0]], float)
    motion[:, 2] = (_MAX_SHIFT - np.array([across, down])) * size // _GRID
    source = cv2.warpAffine(donor.image, motion, lesion.shape)
    source = np.minimum(source * (level / compute_tissue_level(donor.image)), 1)
    return sample.remove_lesion(blend_images(image, source, weight), negative_class_index)


def _downsample(layer: np.ndarray) -> np.ndarray:
    return cv2.resize(layer, (_GRID, _GRID), interpolation=cv2.INTER_AREA)
