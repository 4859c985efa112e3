"""The 8-bit images and outlines that /api/view streams."""

import base64
from typing import Any

import cv2
import numpy as np

from tumorscope.inference.finding import PredictionResult
from tumorscope.transforms.overlays import compute_display_range

_MAX_SIDE_PIXELS = 768
# Room above the default window, so that narrowing it still shows detail in the brightest tissue.
_HEADROOM = 1.3
# The directions at the top, right, bottom and left of each plane.
_EDGES = {"axial": "ALPR", "coronal": "SLIR", "sagittal": "SPIA"}


def build_preview(result: PredictionResult) -> dict[str, Any] | None:
    """Return every slice of `result` as a base64 image, or `None` if it has no pixels."""
    scan = result.scan
    if scan is None:
        return None
    _, height, width = scan.slices.shape
    low, high = compute_display_range(scan.slices)
    scale = min(1.0, _MAX_SIDE_PIXELS / max(height, width))
    shape = max(1, round(width * scale)), max(1, round(height * scale))

    def encode_image(pixels: np.ndarray, is_lossy: bool) -> str:
        small = cv2.resize(pixels, shape, interpolation=cv2.INTER_AREA)
        content = cv2.imencode(".jpg" if is_lossy else ".png", small)[1]
        return base64.b64encode(content.data).decode()

    def convert_to_gray(pixels: np.ndarray) -> np.ndarray:
        shifted = np.maximum(pixels.astype(np.float32) - low, 0)
        return cv2.convertScaleAbs(shifted, alpha=255 / (_HEADROOM * (high - low)))

    geometry = scan.geometry
    return {
        "width": width,
        "height": height,
        "aspect": scan.aspect,
        "mm_per_pixel": geometry and float(geometry.spacing[2]),
        "edges": _EDGES[geometry.plane] if geometry and geometry.oriented else None,
        "window": round(255 / _HEADROOM),
        "first": result.finding.key_slice,
        "images": [
            encode_image(convert_to_gray(pixels), scan.encoding.startswith("JPEG"))
            for pixels in scan.slices
        ],
        "outlines": None
        if result.mask is None
        else [_trace_outlines(mask) for mask in result.mask],
        "heat": None if result.heat is None else [encode_image(heat, True) for heat in result.heat],
    }


def _trace_outlines(mask: np.ndarray) -> list[list[list[int]]]:
    contours, _ = cv2.findContours(
        (mask > 0).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
    )
    return [contour[:, 0].tolist() for contour in contours]
