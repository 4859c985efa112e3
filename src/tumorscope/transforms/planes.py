"""Cutting a volume in its three planes, for training and prediction alike."""

from dataclasses import dataclass

import numpy as np

from tumorscope.core.geometry import Geometry
from tumorscope.transforms.preprocessing import find_head_slices

MAX_THIN_SLICE_MM = 2.5
WHOLE_BRAIN_MM = 60.0


@dataclass(frozen=True)
class Plane:
    """One direction to cut a volume in.

    Attributes:
        axis: The axis of the viewing order that is cut. 0 gives the viewed slices themselves. In
            an axial volume, 1 gives coronal and 2 sagittal slices.
        spacing: Millimeters between the resulting slices, their rows and their columns.
    """

    axis: int
    spacing: tuple[float, float, float]

    @property
    def aspect(self) -> float:
        """A pixel's height over its width."""
        return round(self.spacing[1] / self.spacing[2], 5)

    def view(self, volume: np.ndarray) -> np.ndarray:
        """Return a view of `volume` as radiological (slices, rows, columns) in this plane."""
        return np.moveaxis(volume, self.axis, 0)[:, ::-1] if self.axis else volume

    def select_slices(self, volume: np.ndarray, step_mm: float) -> np.ndarray:
        """Return the indices of slices of `volume` that show the head, about `step_mm` apart."""
        return find_head_slices(self.view(volume))[:: self.compute_stride(step_mm)]

    def compute_stride(self, step_mm: float) -> int:
        """Return the number of slices that `step_mm` spans, which is at least 1."""
        return max(1, int(step_mm / self.spacing[0] + 0.25))


def has_thin_slices(geometry: Geometry, max_slice_mm: float = MAX_THIN_SLICE_MM) -> bool:
    """Whether a volume is fine, even and deep enough to be cut in other planes."""
    depth_mm = geometry.view_shape[0] * geometry.spacing[0]
    return bool(
        geometry.plane == "axial"
        and geometry.origins is None
        and geometry.spacing.max() <= max_slice_mm
        and depth_mm >= WHOLE_BRAIN_MM
    )


def list_planes(geometry: Geometry, max_slice_mm: float = MAX_THIN_SLICE_MM) -> list[Plane]:
    """Return the viewing plane of `geometry`, and the other two up to `max_slice_mm`."""
    between, rows, columns = geometry.spacing.tolist()
    planes = [Plane(0, (between, rows, columns))]
    if has_thin_slices(geometry, max_slice_mm):
        planes += [Plane(1, (rows, between, columns)), Plane(2, (columns, between, rows))]
    return planes
