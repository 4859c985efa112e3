"""Bringing the values of a mask onto the grid of its scan."""

from itertools import product
from pathlib import Path

import numpy as np

from tumorscope.core.geometry import Geometry
from tumorscope.core.resampling import resample_volume
from tumorscope.core.series import Series
from tumorscope.io.volumes import DualGeometry, StoredVolume, build_geometry, format_shape
from tumorscope.utils.errors import InputError

_SAME_GRID_VOXELS = 0.5
_TRANSLATION_TOLERANCE_MM = 0.01
_MIN_FRACTION_IN_FIELD = 0.5
_MAX_BLANK_FRACTION = 0.9
_MAX_CHECKED_POINTS = 10_000


def align_mask(path: Path, mask: StoredVolume, scan: Series) -> np.ndarray:
    """Return the values of `mask`, from the file `path`, in the order of `scan.slices`."""
    target = scan.geometry
    if mask.affine is None and mask.voxels.shape[2] == 1:
        return _align_image(path, mask.voxels.T, scan)
    if target is None:
        values = mask.voxels.T if mask.affine is None else _to_view(path, mask)
        return _check_shape(path, values, scan)
    if mask.affine is None or not mask.oriented or not target.oriented:
        return _assume_voxel_order(path, mask, scan, target)
    target_qform = target.qform if isinstance(target, DualGeometry) else None
    if mask.voxels.shape == target.shape and target.origins is None:
        for first, second in product((mask.affine, mask.qform), (target.affine, target_qform)):
            if first is not None and second is not None and _is_same_affine(first, second, target):
                return target.to_view(mask.voxels)
    source = build_geometry(path, mask)
    values = source.to_view(mask.voxels)
    is_same_shape = values.shape == scan.slices.shape
    shifts = _compute_corner_shifts(source, target) if is_same_shape else None
    tolerance = max(1.0, target.spacing.max())
    is_even = source.origins is None and target.origins is None
    if (
        shifts is not None
        and is_even
        and np.abs(shifts).max() <= target.spacing.min() * _SAME_GRID_VOXELS
    ):
        return values
    # nibabel's users and SimpleITK write an identity where the geometry was not copied.
    is_identity = np.array_equal(np.abs(mask.affine), np.eye(4))
    if is_identity and mask.encoding != "SEG" and not np.allclose(mask.affine, target.affine):
        return _assume_voxel_order(path, mask, scan, target)
    if target_qform is not None or mask.qform is not None:
        owner = "its own" if target_qform is None else "its scan's"
        raise InputError(path, f"the mask is on another grid, and {owner} qform and sform disagree")
    # The same grid at another origin is the mark of a header that lost its origin.
    is_translated = shifts is not None and np.ptp(shifts, axis=0).max() < _TRANSLATION_TOLERANCE_MM
    if shifts is not None and is_translated and np.abs(shifts).max() > tolerance:
        raise InputError(path, f"the mask lies {np.abs(shifts).max():.0f} mm away from its scan")
    _check_lesion_in_field(path, values, source, scan, target)
    return resample_volume(values, source, target, nearest=True)


def _to_view(path: Path, mask: StoredVolume) -> np.ndarray:
    return build_geometry(path, mask).to_view(mask.voxels)


def _align_image(path: Path, values: np.ndarray, scan: Series) -> np.ndarray:
    """An image outlines a lone DICOM frame as it is stored, and any other slice as it is viewed."""
    if scan.geometry is not None and len(scan.frames) == 1:
        values = scan.geometry.to_view(values.T)
    return _check_shape(path, values, scan)


def _check_shape(path: Path, values: np.ndarray, scan: Series) -> np.ndarray:
    if values.shape != scan.slices.shape:
        sizes = [format_shape(array.shape[::-1]) for array in (values, scan.slices)]
        raise InputError(path, f"the mask is {sizes[0]} but its scan is {sizes[1]}")
    return values


def _assume_voxel_order(
    path: Path, mask: StoredVolume, scan: Series, target: Geometry
) -> np.ndarray:
    """Take a mask to have the voxel order of its scan's file, where one has no orientation."""
    subject = "the mask" if target.oriented else "its scan"
    if len(scan.frames) > 1:
        raise InputError(
            path,
            f"{subject} has no orientation, and a DICOM series has no one voxel order; "
            "save the mask with the affine of its scan",
        )
    if mask.voxels.shape != target.shape:
        raise InputError(
            path,
            f"the mask is {format_shape(mask.voxels.shape)} but its scan is "
            f"{format_shape(target.shape)}, and {subject} has no orientation to align them by",
        )
    values = target.to_view(mask.voxels)
    _check_lesion_in_field(path, values, target, scan, target)
    return values


def _list_corners(shape: tuple[int, ...]) -> np.ndarray:
    return np.array(list(product(*((0, length - 1) for length in shape))), float)


def _is_same_affine(first: np.ndarray, second: np.ndarray, target: Geometry) -> bool:
    corners = np.c_[_list_corners(target.shape), np.ones(8)]
    distance = np.linalg.norm(corners @ (first - second).T, axis=1).max()
    return bool(distance <= _SAME_GRID_VOXELS * target.spacing.min())


def _compute_corner_shifts(source: Geometry, target: Geometry) -> np.ndarray:
    corners = _list_corners(target.view_shape)
    return source.to_world(corners) - target.to_world(corners)


def _check_lesion_in_field(
    path: Path, values: np.ndarray, source: Geometry, scan: Series, target: Geometry
) -> None:
    """Refuse a mask whose lesion falls outside the scan, or on its blank background."""
    flat_indices = np.flatnonzero(values > values.min() + np.ptp(values) / 100)
    if not len(flat_indices):
        return
    sampled = flat_indices[:: len(flat_indices) // _MAX_CHECKED_POINTS + 1]
    points = source.to_world(np.transpose(np.unravel_index(sampled, values.shape)))
    to_view = np.linalg.inv(target.view_affine)
    indices = np.rint(points @ to_view[:3, :3].T + to_view[:3, 3])
    is_inside = ((indices >= 0) & (indices < scan.slices.shape)).all(axis=1)
    # One slice holds only a small part of a lesion.
    if scan.kind == "volume" and is_inside.mean() < _MIN_FRACTION_IN_FIELD:
        raise InputError(
            path,
            f"{1 - is_inside.mean():.0%} of the mask's lesion lies outside its scan; "
            "they are not in one frame of reference",
        )
    intensities = scan.slices[tuple(indices[is_inside].astype(int).T)]
    lowest = scan.slices.min()
    if (
        len(intensities)
        and lowest < scan.slices.max()
        and (intensities == lowest).mean() > _MAX_BLANK_FRACTION
    ):
        raise InputError(path, "the mask's lesion lies outside the head in its scan")
