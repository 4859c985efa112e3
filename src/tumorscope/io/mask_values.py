"""Deciding which values of a mask are background, which are labels and which are artifacts."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from tumorscope.utils.errors import InputError

_MAX_DISCRETE_LEVELS = 12
_INTEGER_TOLERANCE = 0.01
_MAX_UNIT_OVERSHOOT = 1.5
_MIN_BACKGROUND_BORDER_FRACTION = 0.9
_MAX_LESION_FRACTION = 1 / 3
# Interpolation and compression leave intermediate values only in a thin band along an edge.
_INTERMEDIATE_RANGE = (0.15, 0.7)
_EDGE_KERNEL = np.ones((5, 5), np.uint8)
_MAX_THICK_FRACTION = 0.02
_MIN_PLATEAU_RATIO = 0.5
_SMALL_LESION_SIZE = 500
_MAX_LISTED_VALUES = 12


def convert_to_labels(path: Path, values: np.ndarray, *, is_lossy: bool = False) -> np.ndarray:
    """Return `values` (slices, rows, columns) as whole numbers, with 0 as the background.

    An interpolated or compressed binary mask is thresholded at half its level. A mask whose
    background or labels cannot be told is refused with the values that it holds.

    Args:
        path: The mask file, for errors.
        values: The mask on the grid of its scan.
        is_lossy: Whether the file's compression alters values.
    """
    if background := _find_background(path, values, is_lossy):
        return _remove_background(path, values, background, is_lossy)
    levels = np.unique(values[values != 0])
    if not len(levels):
        return values
    rounded = np.rint(levels)
    is_whole = np.abs(levels - rounded).max() < _INTEGER_TOLERANCE and rounded.max() >= 1
    if is_whole and levels[0] > -_INTEGER_TOLERANCE and not is_lossy:
        if not _is_blurred(values, levels):
            return np.rint(values) if values.dtype.kind == "f" else values
    elif len(levels) == 1 and levels[0] > 0:
        return (values > 0) * np.float32(max(1, rounded[0]))
    # Interpolation between small labels yields other labels, which cannot be undone.
    is_mixed = not is_lossy and _MAX_UNIT_OVERSHOOT <= levels[-1] <= _MAX_DISCRETE_LEVELS
    if is_mixed or not _has_thin_edges(values):
        raise _build_ambiguity_error(path, values, "it is neither binary nor a map of labels")
    level = 255.0 if levels[-1] == 255 else _estimate_level(values)
    return (values > level / 2) * np.float32(max(1, round(level)))


def format_values(values: Sequence[float] | np.ndarray) -> str:
    """Return the sorted distinct `values` for a message, as a list or as a range."""
    if len(values) > _MAX_LISTED_VALUES:
        return f"{len(values):,} values from {values[0]:g} to {values[-1]:g}"
    return ", ".join(f"{value:g}" for value in values)


def get_border(values: np.ndarray) -> np.ndarray:
    """Return the edge pixels of each slice of `values`, keeping any axis after the columns."""
    edges = (values[:, 0], values[:, -1], values[:, :, 0], values[:, :, -1])
    return np.concatenate([edge.reshape(-1, *values.shape[3:]) for edge in edges])


def _find_background(path: Path, values: np.ndarray, is_lossy: bool) -> float:
    """Return the value that surrounds the mask, since no lesion covers the border of its scan."""
    border = get_border(values).astype(np.float32)
    background = float(np.median(border))
    tolerance = 0.05 * float(values.max()) if is_lossy else _INTEGER_TOLERANCE
    if abs(background) <= tolerance:
        return 0.0
    if (np.abs(border - background) <= tolerance).mean() < _MIN_BACKGROUND_BORDER_FRACTION:
        raise _build_ambiguity_error(path, values, "its border has no one background value")
    return background


def _remove_background(
    path: Path, values: np.ndarray, background: float, is_lossy: bool
) -> np.ndarray:
    distances = np.abs(values.astype(np.float32) - np.float32(background))
    lesion = distances > _estimate_level(distances) / 2
    is_binary = len(np.unique(values)) == 2 or _has_thin_edges(distances)
    if not is_binary or not 0 < lesion.mean() < _MAX_LESION_FRACTION:
        raise _build_ambiguity_error(path, values, f"its border is {background:g}, not 0")
    # A lesion that is not 0 keeps its value, so that it can be selected as a label.
    return lesion * np.float32(1 if is_lossy else max(1, np.median(values[lesion]).round()))


def _is_blurred(values: np.ndarray, levels: np.ndarray) -> bool:
    """Return whether whole-numbered `values` are intensities rather than labels."""
    if len(levels) > _MAX_DISCRETE_LEVELS:
        # Lesion IDs have many values too, but each is constant over its lesion.
        is_pair = (values[..., 1:] != 0) & (values[..., :-1] != 0)
        is_unequal = (values[..., 1:] != values[..., :-1])[is_pair]
        return bool(is_unequal.sum() > 0.005 * len(is_unequal))
    if levels[-1] == 255 and len(levels) > 1 and levels[-2] > 255 - _MAX_DISCRETE_LEVELS:
        return True
    if levels[-1] == 255 and len(levels) > 2 and levels[0] > _MAX_DISCRETE_LEVELS:
        return not _erode((values > 0) & (values < 255)).any()
    return False


def _estimate_level(values: np.ndarray) -> float:
    """Return the value that the lesion had before interpolation or compression."""
    maximum = float(values.max())
    if maximum < _MAX_UNIT_OVERSHOOT:
        return 1.0
    level = float(np.quantile(values[values > maximum / 2], 0.6))
    return 255.0 if 240 < level < 270 else level


def _has_thin_edges(values: np.ndarray) -> bool:
    """Return whether `values` are one plateau on zero, apart from a band along its edge."""
    level = _estimate_level(values)
    low, high = (fraction * level for fraction in _INTERMEDIATE_RANGE)
    lesion_size = np.count_nonzero(values > level / 2)
    intermediate = (values > low) & (values < high)
    # The first and last slices of a lesion can be intermediate throughout.
    is_thick = _erode(intermediate)
    if len(values) > 2:
        is_thick = is_thick[1:-1] & is_thick[2:] & is_thick[:-2]
    plateau_size = np.count_nonzero(np.abs(values - level) < 0.1 * level)
    has_plateau = plateau_size > _MIN_PLATEAU_RATIO * np.count_nonzero(intermediate)
    is_thin = lesion_size > 0 and is_thick.sum() <= _MAX_THICK_FRACTION * lesion_size
    return bool(is_thin and (has_plateau or lesion_size < _SMALL_LESION_SIZE))


def _erode(mask: np.ndarray) -> np.ndarray:
    pixels = np.ascontiguousarray(mask).view(np.uint8).reshape(-1, mask.shape[-1])
    return cv2.erode(pixels, _EDGE_KERNEL).view(bool).reshape(mask.shape)


def _build_ambiguity_error(path: Path, values: np.ndarray, cause: str) -> InputError:
    return InputError(
        path,
        f"the lesion cannot be told from the background: {cause} (it holds "
        f"{format_values(np.unique(values))}); save it as whole-numbered labels on 0",
    )
