"""Giving images the patients and masks of the reference set that they were copied from."""

from collections import defaultdict
from dataclasses import dataclass

import cv2
import numpy as np

from tumorscope.datasets.dataset import Dataset
from tumorscope.datasets.rows import read_row
from tumorscope.similarity.duplicates import (
    DUPLICATE_THRESHOLD,
    compute_ring_scores,
    find_duplicates,
)
from tumorscope.similarity.fingerprints import THUMBNAIL, align_thumbnails
from tumorscope.transforms.preprocessing import HeadCrop, preprocess_slice

# As a fraction of the reference's longer side.
_SNAP_TOLERANCE = 0.008


@dataclass(frozen=True)
class Link:
    """A slice's original in a reference set.

    Attributes:
        reference_index: The original's index in the reference set.
        transform: The 2x3 affine map from the slice's thumbnail to the original's.
    """

    reference_index: int
    transform: np.ndarray


def find_shared_duplicates(dataset: Dataset, other: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the duplicate IDs of the slices of `dataset` and of `other`, in one numbering."""
    duplicate_ids = find_duplicates(dataset.fingerprints + other.fingerprints).duplicate_ids
    return duplicate_ids[: len(dataset.slices)], duplicate_ids[len(dataset.slices) :]


def link_slices(dataset: Dataset, reference: Dataset) -> dict[int, Link]:
    """Return the closest copy in `reference` of each slice of `dataset` that has one, by index."""
    fingerprints, offset = dataset.fingerprints + reference.fingerprints, len(dataset.slices)
    own_ids, reference_ids = find_shared_duplicates(dataset, reference)
    candidates_by_id = defaultdict(list)
    for index, duplicate_id in enumerate(reference_ids.tolist()):
        candidates_by_id[duplicate_id].append(offset + index)
    links = {}
    for index in np.flatnonzero(np.isin(own_ids, reference_ids)).tolist():
        candidates = candidates_by_id[own_ids[index]]
        pairs = np.array([(index, candidate) for candidate in candidates])
        best = candidates[compute_ring_scores(fingerprints, pairs).argmax()]
        correlation, transform = align_thumbnails(fingerprints, index, best)
        if correlation >= DUPLICATE_THRESHOLD:
            links[index] = Link(best - offset, transform)
    return links


def transfer_mask(
    dataset: Dataset, index: int, reference: Dataset, link: Link
) -> np.ndarray | None:
    """Return the original's mask as a 0/255 image that fits a slice as it is displayed.

    Args:
        dataset: The set of the copy.
        index: The copy's index. A slice of a volume gets `None`.
        reference: The set of the original. An original without a mask gives `None`.
        link: The copy's entry in `link_slices`.
    """
    copy, original = dataset.slices[index], reference.slices[link.reference_index]
    if copy.index is not None or not original.has_mask:
        return None
    series = copy.row.source.read()
    original_series, label_map = read_row(original.row)
    assert label_map is not None
    pixels, original_pixels = series.slices[0], original_series.slices[original.index or 0]
    to_copy = _compute_thumbnail_transform(pixels, series.aspect)
    to_original = _compute_thumbnail_transform(original_pixels, original_series.aspect)
    transform = to_original @ np.vstack([link.transform, [0, 0, 1]]) @ np.linalg.inv(to_copy)
    warped = cv2.warpAffine(
        (label_map.values[original.index or 0] > 0).astype(np.uint8) * 255,
        _snap_transform(transform[:2], pixels.shape, original_pixels.shape),
        pixels.shape[::-1],
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
    )
    return series.to_display((warped[None] > 127).astype(np.uint8) * 255)[0]


def _compute_thumbnail_transform(pixels: np.ndarray, aspect: float) -> np.ndarray:
    """Return the 3x3 map from the thumbnail of `pixels` to `pixels`."""
    return np.vstack([preprocess_slice(HeadCrop(pixels, aspect), THUMBNAIL).to_slice, [0, 0, 1]])


def _snap_transform(
    transform: np.ndarray, source_shape: tuple[int, ...], target_shape: tuple[int, ...]
) -> np.ndarray:
    """Return the exact flip, quarter turn and rescaling of the frame if `transform` is near one."""
    source_size, target_size = np.array(source_shape[::-1]), np.array(target_shape[::-1])
    rotation = np.round(transform[:, :2] * source_size / target_size[:, None])
    linear = rotation * target_size[:, None] / source_size
    exact = np.column_stack([linear, (target_size - 1) / 2 - linear @ (source_size - 1) / 2])
    probes = np.column_stack(
        [source_size * [[0.3, 0.3], [0.7, 0.3], [0.3, 0.7], [0.7, 0.7]], np.ones(4)]
    )
    max_error = np.abs(probes @ (exact - transform).T).max()
    return exact if max_error < _SNAP_TOLERANCE * target_size.max() else transform
