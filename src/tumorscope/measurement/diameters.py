"""The longest diameter of a region in a plane, and the longest one perpendicular to it."""

import cv2
import numpy as np

_EROSION_KERNEL = np.ones((3, 3), np.uint8)


def find_boundary_pixels(region: np.ndarray) -> np.ndarray:
    """Return the (x, y) of the pixels on the boundary of the uint8 mask `region`."""
    boundary = region - cv2.erode(region, _EROSION_KERNEL, borderValue=0)
    return cv2.findNonZero(boundary).reshape(-1, 2)


def compute_diameters(pixels: np.ndarray, spacing: np.ndarray) -> list[float]:
    """Return the longest diameter and its longest perpendicular chord, rounded to 0.1.

    Args:
        pixels: The (x, y) of a region's pixels as int32. Its boundary is enough.
        spacing: The width and the height of a pixel, in the unit of the result.
    """
    hull = cv2.convexHull(pixels).reshape(-1, 2) * spacing
    x_offsets, y_offsets = (np.subtract.outer(axis, axis).ravel() for axis in hull.T)
    farthest = (x_offsets * x_offsets + y_offsets * y_offsets).argmax()
    longest = np.array([x_offsets[farthest], y_offsets[farthest]])
    length = float(np.hypot(*longest))
    major_axis = longest / length if length else np.array([1.0, 0.0])
    minor_axis = np.array([-major_axis[1], major_axis[0]])
    points = pixels * spacing
    bins = ((points @ major_axis - (hull @ major_axis).min()) / spacing.max() + 0.5).astype(int)
    minima = np.full(bins.max() + 1, np.inf)
    maxima = np.full(bins.max() + 1, -np.inf)
    offsets = points @ minor_axis
    np.minimum.at(minima, bins, offsets)
    np.maximum.at(maxima, bins, offsets)
    # Distances run between pixel centers, so each end lacks half a pixel.
    diameters = (
        length + np.hypot(*(major_axis * spacing)),
        (maxima - minima).max() + np.hypot(*(minor_axis * spacing)),
    )
    return sorted((round(float(diameter), 1) for diameter in diameters), reverse=True)


def find_largest_cross_section(planes: np.ndarray, spacing: np.ndarray) -> list[float]:
    """Return the two perpendicular diameters with the largest product in any of `planes`.

    Regions that are disconnected within a plane are measured separately.

    Args:
        planes: A stack of boolean masks with at least one true value.
        spacing: The width and the height of a pixel.
    """
    largest = [0.0, 0.0]
    for index in np.argsort(-planes.sum((1, 2)), kind="stable"):
        plane = np.ascontiguousarray(planes[index]).view(np.uint8)
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(plane)
        for label, (x, y, width, height, _) in enumerate(statistics[1:].tolist(), 1):
            upper_bound = np.hypot(width * spacing[0], height * spacing[1]) + spacing.max()
            if upper_bound**2 <= largest[0] * largest[1]:
                continue
            region = (labels[y : y + height, x : x + width] == label).view(np.uint8)
            diameters = compute_diameters(find_boundary_pixels(region), spacing)
            if diameters[0] * diameters[1] > largest[0] * largest[1]:
                largest = diameters
    return largest
