"""Deciding which lesions of several dates are the same lesion."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from tumorscope.core.geometry import Geometry
from tumorscope.measurement.components import split_components

_REGISTRATION_TOLERANCE_MM = 2.0
_MAX_QUERY_POINTS = 5000
_MIN_COVERED_FRACTION = 0.5

LesionKey = tuple[int, int]
"""The index of a date, and the index of a lesion among that date's lesions."""


@dataclass(frozen=True)
class LesionPoints:
    """The lesions of one date as points in a frame of reference that all dates share.

    Attributes:
        points: For each lesion, the RAS millimeters of its voxels.
        to_indices: The 4x4 map from those coordinates to (slice, row, column).
        geometry: The grid of that date.
    """

    points: list[np.ndarray]
    to_indices: np.ndarray
    geometry: Geometry

    @classmethod
    def from_lesion_ids(
        cls, lesion_ids: np.ndarray, geometry: Geometry, transform: np.ndarray
    ) -> "LesionPoints":
        """Place `lesion_ids`, on the grid of `geometry`, with the 4x4 RAS matrix `transform`."""
        points = [
            apply_transform(transform, geometry.to_world(np.argwhere(item.voxels) + item.corner))
            for item in split_components(lesion_ids)
        ]
        return cls(points, np.linalg.inv(transform @ geometry.view_affine), geometry)

    def covers(self, points: np.ndarray) -> bool:
        """Return whether most of `points` lie in this date's field of view."""
        indices = apply_transform(self.to_indices, points)
        is_inside = (indices >= -0.5) & (indices <= np.array(self.geometry.view_shape) - 0.5)
        return bool(is_inside.all(1).mean() >= _MIN_COVERED_FRACTION)


def apply_transform(transform: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the rows of `points` mapped by the 4x4 matrix `transform`."""
    return points @ transform[:3, :3].T + transform[:3, 3]


def match_lesions(dates: Sequence[LesionPoints]) -> list[set[LesionKey]]:
    """Group the lesions that overlap, or nearly do, on any two dates.

    Lesions that merge or split end up in one group, so neither counts as new or vanished.
    """
    groups = DisjointSet(
        (date, index) for date, item in enumerate(dates) for index in range(len(item.points))
    )
    trees = {
        date: KDTree(np.concatenate(item.points)) for date, item in enumerate(dates) if item.points
    }
    for source, target in permutations(trees, 2):
        ends = np.cumsum([len(points) for points in dates[target].points])
        # A point inside a voxel is up to half the voxel's diagonal from its center.
        half_diagonal = float(np.linalg.norm(dates[target].geometry.spacing)) / 2
        tolerance = max(_REGISTRATION_TOLERANCE_MM, half_diagonal) + 1e-6
        for index, points in enumerate(dates[source].points):
            sample = points[:: 1 + len(points) // _MAX_QUERY_POINTS]
            distances, nearest = trees[target].query(sample, distance_upper_bound=tolerance)
            matches = np.searchsorted(ends, nearest[np.isfinite(distances)], side="right")
            for match in np.unique(matches).tolist():
                groups.merge((source, index), (target, match))
    return groups.subsets()
