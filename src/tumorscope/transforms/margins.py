"""Removing the blank margins of a slice."""

import numpy as np

_MAX_NESTED_MARGINS = 6
_MIN_SIDE = 8


def trim_margins(pixels: np.ndarray) -> tuple[int, int, np.ndarray]:
    """Cut constant borders and white frames off `pixels`, and return left, top and the rest."""
    left = top = 0
    for _ in range(_MAX_NESTED_MARGINS):
        row_low, row_high = pixels.min(axis=1), pixels.max(axis=1)
        column_low, column_high = pixels.min(axis=0), pixels.max(axis=0)
        rows, columns = _find_span(row_low < row_high), _find_span(column_low < column_high)
        if pixels[rows, columns].shape == pixels.shape:
            # Compression leaves a white frame slightly uneven.
            white = 0.2 * float(row_low.min()) + 0.8 * float(row_high.max())
            rows, columns = _find_span(row_low < white), _find_span(column_low < white)
        kept = pixels[rows, columns]
        if kept.shape == pixels.shape or min(kept.shape) < _MIN_SIDE:
            break
        left, top, pixels = left + columns.start, top + rows.start, kept
    return left, top, pixels


def _find_span(flags: np.ndarray) -> slice:
    """Return the range from the first true entry of `flags` to the last."""
    return slice(int(flags.argmax()), len(flags) - int(flags[::-1].argmax()))
