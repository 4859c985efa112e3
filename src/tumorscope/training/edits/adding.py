"""Putting a real or a generated lesion into a tumor-free slice."""

import math

import cv2
import numpy as np

from tumorscope.training.edits.tissue import (
    Sample,
    blend_images,
    compute_brain_weight,
    compute_head_depth,
    compute_tissue_level,
    generate_lesion_texture,
    generate_smooth_noise,
)


def paste_lesion(host: Sample, donor: Sample, rng: np.random.Generator) -> Sample:
    """Paste the lesion of `donor` into `host`, with its own texture or a generated one."""
    lesion = donor.lesion
    if lesion is None or donor.mask is None:  # It is too small to survive preprocessing.
        return host
    size = len(lesion)
    depth = compute_head_depth(host.image)
    is_real = rng.random() < 0.5
    radius = np.sqrt(lesion.sum() / np.pi)
    scale = rng.uniform(0.8, 1.5) if is_real else rng.uniform(0.06, 0.16) * size / radius
    locations = np.argwhere(depth > 0.06 * size + 0.6 * radius * scale)
    if not len(locations):
        return host
    center = np.argwhere(lesion).mean(axis=0)[::-1]
    motion = np.asarray(cv2.getRotationMatrix2D(tuple(center), rng.uniform(0, 360), scale), float)
    motion[:, 2] += locations[rng.integers(len(locations))][::-1] - center
    mask = cv2.warpAffine(donor.mask, motion, lesion.shape)
    inside = compute_brain_weight(depth)
    if is_real:
        gain = (
            compute_tissue_level(host.image)
            / compute_tissue_level(donor.image)
            * rng.uniform(0.9, 1.3)
        )
        source = cv2.warpAffine(donor.image, motion, lesion.shape) * np.float32(gain)
        weight = np.clip(2 * cv2.GaussianBlur(mask, (0, 0), 0.01 * size), 0, 1)
    else:
        # Non-enhancing tumors are dark on T1, and bright on T2 and FLAIR.
        contrast = rng.uniform(0.55, 0.85) if rng.random() < 0.7 else rng.uniform(1.4, 2.2)
        source = generate_lesion_texture(host.image, contrast, rng)
        ragged = cv2.GaussianBlur(mask, (0, 0), 0.025 * size)
        ragged *= 1 + 0.3 * generate_smooth_noise(size, 14, rng)
        mask = weight = np.clip((ragged - 0.45) * rng.uniform(1.5, 5) + 0.5, 0, 1) * (ragged > 0.1)
    pasted = blend_images(host.image, np.clip(source, 0, 1), weight * inside)
    core = None
    if is_real and donor.core is not None:
        core = cv2.warpAffine(donor.core, motion, lesion.shape) * inside
    return host.add_lesion(pasted, mask * inside, is_whole=donor.is_whole or not is_real, core=core)


def add_cyst(host: Sample, rng: np.random.Generator) -> Sample:
    """Add fluid with a thin rim, which looks like a ventricle. Public data seldom shows one."""
    size, image = len(host.image), host.image
    depth, radius = compute_head_depth(image), rng.uniform(0.05, 0.17) * size
    offsets = _draw_offsets(depth > 0.06 * size + 0.7 * radius, rng)
    if offsets is None:
        return host
    inward = radius * (1 + 0.12 * generate_smooth_noise(size, 12, rng)) - _compute_oval_distance(
        offsets, rng
    )
    soft = cv2.GaussianBlur(image, (0, 0), 0.02 * size)
    swollen = blend_images(image, soft, rng.uniform(0.4, 1)) * rng.uniform(0.68, 0.88)
    inside = compute_brain_weight(depth)
    halo = np.clip(1.5 + inward / (rng.uniform(0.1, 0.9) * radius), 0, 1) * inside
    rim = rng.uniform(0.006, 0.03) * size * np.exp(0.5 * generate_smooth_noise(size, 14, rng))
    lesion = blend_images(
        generate_lesion_texture(image, rng.uniform(1.15, 2), rng),
        generate_lesion_texture(image, rng.uniform(0.2, 0.7), rng),
        np.clip((inward - rim) / 1.5, 0, 1),
    )
    weight = np.clip(inward / 1.5 + 0.5, 0, 1) * inside
    edited = blend_images(blend_images(image, swollen, halo), lesion, weight)
    return host.add_lesion(edited, weight, is_whole=False)


def add_infiltration(host: Sample, rng: np.random.Generator) -> Sample:
    """Add a low-grade tumor: tissue that swells, loses its folds and darkens a little."""
    size, original, level = len(host.image), host.image, compute_tissue_level(host.image)
    depth, radius = compute_head_depth(original), rng.uniform(0.06, 0.16) * size

    def compute_brightness(image: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(image, (0, 0), 0.013 * size) / level

    tissue = (abs(compute_brightness(original) - 1) < 0.3) & (depth > 0.07 * size)
    has_room = cv2.blur(tissue.astype(np.float32), (int(1.5 * radius),) * 2) > 0.8
    offsets = _draw_offsets(has_room & (abs(np.arange(size) - size / 2) > 0.4 * radius), rng)
    if offsets is None:
        return host
    reach = _compute_oval_distance(offsets, rng) / radius
    push = rng.uniform(0, 0.55) * np.exp(-(reach**2) / 2.5) * np.clip(depth / size / 0.06 - 1, 0, 1)
    rows, columns = (np.indices(original.shape) - offsets * push).astype(np.float32)
    swollen = cv2.remap(original, columns, rows, cv2.INTER_LINEAR)
    inward, local = (
        1 - reach * (1 + 0.14 * generate_smooth_noise(size, 14, rng)),
        compute_brightness(swollen),
    )
    weight = np.clip(inward * rng.uniform(1.5, 6) + 0.5, 0, 1) * compute_brain_weight(depth)
    # It spreads through brain, and stops at fluid, bone and fat.
    weight *= np.clip(4 * np.minimum(local - 0.4, 1.7 - local), 0, 1)
    plain = generate_lesion_texture(
        swollen, float((local * weight).sum() / (weight.sum() + 1e-3)), rng
    )
    lesion = blend_images(swollen, plain, rng.uniform(0.5, 1)) * rng.uniform(0.6, 0.88)
    lesion *= 1 - rng.uniform(0, 0.3) * np.clip(
        inward + 0.3 * generate_smooth_noise(size, 18, rng), 0, 1
    )
    mask = np.clip(2 * weight - 0.3, 0, 1).astype(np.float32)
    return host.add_lesion(blend_images(swollen, lesion, weight), mask, is_whole=True)


def _draw_offsets(allowed: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """Return every pixel's (row, column) offset from one allowed pixel."""
    locations = np.argwhere(allowed).astype(np.float32)
    if not len(locations):
        return None
    return (
        np.indices(allowed.shape, np.float32)
        - locations[rng.integers(len(locations)), :, None, None]
    )


def _compute_oval_distance(offsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    (y, x), turn, stretch = offsets, rng.uniform(0, math.pi), rng.uniform(1, 1.35)
    cosine, sine = math.cos(turn), math.sin(turn)
    return np.hypot((x * cosine + y * sine) / stretch, (y * cosine - x * sine) * stretch)
