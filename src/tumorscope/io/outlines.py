"""Polygons, boxes and run-length masks, as detection data sets annotate lesions."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Outline:
    """One annotated lesion.

    Attributes:
        coordinates: x0, y0, x1, y1 and so on, as fractions of the image's width and height.
        is_box: Whether `coordinates` are two opposite corners, and not a polygon.
        run_lengths: Alternating counts of background and lesion pixels, column by column. They
            take the place of `coordinates`.
        run_shape: The rows and columns that `run_lengths` cover.
    """

    coordinates: tuple[float, ...] = ()
    is_box: bool = False
    run_lengths: tuple[int, ...] = ()
    run_shape: tuple[int, int] = (0, 0)


def rasterize_outlines(outlines: Iterable[Outline], shape: tuple[int, ...]) -> np.ndarray:
    """Return the union of `outlines` as a boolean array of `shape` (slices, rows, columns).

    A box becomes its inscribed ellipse, which is closer to a tumor's shape.
    """
    row_count, column_count = shape[1:]
    mask = np.zeros(shape[1:], bool)
    for outline in outlines:
        if outline.run_lengths:
            runs = np.repeat(np.arange(len(outline.run_lengths)) % 2 == 1, outline.run_lengths)
            stored = np.ascontiguousarray(runs.reshape(outline.run_shape, order="F"), np.uint8)
            size = (column_count, row_count)
            mask |= cv2.resize(stored, size, interpolation=cv2.INTER_NEAREST_EXACT) > 0
            continue
        # The center of pixel 0 is at coordinate 0.5.
        points = np.reshape(outline.coordinates, (-1, 2)) * (column_count, row_count) - 0.5
        if outline.is_box:
            center, radii = points.mean(0), np.maximum(np.ptp(points, axis=0) / 2, 0.5)
            rows, columns = np.ogrid[:row_count, :column_count]
            x, y = (columns - center[0]) / radii[0], (rows - center[1]) / radii[1]
            mask |= x**2 + y**2 <= 1
        else:
            mask |= _fill_polygon(points, row_count, column_count)
    return np.broadcast_to(mask, shape).copy()


def _fill_polygon(points: np.ndarray, row_count: int, column_count: int) -> np.ndarray:
    """Return the pixels whose centers are inside `points` (x, y), by the even-odd rule.

    OpenCV also fills the pixels on the edge, which inflates a small lesion by a fifth.
    """
    crossings = np.zeros((row_count, column_count + 1), bool)
    for (x0, y0), (x1, y1) in zip(points, np.roll(points, 1, axis=0), strict=True):
        rows = np.arange(*np.ceil(sorted((y0, y1))).clip(0, row_count).astype(int))
        if len(rows):
            columns = np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0))
            crossings[rows, columns.clip(0, column_count).astype(int)] ^= True
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]
