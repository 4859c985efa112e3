"""Slices as images for display, with outlines, a heat map and orientation markers."""

from dataclasses import dataclass

import cv2
import numpy as np

from tumorscope.core.geometry import Geometry

_LESION_BGR = (60, 190, 255)
_WHOLE_TUMOR_BGR = (233, 180, 86)
_MARKER_BGR = (255, 255, 255)
_RANGE_SAMPLE_SIZE = 25_000
# The patient's direction at the left and at the right edge, in the viewing order of each plane.
_EDGE_MARKERS = {"axial": "RL", "coronal": "RL", "sagittal": "AP"}


@dataclass(frozen=True)
class SliceLayers:
    """One slice in the viewing order, and what is drawn over it.

    Attributes:
        pixels: The intensities.
        mask: Non-zero inside lesions, which are outlined in orange.
        heat: A heat map from 0 to 255.
        whole: Non-zero inside the whole tumor, which is outlined in blue.
        aspect: A pixel's height over its width.
        markers: The letters for the left and the right edge, or an empty string.
    """

    pixels: np.ndarray
    mask: np.ndarray | None = None
    heat: np.ndarray | None = None
    whole: np.ndarray | None = None
    aspect: float = 1.0
    markers: str = ""


def get_edge_markers(geometry: Geometry | None) -> str:
    """Return the directions at the left and right edges, such as 'RL', if `geometry` has them."""
    return _EDGE_MARKERS[geometry.plane] if geometry is not None and geometry.oriented else ""


def compute_display_range(pixels: np.ndarray) -> tuple[float, float]:
    """Return the intensities of `pixels` that are displayed as black and as white."""
    sample = pixels.ravel()[:: max(1, pixels.size // _RANGE_SAMPLE_SIZE) | 1]
    low, high = np.percentile(sample, [0.5, 99.8]).tolist()
    return low, high if high > low else low + 1


def draw_overlay(
    pixels: np.ndarray,
    mask: np.ndarray | None = None,
    heat: np.ndarray | None = None,
    whole: np.ndarray | None = None,
) -> np.ndarray:
    """Return a BGR image of the size of `pixels`. `SliceLayers` describes the arguments."""
    low, high = compute_display_range(pixels)
    gray = np.clip((pixels.astype(np.float32) - low) * (255 / (high - low)), 0, 255)
    image = cv2.cvtColor(np.ascontiguousarray(gray, np.uint8), cv2.COLOR_GRAY2BGR)
    if heat is not None:
        colors = cv2.applyColorMap(np.ascontiguousarray(heat), cv2.COLORMAP_INFERNO)
        image = cv2.addWeighted(image, 0.6, colors, 0.4, 0)
    for region, color in ((whole, _WHOLE_TUMOR_BGR), (mask, _LESION_BGR)):
        if region is not None:
            binary = np.ascontiguousarray(region > 0).view(np.uint8)
            contours, _ = cv2.findContours(binary, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
            cv2.drawContours(image, contours, -1, color, max(1, round(len(gray) / 256)))
    return image


def render_layers(layers: SliceLayers, longest_side: int) -> np.ndarray:
    """Return `layers` as a BGR image in true proportions, `longest_side` pixels wide or high."""
    height = len(layers.pixels) * layers.aspect
    width = layers.pixels.shape[1]
    scale = longest_side / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    overlay = draw_overlay(layers.pixels, layers.mask, layers.heat, layers.whole)
    image = cv2.resize(
        overlay, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    )
    font_scale = longest_side / 560
    for edge, letter in enumerate(layers.markers):
        (text_width, text_height), _ = cv2.getTextSize(
            letter, cv2.FONT_HERSHEY_DUPLEX, font_scale, 1
        )
        margin = text_width // 3
        x = size[0] - text_width - margin if edge else margin
        y = (size[1] + text_height) // 2
        corners = (x - margin, y - text_height - margin), (x + text_width + margin, y + margin)
        cv2.rectangle(image, *corners, (0, 0, 0), cv2.FILLED)
        cv2.putText(
            image, letter, (x, y), cv2.FONT_HERSHEY_DUPLEX, font_scale, _MARKER_BGR, 1, cv2.LINE_AA
        )
    return image


def encode_layers(layers: SliceLayers, longest_side: int = 320) -> bytes:
    """Return `render_layers(layers, longest_side)` as a JPEG."""
    image = render_layers(layers, longest_side)
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


def encode_preview(
    pixels: np.ndarray,
    mask: np.ndarray | None,
    aspect: float,
    heat: np.ndarray | None = None,
    side: int = 224,
) -> bytes:
    """Return a JPEG whose longest side is `side`. `SliceLayers` describes the other arguments."""
    return encode_layers(SliceLayers(pixels, mask, heat, aspect=aspect), side)
