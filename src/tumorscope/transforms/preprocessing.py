"""The one function that turns a slice into network input, for training and prediction alike."""

from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np

from tumorscope.transforms.background import Background, locate_slice

_HEAD_GRID_SIZE = 96
_WHITE_PERCENTILE = 99.7
_OPENING_KERNEL = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Preprocessing:
    """How a slice becomes a square 8-bit image. It travels in the model file."""

    size: int = 160
    crop_to_head: bool = True
    denoise: Literal["none", "gaussian", "nlm"] = "none"
    align: bool = False


@dataclass(frozen=True)
class PreprocessedSlice:
    """A network-ready image, and the 2x3 map from its pixel centers to the slice's."""

    image: np.ndarray
    to_slice: np.ndarray
    background: Background = Background.DARK

    def resample_mask(self, mask: np.ndarray) -> np.ndarray:
        """Resample the slice's `mask` onto the image, as coverage from 0 to 255."""
        coverage = (mask > 0).astype(np.uint8) * 255
        window = max(1, round(float(np.hypot(*self.to_slice[0, :2])))) | 1
        return cv2.warpAffine(
            cv2.blur(coverage, (window, window)),
            self.to_slice,
            self.image.shape,
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        )

    def resample_map(self, grid: np.ndarray, shape: tuple[int, ...], fill: float = 0) -> np.ndarray:
        """Resample a map of the image onto the slice.

        Args:
            grid: The square map, at any resolution.
            shape: The slice's rows and columns.
            fill: The value for pixels that the image does not cover.
        """
        step = len(self.image) / len(grid)
        to_image = np.array([[step, 0, step / 2 - 0.5], [0, step, step / 2 - 0.5], [0, 0, 1]])
        return cv2.warpAffine(
            grid, self.to_slice @ to_image, (shape[1], shape[0]), borderValue=fill
        )


class HeadCrop:
    """A slice with its margins and head found once, to be prepared at several sizes."""

    def __init__(self, pixels: np.ndarray, aspect: float = 1.0) -> None:
        """Locate the head in the 2-D `pixels`, whose height over their width is `aspect`."""
        located = locate_slice(pixels)
        self.aspect = aspect
        self.left, self.top = located.left, located.top
        self.background = located.background
        self.content = located.pixels.astype(np.float32, copy=False)
        self.head = _find_head_box(self.content)


def preprocess_slice(pixels: np.ndarray | HeadCrop, settings: Preprocessing) -> PreprocessedSlice:
    """Crop to the head, pad square, resize, and scale to the 99.7th percentile.

    Margins, bit depth and any linear change of intensity leave the result as it is.

    Args:
        pixels: A 2-D slice. For pixels that are not square, pass a `HeadCrop` with their aspect.
        settings: The size, and the optional steps.
    """
    head_crop = pixels if isinstance(pixels, HeadCrop) else HeadCrop(pixels)
    size, left, top, content = settings.size, head_crop.left, head_crop.top, head_crop.content
    if settings.crop_to_head:
        x0, y0, x1, y1 = head_crop.head
        left, top, content = left + x0, top + y0, content[y0:y1, x0:x1]
        height, width = len(content) * head_crop.aspect, content.shape[1]
        scale = size / max(height, width)
        shape = max(1, round(width * scale)), max(1, round(height * scale))
    else:
        shape = size, size
    small = _scale_to_uint8(resize_image(content, shape))
    pad_x, pad_y = (size - shape[0]) // 2, (size - shape[1]) // 2
    image = np.zeros((size, size), np.uint8)
    image[pad_y : pad_y + shape[1], pad_x : pad_x + shape[0]] = small
    step_x, step_y = content.shape[1] / shape[0], content.shape[0] / shape[1]
    to_slice = np.array(
        [
            [step_x, 0, left + (0.5 - pad_x) * step_x - 0.5],
            [0, step_y, top + (0.5 - pad_y) * step_y - 0.5],
        ]
    )
    preprocessed = PreprocessedSlice(
        _denoise_image(image, settings.denoise), to_slice, head_crop.background
    )
    return _align_head(preprocessed) if settings.align else preprocessed


def resize_image(pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resize `pixels` to `shape`, which is (width, height), in float32 and without aliasing."""
    pixels = pixels.astype(np.float32, copy=False)
    ratio = min(pixels.shape[1] / shape[0], pixels.shape[0] / shape[1])
    if ratio < 1:
        return cv2.resize(pixels, shape, interpolation=cv2.INTER_CUBIC)
    # OpenCV averages areas several times faster at exactly one half than at any other ratio.
    halvings = int(np.log2(ratio * 1.25))
    pixels = cv2.resize(pixels, (shape[0] << halvings, shape[1] << halvings))
    for _ in range(halvings):
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return pixels


def compute_head_mask(image: np.ndarray, threshold: float) -> np.ndarray:
    """Return the large regions of a small `image` above `threshold`, without text and frames."""
    bright = (image > threshold).view(np.uint8)
    # The scalp can be as thin as a frame, so it is joined to the brain before the opening.
    gap = 2 * max(1, round(0.025 * len(image))) + 1
    padded = cv2.copyMakeBorder(bright, gap, gap, gap, gap, cv2.BORDER_CONSTANT)
    joined = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((gap, gap), np.uint8))
    solid = cv2.morphologyEx(joined, cv2.MORPH_OPEN, _OPENING_KERNEL)[gap:-gap, gap:-gap]
    count, labels = cv2.connectedComponents(solid, ltype=cv2.CV_16U)
    if count <= 2:
        return solid if count == 2 else np.ones_like(bright)
    labels = np.asarray(labels, np.uint16)
    areas = np.bincount(labels.ravel())
    areas[0] = 0
    return (areas >= 0.15 * areas.max()).view(np.uint8).take(labels)


def compute_head_outline(image: np.ndarray, threshold: float) -> np.ndarray:
    """Return the convex hull of `compute_head_mask(image, threshold)`."""
    mask = compute_head_mask(image, threshold)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.convexHull(np.concatenate(contours))


def _find_head_box(pixels: np.ndarray) -> tuple[int, int, int, int]:
    height, width = pixels.shape
    small = _scale_to_uint8(resize_image(pixels, (_HEAD_GRID_SIZE, _HEAD_GRID_SIZE)))
    x, y, box_width, box_height = cv2.boundingRect(compute_head_mask(small, 30))
    return (
        max(0, (x - 1) * width // _HEAD_GRID_SIZE),
        max(0, (y - 1) * height // _HEAD_GRID_SIZE),
        min(width, -(-(x + box_width + 1) * width // _HEAD_GRID_SIZE)),
        min(height, -(-(y + box_height + 1) * height // _HEAD_GRID_SIZE)),
    )


def find_nth_smallest(values: np.ndarray, rank: int) -> float:
    """Return `np.sort(values)[rank]`, for a `rank` in the lowest tenth of the 1-D `values`.

    A sample bounds the answer, which measures faster than `np.partition`.
    """
    bound = np.sort(values[::9])[rank]
    below = values[values < bound]
    return float(np.sort(below)[rank] if rank < len(below) else bound)


def _scale_to_uint8(pixels: np.ndarray) -> np.ndarray:
    values, last = pixels.ravel(), pixels.size - 1
    black = find_nth_smallest(values, pixels.size // 50)
    white = -find_nth_smallest(-values, last - int(last * _WHITE_PERCENTILE / 100))
    if white - black <= 1e-5 * abs(white):
        return np.zeros(pixels.shape, np.uint8)
    return cv2.convertScaleAbs(np.maximum(pixels - black, 0), alpha=255 / (white - black))


def _denoise_image(image: np.ndarray, method: str) -> np.ndarray:
    if method == "gaussian":
        return cv2.GaussianBlur(image, (0, 0), 1.0)
    if method == "nlm":
        return cv2.fastNlMeansDenoising(image, None, 8, 5, 11)
    return image


def _align_head(preprocessed: PreprocessedSlice) -> PreprocessedSlice:
    """Register rigidly to the reference pose: head centered, its nearest principal axis upright."""
    moments = cv2.moments(compute_head_mask(preprocessed.image, 30), binaryImage=True)
    center = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    angle = np.degrees(np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2)
    motion = np.asarray(cv2.getRotationMatrix2D(tuple(center), (angle + 45) % 90 - 45, 1), float)
    motion[:, 2] += (len(preprocessed.image) - 1) / 2 - center
    back = np.vstack([cv2.invertAffineTransform(motion), [0, 0, 1]])
    moved = cv2.warpAffine(preprocessed.image, motion, preprocessed.image.shape)
    return replace(preprocessed, image=moved, to_slice=preprocessed.to_slice @ back)


def find_head_slices(slices: np.ndarray) -> np.ndarray:
    """Return the indices of the `slices` that hold more than air or a sliver of scalp."""
    sample = slices[:, ::3, ::3].astype(np.float32)
    black, white = np.percentile(sample[:: max(1, len(sample) // 32)], [2, 99.5])
    areas = (sample > black + 0.12 * (white - black)).sum((1, 2))
    return np.flatnonzero(areas > 0.15 * areas.max())
