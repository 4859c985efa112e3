"""Generated images that are not scans, to fit the out-of-distribution detector against."""

from collections.abc import Callable

import cv2
import numpy as np

from tumorscope.training.edits.tissue import generate_smooth_noise
from tumorscope.transforms.preprocessing import Preprocessing, preprocess_slice

_CANVAS_SIZE = 192


def generate_outlier(
    settings: Preprocessing, draw_scan: Callable[[], np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Return a collage of scans, clouds, shapes or lines, at times cut out like a head."""
    is_drawing = rng.random() < 0.6
    canvas: np.ndarray
    if is_drawing:
        canvas = (_draw_clouds, _draw_shapes, _draw_shapes, _draw_lines)[rng.integers(4)](rng)
        canvas = cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.3, 1.5))
        canvas = canvas + rng.uniform(0, 0.04) * rng.standard_normal(canvas.shape, np.float32)
    else:
        canvas = _draw_collage(draw_scan, rng)
    if is_drawing and rng.random() < 0.3:
        axes = rng.integers(_CANVAS_SIZE // 3, _CANVAS_SIZE // 2, 2).tolist()
        center = (_CANVAS_SIZE // 2,) * 2
        canvas = canvas * cv2.ellipse(np.zeros_like(canvas), center, axes, 0, 0, 360, 1, -1)
    elif rng.random() < 0.6:
        canvas = canvas[: rng.integers(_CANVAS_SIZE // 2, _CANVAS_SIZE)]
    return preprocess_slice(canvas.T if rng.random() < 0.3 else canvas, settings).image


def _draw_collage(draw_scan: Callable[[], np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Return a frame full of tissue, with no head in it. Photos can have a scan's textures too."""
    pieces, claims = [], []
    for _ in range(rng.integers(2, 6)):
        scan = draw_scan()
        edge = len(scan) // 4
        middle = scan[edge:-edge, edge:-edge]
        scale = rng.uniform(0.7, 2.5) * _CANVAS_SIZE / len(scan)
        motion = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), scale)
        motion[:, 2] = rng.uniform(0, _CANVAS_SIZE, 2)
        piece = cv2.warpAffine(
            middle, motion, (_CANVAS_SIZE, _CANVAS_SIZE), borderMode=cv2.BORDER_REFLECT
        )
        pieces.append((piece if rng.random() < 0.8 else 255 - piece) / np.float32(255))
        claims.append(generate_smooth_noise(_CANVAS_SIZE, int(rng.integers(2, 6)), rng))
    return np.choose(np.argmax(claims, 0), pieces)


def _draw_clouds(rng: np.random.Generator) -> np.ndarray:
    slope = rng.uniform(-0.5, 1.5)
    layers = [
        generate_smooth_noise(_CANVAS_SIZE, n, rng) * n**-slope
        for n in (3, 6, 12, 24, 48, 96, _CANVAS_SIZE)
    ]
    total = np.sum(layers, 0, dtype=np.float32)
    return (total - total.min()) / np.ptp(total)


def _draw_shapes(rng: np.random.Generator) -> np.ndarray:
    canvas = _draw_clouds(rng) * np.float32(rng.random())
    for _ in range(int(np.exp(rng.uniform(0.5, 5)))):
        center, radius = rng.uniform(0, _CANVAS_SIZE, 2), np.exp(rng.uniform(1, 4.3))
        if rng.random() < 0.5:
            axes = (radius * rng.uniform(0.3, 1, 2)).astype(int).tolist()
            turn = rng.uniform(0, 180)
            cv2.ellipse(canvas, center.astype(int).tolist(), axes, turn, 0, 360, rng.random(), -1)
        else:
            corners = center + radius * rng.uniform(-1, 1, (4, 2))
            cv2.fillPoly(canvas, [corners.astype(np.int32)], rng.random())
    return canvas * (1 + np.float32(rng.random()) * (_draw_clouds(rng) - 0.5))


def _draw_lines(rng: np.random.Generator) -> np.ndarray:
    paper = float(rng.random() < 0.6)
    canvas = np.full((_CANVAS_SIZE, _CANVAS_SIZE), paper, np.float32)
    reach = np.exp(rng.uniform(1.5, 5))
    for _ in range(int(np.exp(rng.uniform(1.5, 6)))):
        stroke = rng.uniform(0, _CANVAS_SIZE, 2) + reach * rng.uniform(-1, 1, (3, 2))
        cv2.polylines(canvas, [stroke.astype(np.int32)], False, 1 - paper, int(rng.integers(1, 3)))
    return canvas
