"""Image descriptors that are invariant to mirroring, rotation, stretching and re-encoding.

The head's outline is mapped to a circle, which removes shift, scale and shear. Its texture is
sampled on rings, where a rotation is a shift along each ring and a reflection reverses it.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from tumorscope.transforms.preprocessing import (
    HeadCrop,
    Preprocessing,
    compute_head_outline,
    preprocess_slice,
)

THUMBNAIL = Preprocessing(size=64)
RINGS, HARMONICS = 20, 32
FIELDS = {
    "thumbnail": (np.uint8, (64, 64)),
    "frame": (np.float32, (2, 3)),
    "spectrum": (np.complex64, (RINGS, HARMONICS)),
}
_ANGLE_COUNT, _POSE_COUNT = 96, 256
_RADII = np.linspace(0.2, 1.9, RINGS, dtype=np.float32)
_ANGLES = np.linspace(0, 2 * np.pi, _ANGLE_COUNT, endpoint=False)
_POLAR = np.stack([np.outer(_RADII, np.cos(_ANGLES)), np.outer(_RADII, np.sin(_ANGLES))], -1)
_POLAR = _POLAR.astype(np.float32)
_POSE_ANGLES = np.linspace(0, 2 * np.pi, _POSE_COUNT, endpoint=False)
_PHASES = np.outer(np.arange(1, HARMONICS + 1), _POSE_ANGLES).astype(np.float32)
_BASIS = np.stack([np.cos(_PHASES), -np.sin(_PHASES)], 1).reshape(2 * HARMONICS, _POSE_COUNT)
_NO_MASK: Any = None
_EROSION_KERNEL = np.ones((9, 9), np.uint8)
_SQUARE_ROOT_TABLE = np.sqrt(np.arange(256, dtype=np.float32) / 255)
# OpenCV's alignment stops after this many steps, or when a step gains less than this.
_ALIGNMENT_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 2e-3)


@dataclass(frozen=True)
class Fingerprints:
    """The fields of `compute_fingerprint` for several images."""

    thumbnails: np.ndarray
    frames: np.ndarray
    spectra: np.ndarray

    def __len__(self) -> int:
        return len(self.spectra)

    def __add__(self, other: "Fingerprints") -> "Fingerprints":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Fingerprints(*(np.concatenate(pair) for pair in pairs))


def extract_texture(thumbnail: np.ndarray) -> np.ndarray:
    """Band-pass and contrast-normalize `thumbnail`, so that the skull does not dominate."""
    intensities = cv2.LUT(thumbnail, _SQUARE_ROOT_TABLE)
    detail = cv2.GaussianBlur(intensities, (5, 5), 0.8) - cv2.GaussianBlur(intensities, (9, 9), 2.2)
    return detail / (cv2.sqrt(np.abs(cv2.blur(detail * detail, (7, 7)))) + np.float32(0.012))


def compute_fingerprint(head_crop: HeadCrop) -> dict[str, np.ndarray]:
    """Return a thumbnail, the 2x3 map from the unit head to it, and its unit ring spectrum."""
    thumbnail = preprocess_slice(head_crop, THUMBNAIL).image
    moments = cv2.moments(compute_head_outline(thumbnail, 30))
    area = max(moments["m00"], 1.0)
    xx, xy, yy = moments["mu20"] / area + 1, moments["mu11"] / area, moments["mu02"] / area + 1
    root = (xx * yy - xy * xy) ** 0.5
    norm = (xx + yy + 2 * root) ** 0.5
    frame = np.array(
        [
            [(xx + root) / norm, xy / norm, moments["m10"] / area],
            [xy / norm, (yy + root) / norm, moments["m01"] / area],
        ],
        np.float32,
    )
    rings = cv2.remap(
        extract_texture(thumbnail), cv2.transform(_POLAR, frame), None, cv2.INTER_LINEAR
    )
    # The mean of each ring is left out: it is alike in every head.
    spectrum = np.fft.rfft(rings)[:, 1 : HARMONICS + 1] * np.sqrt(_RADII)[:, None]
    spectrum /= np.linalg.norm(spectrum) + np.float32(1e-9)
    return {"thumbnail": thumbnail, "frame": frame, "spectrum": spectrum}


def compute_signatures(spectra: np.ndarray) -> np.ndarray:
    """Return a short pose-invariant vector for each of `spectra`, to find candidate matches."""
    bands = spectra[:, :, :16].reshape(len(spectra), RINGS // 2, 2, 16).sum(2)
    root_magnitude = np.sqrt(np.abs(bands))
    phased = bands / (root_magnitude + np.float32(1e-9))
    magnitude = root_magnitude**2
    magnitude = magnitude - magnitude.mean(1, keepdims=True)
    parts = [magnitude - magnitude.mean(2, keepdims=True)]
    parts += [(phased[:, gap:] * phased[:, :-gap].conj()).real for gap in (1, 2)]
    vectors = np.concatenate(parts, 1).reshape(len(spectra), 27 * 16)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-9))


def find_best_poses(
    first: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the best correlation, angle and mirror flag of each `first` and `second` spectrum."""
    cross = np.stack([(first.conj() * second).sum(1), (first * second).sum(1)], 1)
    scores = (cross.view(np.float32).reshape(-1, 2 * HARMONICS) @ _BASIS).reshape(
        -1, 2 * _POSE_COUNT
    )
    best = scores.argmax(1)
    return scores[np.arange(len(best)), best], _POSE_ANGLES[best % _POSE_COUNT], best >= _POSE_COUNT


def apply_poses(spectra: np.ndarray, angles: np.ndarray, mirrored: np.ndarray) -> np.ndarray:
    """Rotate and mirror `spectra` as `find_best_poses` found, to align them with its `first`."""
    rotated = spectra * np.exp(1j * np.outer(angles, np.arange(1, HARMONICS + 1)))[:, None]
    return np.where(mirrored[:, None, None], rotated.conj(), rotated).astype(np.complex64)


def align_thumbnails(fingerprints: Fingerprints, one: int, other: int) -> tuple[float, np.ndarray]:
    """Fit thumbnail `one` to thumbnail `other`, and return the correlation and the affine map."""
    _, (angle,), (mirrored,) = find_best_poses(
        fingerprints.spectra[[one]], fingerprints.spectra[[other]]
    )
    thumbnails, frames = fingerprints.thumbnails[[one, other]], fingerprints.frames[[one, other]]
    cos, sin, handedness = np.cos(angle), np.sin(angle), -1 if mirrored else 1
    rotation = np.array([[cos, -sin * handedness, 0], [sin, cos * handedness, 0], [0, 0, 1]])
    to_unit = np.vstack([cv2.invertAffineTransform(frames[0]), [0, 0, 1]])
    transform = (frames[1] @ rotation @ to_unit).astype(np.float32)
    first, second = extract_texture(thumbnails[0]), extract_texture(thumbnails[1])
    try:
        ecc_correlation, transform = cv2.findTransformECC(
            first, second, transform, cv2.MOTION_AFFINE, _ALIGNMENT_STOP, _NO_MASK, 1
        )
    except cv2.error:  # OpenCV raises this when the fit does not converge.
        return 0.0, transform
    if ecc_correlation < 0.6:
        return 0.0, transform
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(thumbnails[1], transform, first.shape, flags=flags)
    # Only the inside counts: neighboring slices share a skull, and crops cut the border.
    inside = (
        cv2.erode(
            _fill_head_outline(thumbnails[0]) & _fill_head_outline(warped),
            _EROSION_KERNEL,
            borderValue=(0,),
        )
        > 0
    )
    if inside.sum() < 100:
        return 0.0, transform
    first, second = first[inside], extract_texture(warped)[inside]
    return float(
        first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9)
    ), transform


def _fill_head_outline(thumbnail: np.ndarray) -> np.ndarray:
    return cv2.fillConvexPoly(np.zeros_like(thumbnail), compute_head_outline(thumbnail, 30), 1)
