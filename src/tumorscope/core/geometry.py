"""The mapping between stored voxels, the viewing order and RAS millimeters."""

from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

# By slicing axis (x, y, z of RAS): the world axis and sign that slices, rows and columns run
# along. This is the radiological view: the patient's left on the right, nose or crown on top.
_VIEWS = {
    0: ("sagittal", ((0, -1), (2, -1), (1, -1))),
    1: ("coronal", ((1, -1), (2, -1), (0, -1))),
    2: ("axial", ((2, 1), (1, -1), (0, -1))),
}
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True)
class Geometry:
    """The position of the stored voxels, and their permutation into the viewing order."""

    affine: np.ndarray
    """Stored index (i, j, k) to RAS millimeters."""
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    """The stored axis that became the slices, the rows and the columns."""
    flips: tuple[int, ...]
    plane: str
    oriented: bool = True
    """False where the file gives spacing but no directions."""
    origins: np.ndarray | None = None
    """The RAS corner of each stored slice k, where the slices are unevenly spaced."""

    @classmethod
    def from_affine(
        cls,
        affine: np.ndarray,
        shape: tuple[int, ...],
        *,
        oriented: bool = True,
        origins: np.ndarray | None = None,
    ) -> "Geometry":
        """Return a geometry sliced axially, unless its slices are thick or few in another plane.

        Args:
            affine: The 4x4 map from a stored index to RAS millimeters.
            shape: The stored shape.
            oriented: Whether the file states the directions of `affine`.
            origins: The RAS corner of each stored slice, if they are unevenly spaced.
        """
        spacing = np.linalg.norm(affine[:3, :3], axis=0)
        directions = affine[:3, :3] / spacing
        stored_axis = max(permutations(range(3)), key=lambda p: abs(directions[range(3), p]).sum())
        extent = spacing * shape
        if origins is not None:
            slicing_axis = 2
        elif min(shape) == 1:
            slicing_axis = int(np.argmin(shape))
        elif spacing.max() > 1.6 * np.median(spacing):
            slicing_axis = int(spacing.argmax())
        elif extent.min() < 0.4 * np.median(extent):
            slicing_axis = int(extent.argmin())
        else:
            slicing_axis = stored_axis[2]
        plane, view = _VIEWS[stored_axis.index(slicing_axis)]
        axes = tuple(stored_axis[world] for world, _ in view)
        flips = tuple(
            position
            for position, (world, sign) in enumerate(view)
            if directions[world, axes[position]] * sign < 0
        )
        return cls(affine, shape, axes, flips, plane, oriented, origins)

    @property
    def spacing(self) -> np.ndarray:
        """Millimeters between slices, rows and columns."""
        edges = self.affine[:3, list(self.axes)]
        spacing = np.linalg.norm(edges, axis=0)
        spacing[0] = abs(np.linalg.det(edges)) / (spacing[1] * spacing[2])
        return spacing

    @property
    def view_shape(self) -> tuple[int, ...]:
        """The numbers of slices, rows and columns."""
        return tuple(self.shape[axis] for axis in self.axes)

    @property
    def view_affine(self) -> np.ndarray:
        """The 4x4 map from (slice, row, column) to RAS. Uneven slices get their mean step."""
        last_indices = np.maximum(np.array(self.view_shape) - 1, 1)
        points = self.to_world(np.vstack([np.zeros(3), np.diag(last_indices)]))
        affine = np.eye(4)
        affine[:3, :3] = (points[1:] - points[0]).T / last_indices
        affine[:3, 3] = points[0]
        return affine

    def transform(self, matrix: np.ndarray) -> "Geometry":
        """Return this grid moved by the 4x4 RAS `matrix`, with the same viewing order."""
        origins = self.origins
        if origins is not None:
            origins = origins @ matrix[:3, :3].T + matrix[:3, 3]
        return replace(self, affine=matrix @ self.affine, origins=origins)

    def crop(self, box: tuple[slice, ...]) -> "Geometry":
        """Return the part of this grid in `box`, which has explicit bounds in viewing order."""
        starts = np.zeros(3, int)
        shape = [0, 0, 0]
        for position, (axis, span) in enumerate(zip(self.axes, box, strict=True)):
            starts[axis] = self.shape[axis] - span.stop if position in self.flips else span.start
            shape[axis] = span.stop - span.start
        affine = self.affine.copy()
        affine[:3, 3] += affine[:3, :3] @ starts
        origins = self.origins
        if origins is not None:
            origins = origins[starts[2] : starts[2] + shape[2]] + affine[:3, :2] @ starts[:2]
        return replace(self, affine=affine, shape=tuple(shape), origins=origins)

    def compute_thicknesses(self) -> np.ndarray:
        """Return the thickness in millimeters that each viewed slice represents."""
        count = self.shape[self.axes[0]]
        if self.origins is None:
            return np.full(count, self.spacing[0])
        corners = self.to_world(np.outer(np.arange(count), [1, 0, 0]))
        return np.gradient(np.linalg.norm(corners - corners[0], axis=1))

    def to_view(self, stored: np.ndarray) -> np.ndarray:
        """Return a view of the array `stored`, indexed (i, j, k), in the viewing order."""
        return np.flip(stored.transpose(self.axes), self.flips)

    def to_stored(self, viewed: np.ndarray) -> np.ndarray:
        """Return a view of the array `viewed` in the stored order. This inverts `to_view`."""
        return np.flip(viewed, self.flips).transpose(np.argsort(self.axes).tolist())

    def to_world(self, points: np.ndarray) -> np.ndarray:
        """Return the RAS millimeters of `points`, given as rows of (slice, row, column)."""
        stored = np.empty(points.shape)
        for position, axis in enumerate(self.axes):
            index = points[:, position]
            stored[:, axis] = self.shape[axis] - 1 - index if position in self.flips else index
        if self.origins is None:
            return stored @ self.affine[:3, :3].T + self.affine[:3, 3]
        steps = np.arange(len(self.origins))
        corners = np.stack([np.interp(stored[:, 2], steps, axis) for axis in self.origins.T], 1)
        return stored[:, :2] @ self.affine[:3, :2].T + corners
