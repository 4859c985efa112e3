"""Taking a lesion, or its enhancement, out of a slice."""

from dataclasses import replace

import cv2
import numpy as np

from tumorscope.core.class_labels import ANY_TUMOR
from tumorscope.training.edits.tissue import (
    Sample,
    blend_images,
    compute_brain_weight,
    compute_distance_map,
    compute_head_depth,
    compute_tissue_level,
    generate_lesion_texture,
)


def inpaint_lesion(sample: Sample, negative_class_index: int, rng: np.random.Generator) -> Sample:
    """Cover the lesion with mirrored or shifted tissue, unless neither is clear of it."""
    lesion = sample.lesion
    assert lesion is not None
    size = len(lesion)
    distance = compute_distance_map(lesion)
    # The margin is wide because swelling around the outline would otherwise be taught as healthy.
    margin = rng.uniform(0.05, 0.16) * size
    clearance = float(distance[lesion[:, ::-1]].min())
    if clearance > 0.03 * size:
        source, margin = sample.image[:, ::-1], min(margin, clearance)
    elif lesion.mean() < 0.025:
        margin = 0.03 * size
        reach = max(cv2.boundingRect(lesion.astype(np.uint8))[2:]) + 2 * margin
        source = _shift_image(sample.image, reach, rng)
    else:
        return sample
    weight = np.clip(2.5 * (1 - distance / margin), 0, 1)
    return sample.remove_lesion(blend_images(sample.image, source, weight), negative_class_index)


def add_decoy_seam(sample: Sample, rng: np.random.Generator) -> Sample:
    """Make the same kind of seam on healthy tissue, so that a seam tells nothing."""
    size = len(sample.image)
    radius = rng.uniform(0.06, 0.22) * size
    x, y = rng.uniform(0.25, 0.75, 2) * size
    rows, columns = np.ogrid[:size, :size]
    weight = np.clip(4 * (1 - np.hypot(columns - x, rows - y) / radius), 0, 1).astype(np.float32)
    if sample.lesion is not None:
        distance = compute_distance_map(sample.lesion)
        weight *= np.clip(np.minimum(distance, distance[:, ::-1]) / (0.04 * size) - 1, 0, 1)
    return replace(sample, image=blend_images(sample.image, sample.image[:, ::-1], weight))


def remove_enhancement(sample: Sample, rng: np.random.Generator) -> Sample:
    """Take the enhancement out of a lesion, as in a low-grade tumor. Its type is then unknown.

    The swelling and the displaced tissue around it stay real.
    """
    lesion, image = sample.lesion, sample.image
    assert lesion is not None
    size, level, distance = len(lesion), compute_tissue_level(image), compute_distance_map(lesion)
    around = image[(distance > 0.02 * size) & (distance < 0.07 * size)] / level
    if lesion.mean() < 0.006 or np.count_nonzero(abs(around - 1) < 0.35) <= 0.75 * around.size:
        return sample  # Too small to see, or not within the brain.
    dark = generate_lesion_texture(
        image, min(1, float(np.median(around))) * rng.uniform(0.65, 0.92), rng
    )
    dark = np.minimum(dark, image + rng.uniform(0, 0.15) * level)
    weight = np.clip(2 - distance / (0.015 * size), 0, 1) * compute_brain_weight(
        compute_head_depth(image)
    )
    return replace(sample, image=blend_images(image, dark, weight), label=ANY_TUMOR)


def _shift_image(image: np.ndarray, distance: float, rng: np.random.Generator) -> np.ndarray:
    angle = rng.uniform(0, 2 * np.pi)
    offset = round(distance * np.sin(angle)), round(distance * np.cos(angle))
    return np.roll(image, offset, (0, 1))
