"""How other scanners and other processing show the same head. No label changes."""

from dataclasses import replace

import cv2
import numpy as np

from tumorscope.training.edits.tissue import (
    Sample,
    blend_images,
    compute_distance_map,
    compute_head_depth,
    compute_tissue_level,
    generate_smooth_noise,
)
from tumorscope.transforms.preprocessing import Preprocessing, preprocess_slice


def strip_skull(sample: Sample, rng: np.random.Generator) -> Sample:
    """Peel the outer layer off the head, keep the lesion, and crop to the rest."""
    size = len(sample.image)
    depth = compute_head_depth(sample.image) + generate_smooth_noise(size, 6, rng) * 0.012 * size
    keep = depth > rng.uniform(0.05, 0.11) * size
    if sample.lesion is not None:
        keep |= compute_distance_map(sample.lesion) < 0.01 * size
    if keep.mean() < 0.05:
        return sample
    preprocessed = preprocess_slice(sample.image * keep, Preprocessing(size=size))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    cropped = sample.warp(
        lambda layer: cv2.warpAffine(layer, preprocessed.to_slice, layer.shape, flags=flags)
    )
    return replace(cropped, image=preprocessed.image / np.float32(255), is_skull_stripped=True)


def add_skull(sample: Sample, rng: np.random.Generator) -> Sample:
    """Shrink a skull-stripped brain, and draw fluid, marrow and scalp around it.

    Public multi-sequence tumors have no skull, so a network would learn them without one only.
    """
    size = len(sample.image)
    level = compute_tissue_level(sample.image)
    scale = rng.uniform(0.72, 0.86)
    motion = cv2.getRotationMatrix2D(((size - 1) / 2,) * 2, 0, scale)
    sample = sample.warp(lambda layer: cv2.warpAffine(layer, motion, layer.shape))
    distance = compute_distance_map(compute_head_depth(sample.image) > 0)
    thickness = (1 - scale) * size / 2 * (0.9 + 0.1 * generate_smooth_noise(size, 6, rng))
    depths = np.cumsum([0, *rng.dirichlet([2, 3, 3, 3, 5, 3])])
    marrow = rng.uniform(0.15, 1.3)
    fat = rng.uniform(0.7, 2.4)
    profile = [rng.uniform(0.1, 0.7), 0.1, marrow, 0.12, fat, fat * rng.uniform(0.4, 1), 0]
    skull = np.interp(distance / thickness, depths, profile) * level
    skull *= 1 + 0.2 * generate_smooth_noise(size, 24, rng)
    image = np.maximum(sample.image, cv2.GaussianBlur(skull, (0, 0), 0.6).astype(np.float32))
    image = np.minimum(image / max(1.0, level * fat), 1)
    return replace(sample, image=image, is_skull_stripped=False)


def add_white_matter_spots(sample: Sample, rng: np.random.Generator) -> Sample:
    """Draw the small plaques of age or multiple sclerosis: bright on T2 and FLAIR, dark on T1."""
    image = sample.image
    size = len(image)
    level = compute_tissue_level(image)
    is_tissue = abs(cv2.blur(image, (5, 5)) / level - 1) < 0.35
    locations = np.argwhere(is_tissue & (compute_head_depth(image) > 0.17 * size))[:, ::-1]
    if not len(locations):
        return sample
    spots = np.zeros_like(image)
    for center in locations[rng.integers(len(locations), size=rng.integers(1, 12))]:
        radius = size * np.exp(rng.uniform(np.log(0.008), np.log(0.035)))
        axes = round(radius * rng.uniform(1, 1.6)), round(radius)
        cv2.ellipse(spots, center.tolist(), axes, rng.uniform(0, 180), 0, 360, 1, -1)
    weight = cv2.GaussianBlur(spots, (0, 0), 0.005 * size) * is_tissue
    contrast = rng.uniform(0.55, 0.85) if sample.sequence.shows_core else rng.uniform(1.3, 1.9)
    plaque = np.full_like(image, min(1.0, level * contrast))
    return replace(sample, image=blend_images(image, plaque, weight))


def burn_text(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Write a few lines of scanner-style lettering near the edges."""
    size = len(image)
    canvas = np.zeros((2 * size, 2 * size), np.uint8)
    for _ in range(rng.integers(1, 6)):
        words = "".join(rng.choice(list("ABEHLMPRST0123456789: "), rng.integers(1, 12)))
        origin = rng.uniform(0, 1.6 * size), rng.choice([0.06, 0.85]) * 2 * size
        x, y = int(origin[0]), int(origin[1] + rng.uniform(0, 0.25 * size))
        cv2.putText(canvas, words, (x, y), 0, size * rng.uniform(0.002, 0.004), 255, 1)
    return np.maximum(image, cv2.resize(canvas, image.shape) / np.float32(255))


def brighten_vessels(sample: Sample, rng: np.random.Generator) -> Sample:
    """Draw veins and the sagittal sinus, which 3-D scans show as brightly as a tumor."""
    image, size, depth = sample.image, len(sample.image), compute_head_depth(sample.image)
    midline = np.flatnonzero(depth[:, size // 2] > rng.uniform(0.055, 0.085) * size)
    if not len(midline):
        return sample
    canvas = np.zeros((2 * size, 2 * size), np.uint8)

    def upscale_points(points: np.ndarray) -> list[np.ndarray]:
        return [(2 * points).astype(np.int32)]

    for row, inward, probability, width in ((midline[-1], -1, 0.8, 1), (midline[0], 1, 0.4, 0.65)):
        if rng.random() < probability:
            base = np.array([size * rng.normal(0.5, 0.012), row])
            corners = np.array([[-1, 0], [1, 0], [0, inward * rng.uniform(1.2, 2)]])
            reach = rng.uniform(0.022, 0.044) * size * width
            falx = np.array([base, [size / 2, row + inward * size * rng.uniform(0.05, 0.25)]])
            cv2.polylines(canvas, upscale_points(falx), False, rng.uniform(60, 220))
            cv2.fillPoly(canvas, upscale_points(base + reach * rng.normal(corners, 0.15)), 255)
    locations = np.argwhere(depth > 0.05 * size)[:, ::-1]
    for start in locations[rng.integers(len(locations), size=rng.integers(2, 16))]:
        steps = size * rng.normal(rng.normal(0, 0.005, 2), rng.uniform(0, 0.015), (4, 2))
        vein, thickness = upscale_points(start + steps.cumsum(0)), int(rng.integers(1, 3))
        cv2.polylines(canvas, vein, False, rng.uniform(80, 255), thickness)
    weight = cv2.GaussianBlur(cv2.resize(canvas, image.shape) / np.float32(255), (0, 0), 0.5)
    if sample.lesion is not None:
        weight *= np.clip(compute_distance_map(sample.lesion) / (0.03 * size) - 1, 0, 1)
    blood = min(1.0, compute_tissue_level(image) * rng.uniform(1.8, 3.5))
    return replace(sample, image=blend_images(image, np.maximum(image, blood), weight))


def suppress_fat(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Bring the brain close to white, as in a scan whose scalp is not its brightest part."""
    level, raised = compute_tissue_level(image), rng.uniform(0.5, 0.8)
    if level > raised:
        return image
    curve = [0, level, 1.24 * level, 1], [0, raised, min(1.17 * raised, 0.9), 1]
    return np.interp(image, *curve).astype(np.float32)
