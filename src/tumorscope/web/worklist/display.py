"""The grid on which the browser shows and edits a scan.

Its axes run to the patient's right, front and top, and its affine holds only the spacing. NiiVue
then draws the acquired voxels without reslicing them, and its mask has the same voxel order.
"""

import math
from typing import Any

import nibabel
import numpy as np
from nibabel import orientations

from tumorscope.core.resampling import resample_volume
from tumorscope.core.series import Series
from tumorscope.inference.finding import PredictionResult
from tumorscope.measurement.components import split_components
from tumorscope.transforms.overlays import compute_display_range
from tumorscope.utils.errors import UsageError

# The directions of the slices, rows and columns of `Series.slices`.
_AXIS_CODES = {"axial": "SPL", "coronal": "PIL", "sagittal": "LIP"}
# The largest 3-D texture of common graphics hardware.
MAX_SIDE = 2048
_NIFTI_DTYPES = (np.uint8, np.int16, np.uint16, np.float32)


class DisplayGrid:
    """The conversion between the arrays of `scan` and the browser's (x, y, z) arrays."""

    def __init__(self, scan: Series) -> None:
        self.scan = scan
        self.plane = scan.geometry.plane if scan.geometry else "axial"
        self.strides = [math.ceil(length / MAX_SIDE) for length in scan.slices.shape]
        self._orientation = orientations.axcodes2ornt(_AXIS_CODES[self.plane])
        self.shape = self.to_display(scan.slices).shape
        sampled_shape = self._subsample(scan.slices).shape
        to_sampled = orientations.inv_ornt_aff(self._orientation, sampled_shape)
        self._to_scan = np.diag([*self.strides, 1]) @ to_sampled
        spacing = scan.geometry.spacing if scan.geometry else np.ones(3)
        if scan.geometry and scan.kind == "volume":
            spacing = np.array([scan.geometry.compute_thicknesses().mean(), *spacing[1:]])
        self.spacing = spacing @ np.abs(self._to_scan[:3, :3])

    def to_display(self, values: np.ndarray) -> np.ndarray:
        """Return a view of the (slices, rows, columns) array `values` on this grid."""
        return orientations.apply_orientation(self._subsample(values), self._orientation)

    def to_display_voxel(self, index: np.ndarray) -> list[int]:
        """Return the (x, y, z) voxel that shows the (slice, row, column) `index`."""
        sampled = np.asarray(index) // self.strides * self.strides
        return np.linalg.solve(self._to_scan, [*sampled, 1])[:3].round().astype(int).tolist()

    def convert_runs(self, runs: list[tuple[int, int]]) -> np.ndarray:
        """Return the flat indices in the scan of `runs`, each a (start, length) with x fastest."""
        selected = np.zeros(math.prod(self.shape), bool)
        for start, length in runs:
            if start + length > len(selected):
                raise UsageError(f"The run {start}+{length} ends past voxel {len(selected)}.")
            selected[start : start + length] = True
        inverse = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), self._orientation)
        mask = orientations.apply_orientation(selected.reshape(self.shape, order="F"), inverse)
        for axis, stride in enumerate(self.strides):
            if stride > 1:
                mask = mask.take(np.arange(self.scan.slices.shape[axis]) // stride, axis)
        return np.flatnonzero(mask)

    def encode_nifti(self, values: np.ndarray) -> bytes:
        """Return `values` as a NIfTI file centered on the origin."""
        dtype = values.dtype if values.dtype in _NIFTI_DTYPES else np.float32
        affine = np.diag([*self.spacing, 1])
        affine[:3, 3] = -self.spacing * (np.array(self.shape) - 1) / 2
        image = nibabel.Nifti1Image(self.to_display(values).astype(dtype, copy=False), affine)
        # A display range in the header spares NiiVue its histogram. The browser sets the window.
        image.header["cal_max"] = 255
        return image.to_bytes()

    def describe_positions(self) -> dict[str, Any]:
        """Return the true position of each slice and the step of each axis, for the ruler."""
        normal = int(self._orientation[0, 0])
        corners = np.outer(np.arange(self.shape[normal]), np.eye(3)[normal])
        origins = self._to_world(corners)
        return {
            "slice_origins": origins.round(4).tolist(),
            "voxel_steps": (self._to_world(np.eye(3)) - origins[0]).tolist(),
        }

    def _to_world(self, voxels: np.ndarray) -> np.ndarray:
        indices = nibabel.affines.apply_affine(self._to_scan, voxels)
        return self.scan.geometry.to_world(indices) if self.scan.geometry else indices

    def _subsample(self, values: np.ndarray) -> np.ndarray:
        return values[tuple(slice(None, None, stride) for stride in self.strides)]


def list_series(result: PredictionResult) -> dict[str, Series]:
    """Return the series of `result` by sequence name, starting with the primary one."""
    assert result.scan is not None
    series = {result.scan.sequence.value: result.scan}
    for sequence, other in result.study.series.items() if result.study else ():
        if other is not result.scan and other.geometry and result.scan.geometry:
            series.setdefault(sequence.value, other)
    return series


def resample_series(series: Series, scan: Series) -> np.ndarray:
    """Return the voxels of `series` on the grid of `scan`, in their own dtype if it is the same."""
    if series.geometry is None or scan.geometry is None:
        return series.slices
    if series.slices.shape == scan.slices.shape and np.allclose(
        series.geometry.view_affine, scan.geometry.view_affine, atol=1e-4
    ):
        return series.slices
    return resample_volume(series.slices, series.geometry, scan.geometry)


def compute_default_window(values: np.ndarray) -> tuple[float, float]:
    """Return the intensities to show as black and white.

    White is taken from the tissue alone. In a volume that is mostly air, a percentile of all
    voxels would saturate a small enhancing lesion.
    """
    low, high = compute_display_range(values)
    sample = values[:, ::3, ::3]
    tissue = sample[sample > low + (high - low) / 8]
    return low, max(high, float(np.percentile(tissue, 99.9))) if tissue.size else high


def describe_view(result: PredictionResult, compartments: list[str]) -> dict[str, Any]:
    """Return what the browser needs to show `result`. It may paint the named `compartments`."""
    scan = result.scan
    assert scan is not None
    grid = DisplayGrid(scan)
    lesion_voxels = [grid.to_display_voxel(index) for index in _locate_lesions(result)]
    center = np.array([result.finding.key_slice, *np.array(scan.slices.shape[1:]) // 2])
    notes = []
    if max(grid.strides) > 1:
        notes.append(f"Shown at 1/{max(grid.strides)} of its resolution")
    if scan.geometry and scan.geometry.origins is not None:
        notes.append("Unevenly spaced slices are drawn evenly")
    return {
        "shape": grid.shape,
        "spacing": grid.spacing.tolist(),
        "unit": "mm" if scan.geometry else "px",
        "plane": grid.plane,
        "is_volume": scan.kind == "volume",
        "is_oriented": bool(scan.geometry and scan.geometry.oriented),
        "sequences": [
            {
                "name": name,
                "window": compute_default_window(series.slices),
                "range": [float(series.slices.min()), float(series.slices.max())],
            }
            for name, series in list_series(result).items()
        ],
        "compartments": compartments,
        "has_heat_map": result.heat is not None,
        "key_voxel": lesion_voxels[0] if lesion_voxels else grid.to_display_voxel(center),
        "lesion_voxels": lesion_voxels,
        "note": " · ".join(notes),
        **grid.describe_positions(),
    }


def _locate_lesions(result: PredictionResult) -> list[np.ndarray]:
    """Return the (slice, row, column) of each lesion's center on its key slice."""
    if result.mask is None:
        return []
    locations = []
    for component in split_components(result.mask):
        offset = int(component.voxels.sum((1, 2)).argmax())
        center = np.argwhere(component.voxels[offset]).mean(0).round().astype(int)
        locations.append(component.corner + np.array([offset, *center]))
    return locations
