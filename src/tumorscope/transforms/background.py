"""Slices whose background is not dark: figures on a white page, inverted images, and noise.

A sample of about a thousand pixels shows an ordinary slice to be one. It passes through unchanged.
"""

from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto

import cv2
import numpy as np

from tumorscope.transforms.margins import trim_margins

# Levels run from 0 at the darkest sampled pixel to 255 at the brightest.
_LIGHT_LEVEL = 200
_PAGE_TOLERANCE = 30
_SAMPLE_SIDE = 32
_SAMPLE_CORNERS = np.ix_([0, 1, 2, -3, -2, -1], [0, 1, 2, -3, -2, -1])
_MIN_SLICE_SIDE = 48
# A row or column of the page has less than this share of the fullest one's dark pixels.
_MAX_GUTTER_FILL = 0.08
# As shares of the image's shorter side: the widest line or letter stroke, and the widest frame.
_LINE_WIDTH, _FRAME_WIDTH = 0.025, 0.05
# A second block with this share of the first one's dark pixels is a second slice.
_SECOND_SLICE_SHARE = 0.4
# In an inverted slice, most tissue and the edge of the head are nearer to the background's level
# than to black. Around a slice that was only masked to white, one or both are darker.
_MIN_INVERTED_TISSUE_SHARE, _MIN_INVERTED_EDGE_SHARE = 0.5, 0.55
# The median difference of nearby levels. Uniform noise has 75, and an ordinary background under 5.
_MIN_NOISE_ROUGHNESS = 30

_Box = tuple[slice, slice]


class Background(Enum):
    """What surrounds the head."""

    DARK = auto()
    PAGE = auto()
    """A light page around one dark panel, which was cut out."""
    INVERTED = auto()
    """The whole image was inverted, and has been restored."""
    LIGHT = auto()
    """A light background around a head that may or may not be inverted."""
    SEVERAL_SLICES = auto()
    NOISE = auto()

    @property
    def note(self) -> str | None:
        """What was done to the input, for a finding's message."""
        return _NOTES.get(self)

    @property
    def problem(self) -> str | None:
        """Why the input cannot be read reliably, or `None` if it can."""
        return _PROBLEMS.get(self)


_NOTES = {
    Background.PAGE: "the slice was cropped from a light page",
    Background.INVERTED: "the intensities were inverted, and have been restored",
}
_PROBLEMS = {
    Background.LIGHT: (
        "the background is light, and the image is not clearly an inverted brain MRI; "
        "export it with a black background"
    ),
    Background.SEVERAL_SLICES: "this page shows several images; save each slice as its own file",
    Background.NOISE: (
        "the background noise is as bright as tissue, as in an MP2RAGE UNI image; "
        "use the denoised image (UNI-DEN), or mask the background"
    ),
}


@dataclass(frozen=True)
class LocatedSlice:
    """A slice without its margins, brighter where the signal is stronger."""

    left: int
    top: int
    """The position of `pixels` in the input."""
    pixels: np.ndarray
    background: Background


def locate_slice(pixels: np.ndarray) -> LocatedSlice:
    """Find the slice in the 2-D image `pixels`.

    Unless the background is `PAGE` or `INVERTED`, the result is exactly that of `trim_margins`.
    """
    left, top, content = trim_margins(pixels)
    levels = _compute_levels_if_light(pixels, content)
    if levels is None:
        return LocatedSlice(left, top, content, Background.DARK)
    if _has_background_noise(levels):
        return LocatedSlice(left, top, content, Background.NOISE)
    (rows, columns), has_second_slice = _find_largest_block(levels)
    if _is_panel(levels, (rows, columns)):
        if has_second_slice:
            return LocatedSlice(left, top, content, Background.SEVERAL_SLICES)
        inner_left, inner_top, panel = trim_margins(content[rows, columns])
        left, top = left + columns.start + inner_left, top + rows.start + inner_top
        return LocatedSlice(left, top, panel, Background.PAGE)
    background = _classify_polarity(levels)
    if background is Background.INVERTED:
        left, top, content = trim_margins(_invert_levels(pixels))
    return LocatedSlice(left, top, content, background)


def restore_volume(slices: np.ndarray) -> tuple[np.ndarray, Background]:
    """Return `slices` (slices, rows, columns), inverted back if need be, and their background.

    Three slices around the middle are examined, of which two must agree.
    """
    indices = [round(fraction * (len(slices) - 1)) for fraction in (0.4, 0.5, 0.6)]
    votes = Counter(locate_slice(slices[index]).background for index in indices)
    background, count = votes.most_common(1)[0]
    if count < 2:
        return slices, Background.DARK
    if background is Background.INVERTED:
        return _invert_levels(slices), background
    return slices, background


def _invert_levels(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind == "u":
        return pixels.max() - pixels
    return np.subtract(pixels.max(), pixels, dtype=np.float32)


def _compute_levels_if_light(pixels: np.ndarray, content: np.ndarray) -> np.ndarray | None:
    """Return `content`, the trimmed `pixels`, as 8-bit levels, or `None` for an ordinary slice."""
    if min(content.shape) < _MIN_SLICE_SIDE:
        return None
    row_step, column_step = (side // _SAMPLE_SIDE for side in content.shape)
    sample = np.ascontiguousarray(content[::row_step, ::column_step])
    low, high = float(sample.min()), float(sample.max())
    is_bright = sample > 0.4 * low + 0.6 * high
    # The corners of `pixels` show a page even where trimming has left little of it.
    outer_corners = pixels[:: len(pixels) - 1, :: pixels.shape[1] - 1]
    is_suspect = (
        is_bright[_SAMPLE_CORNERS].any()
        or outer_corners.max() >= high
        or is_bright.all(axis=0).any()
        or is_bright.all(axis=1).any()
    )
    if low == high or not is_suspect:
        return None
    shifted = np.maximum(np.subtract(content, low, dtype=np.float32), 0)
    return cv2.convertScaleAbs(shifted, alpha=255 / (high - low))


def _get_corners(levels: np.ndarray, share: float) -> list[np.ndarray]:
    """Return the four corner squares whose side is `share` of the shorter side of `levels`."""
    side = round(share * min(levels.shape))
    ends = np.s_[:side], np.s_[-side:]
    return [levels[rows, columns] for rows in ends for columns in ends]


def _compute_corner_levels(levels: np.ndarray) -> list[float]:
    """Return the median level of each corner, in ascending order."""
    return sorted(float(np.median(corner)) for corner in _get_corners(levels, 0.1))


def _has_background_noise(levels: np.ndarray) -> bool:
    """Return whether most corners of `levels` are noise, and clearly rougher than the center."""
    roughness = np.median([_compute_roughness(corner) for corner in _get_corners(levels, 0.12)])
    if roughness <= _MIN_NOISE_ROUGHNESS:
        return False
    row, column = (side // 3 for side in levels.shape)
    return bool(roughness > 1.5 * _compute_roughness(levels[row:-row, column:-column]))


def _compute_roughness(levels: np.ndarray) -> float:
    """Return the median difference of pixels two apart, which edges and letters do not raise."""
    return float(np.median(cv2.absdiff(levels[:, 2:], levels[:, :-2])))


def _find_largest_block(levels: np.ndarray) -> tuple[_Box, bool]:
    """Cut the page along light rows and columns, and keep the part with the most dark pixels.

    Returns its box, and whether a part that was cut off is large enough to be a second slice.
    """
    is_dark = levels <= _LIGHT_LEVEL
    box = [slice(0, side) for side in levels.shape]
    largest_removed_count = 0
    for axis in (0, 1, 0, 1):
        counts = np.count_nonzero(is_dark[tuple(box)], axis=1 - axis)
        is_filled = counts >= _MAX_GUTTER_FILL * counts.max()
        runs = np.flatnonzero(np.diff(is_filled, prepend=False, append=False)).reshape(-1, 2)
        sums = sorted((int(counts[start:stop].sum()), start, stop) for start, stop in runs.tolist())
        kept_count, start, stop = sums.pop()
        largest_removed_count = max([largest_removed_count, *(count for count, _, _ in sums)])
        box[axis] = slice(box[axis].start + start, box[axis].start + stop)
    return (box[0], box[1]), largest_removed_count >= _SECOND_SLICE_SHARE * kept_count


def _is_panel(levels: np.ndarray, box: _Box) -> bool:
    """Return whether `box` has dark corners, and more of a light page around it than a frame."""
    panel = levels[box]
    if min(panel.shape) < _MIN_SLICE_SIDE:
        return False
    margins = [
        margin
        for span, side in zip(box, levels.shape, strict=True)
        for margin in (span.start, side - span.stop)
    ]
    if min(margins) > 0 and max(margins) < _FRAME_WIDTH * min(levels.shape):
        return False
    page_area = np.count_nonzero(levels > _LIGHT_LEVEL) - np.count_nonzero(panel > _LIGHT_LEVEL)
    has_dark_corners = _compute_corner_levels(panel)[2] <= _LIGHT_LEVEL
    return has_dark_corners and bool(page_area >= _LINE_WIDTH * panel.size)


def _classify_polarity(levels: np.ndarray) -> Background:
    """Return `DARK` unless `levels` shows a large object on a light background."""
    corner_levels = _compute_corner_levels(levels)
    # The neck may fill two corners. Bright fat there is no light background: the others are black.
    page_level = corner_levels[2]
    if page_level <= _LIGHT_LEVEL or corner_levels[1] < 255 - _LIGHT_LEVEL:
        return Background.DARK
    is_foreground = (levels < page_level - _PAGE_TOLERANCE).view(np.uint8)
    line_width = max(3, round(_LINE_WIDTH * min(levels.shape))) | 1
    kernel = np.ones((line_width, line_width), np.uint8)
    solid = cv2.morphologyEx(is_foreground, cv2.MORPH_OPEN, kernel, borderValue=(0,))
    contours, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return Background.LIGHT
    outline = max(map(cv2.convexHull, contours), key=cv2.contourArea)
    head = cv2.fillConvexPoly(np.zeros_like(levels), outline, (1,))
    page = cv2.morphologyEx(1 - is_foreground, cv2.MORPH_OPEN, kernel)
    edge = cv2.dilate(page, np.ones((3, 3), np.uint8)) & is_foreground
    edge = edge & cv2.dilate(head, kernel, iterations=3)
    is_inverted = (
        edge.any()
        and np.median(levels[head > 0]) >= _MIN_INVERTED_TISSUE_SHARE * page_level
        and np.median(levels[edge > 0]) >= _MIN_INVERTED_EDGE_SHARE * page_level
    )
    return Background.INVERTED if is_inverted else Background.LIGHT
