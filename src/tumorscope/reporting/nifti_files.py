"""Arrays as NIfTI files that lie where their series does."""

from pathlib import Path
from typing import Any

import numpy as np

from tumorscope.core.geometry import Geometry
from tumorscope.core.series import Series
from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.utils.errors import InputError
from tumorscope.utils.files import write_file_atomically

LESION_IDS_INTENT = "lesion IDs"
COMPARTMENTS_INTENT = "compartments"
_POSITION_TOLERANCE_MM = 0.1
_MAX_SUBDIVISIONS = 6
_MAX_GRID_SLICES = 2048


def write_nifti(
    path: Path, values: np.ndarray, geometry: Geometry | None, *, intent_name: str = ""
) -> None:
    """Write `values`, given in the viewing order, to `path` in the stored order of `geometry`.

    NIfTI has one slice spacing, so unevenly spaced slices are placed on a regular grid, with 0
    where slices are missing. `intent_name` says in the header what the values mean.
    """
    import nibabel

    if geometry is None:
        image = nibabel.Nifti1Image(values, None)
    else:
        stored = geometry.to_stored(values)
        affine = geometry.affine
        if geometry.origins is not None:
            stored, affine = _place_on_regular_grid(stored, affine, geometry.origins)
        image = nibabel.Nifti1Image(stored, affine)
        image.set_sform(affine, code=int(geometry.oriented))
        image.header.set_xyzt_units("mm")
    image.header["intent_name"] = intent_name
    image.header["descrip"] = "tumorscope: research software, not a medical device"
    with write_file_atomically(path) as temporary_path:
        nibabel.save(image, temporary_path)


def read_nifti(path: Path, scan: Series) -> np.ndarray:
    """Return the array that `write_nifti` wrote to `path` for `scan`, in the viewing order."""
    import nibabel

    geometry = scan.geometry
    with wrap_read_errors(path, "mask"):
        image: Any = nibabel.load(path)
        values = np.asarray(image.dataobj)
        if geometry is not None and geometry.origins is not None:
            indices = nibabel.affines.apply_affine(np.linalg.inv(image.affine), geometry.origins)
            values = values[:, :, np.rint(indices[:, 2]).astype(int)]
        if geometry is not None:
            values = geometry.to_view(values)
    if values.shape != scan.slices.shape:
        raise InputError(path, f"its shape is {values.shape}, not {scan.slices.shape}")
    return np.ascontiguousarray(values)


def _place_on_regular_grid(
    stored: np.ndarray, affine: np.ndarray, origins: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `stored` and `affine` with evenly spaced slices. Missing slices are empty."""
    span = origins[-1] - origins[0]
    length = float(np.linalg.norm(span))
    positions = (origins - origins[0]) @ span / length
    gaps = np.diff(positions)
    for subdivisions in range(1, _MAX_SUBDIVISIONS + 1):
        step_count = min(round(length * subdivisions / gaps.min()), _MAX_GRID_SLICES)
        step = length / step_count
        indices = np.rint(positions / step).astype(int)
        if np.abs(indices * step - positions).max() <= _POSITION_TOLERANCE_MM:
            break
    regular = np.zeros((*stored.shape[:2], step_count + 1), stored.dtype)
    if subdivisions > 1:
        # On a finer grid, a slice is as thick as the distance to its nearest neighbor.
        thicknesses = np.minimum(np.r_[gaps, np.inf], np.r_[np.inf, gaps])
        starts = np.ceil((positions - thicknesses / 2) / step).astype(int).clip(0)
        stops = np.ceil((positions + thicknesses / 2) / step).astype(int)
        for index, (start, stop) in enumerate(zip(starts, stops, strict=True)):
            regular[:, :, start:stop] = stored[:, :, index, None]
    regular[:, :, indices] = stored
    regular_affine = affine.copy()
    regular_affine[:3, 2] = span / step_count
    regular_affine[:3, 3] = origins[0]
    return regular, regular_affine
