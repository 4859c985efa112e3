"""Connected components and their bounding boxes. Only volumes import SciPy, which loads slowly."""

from dataclasses import dataclass

import cv2
import numpy as np

Box = tuple[slice, slice, slice]


@dataclass(frozen=True)
class Component:
    """One lesion's voxels, as a boolean array that fills the bounding box `box`."""

    box: Box
    voxels: np.ndarray

    @property
    def corner(self) -> np.ndarray:
        """The (slice, row, column) of the first voxel of `box`."""
        return np.array([span.start for span in self.box])

    def compute_centroid(self) -> np.ndarray:
        """Return the mean (slice, row, column) of the voxels."""
        profiles = [self.voxels.sum(axes) for axes in ((1, 2), (0, 2), (0, 1))]
        moments = [profile @ np.arange(len(profile)) for profile in profiles]
        return self.corner + np.array(moments) / profiles[0].sum()


def find_bounding_box(values: np.ndarray) -> Box | None:
    """Return the box around the positive entries of the 3-D array `values`, if there are any."""
    projection = values[0] if len(values) == 1 else values.max(0)
    if projection.dtype != np.uint8:
        projection = (projection > 0).view(np.uint8)
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(projection))
    if not width:
        return None
    rows, columns = slice(y, y + height), slice(x, x + width)
    if len(values) == 1:
        return slice(0, 1), rows, columns
    indices = np.flatnonzero(values[:, rows, columns].any((1, 2)))
    return slice(int(indices[0]), int(indices[-1]) + 1), rows, columns


def label_components(mask: np.ndarray) -> np.ndarray:
    """Number the components of the 3-D boolean `mask`. Voxels connect across corners too."""
    if len(mask) == 1:
        plane = np.ascontiguousarray(mask[0]).view(np.uint8)
        return np.asarray(cv2.connectedComponents(plane)[1])[None]
    from scipy import ndimage

    return ndimage.label(mask, np.ones((3, 3, 3), bool))[0]


def split_components(ids: np.ndarray, offset: tuple[int, ...] = (0, 0, 0)) -> list[Component]:
    """Return one component per positive value of the 3-D array `ids`, in the order of the values.

    Args:
        ids: Non-negative integers, which need not be consecutive.
        offset: The index of `ids[0, 0, 0]` in the array that the boxes refer to.
    """
    outer_box = find_bounding_box(ids)
    if outer_box is None:
        return []
    cropped = ids[outer_box]
    corner = [span.start + shift for span, shift in zip(outer_box, offset, strict=True)]
    if cropped.max() == 1:
        return [Component(_build_box(corner, cropped.shape), cropped > 0)]
    flat_indices = np.flatnonzero(cropped)
    values = cropped.ravel()[flat_indices]
    order = np.argsort(values, kind="stable")
    unique_ids, starts = np.unique(values[order], return_index=True)
    indices = np.array(np.unravel_index(flat_indices[order], cropped.shape))
    minima = np.minimum.reduceat(indices, starts, axis=1).T
    shapes = np.maximum.reduceat(indices, starts, axis=1).T - minima + 1
    return [
        Component(_build_box(minimum + corner, shape), cropped[_build_box(minimum, shape)] == value)
        for value, minimum, shape in zip(unique_ids, minima, shapes, strict=True)
    ]


def _build_box(corner: np.ndarray | list[int], shape: np.ndarray | tuple[int, ...]) -> Box:
    slices, rows, columns = (
        slice(int(start), int(start + length)) for start, length in zip(corner, shape, strict=True)
    )
    return slices, rows, columns
