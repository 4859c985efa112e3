"""Label maps and prediction results of known size, made without a model."""

import numpy as np

from tumorscope.core.geometry import Geometry
from tumorscope.core.label_map import LabelMap
from tumorscope.core.series import Series
from tumorscope.inference.finding import Finding, PredictionResult
from tumorscope.measurement.head_frame import HeadFrame
from tumorscope.measurement.label_maps import measure_label_map


def build_geometry(shape, spacing=(2.0, 2.0, 2.0)):
    """Return an axial grid around the origin, whose stored order is the viewing order."""
    affine = np.eye(4)
    affine[:3, :3] = np.fliplr(np.diag([-spacing[2], -spacing[1], spacing[0]]))
    affine[:3, 3] = -affine[:3, :3] @ (np.array(shape) - 1) / 2
    return Geometry(affine, shape, (0, 1, 2), (), "axial")


def draw_ellipsoid(geometry, center, radii):
    """Return the voxels of `geometry` inside the ellipsoid with RAS `center` and `radii` in mm."""
    indices = np.indices(geometry.view_shape).reshape(3, -1).T
    distances = (((geometry.to_world(indices) - center) / radii) ** 2).sum(1)
    return (distances <= 1).reshape(geometry.view_shape)


def draw_head(geometry):
    """Return an asymmetric head around the origin, which registration can align."""
    pixels = np.zeros(geometry.view_shape, np.int16)
    for center, radii, intensity in (
        ((0, 0, 0), (52, 62, 40), 200),
        ((0, 0, 0), (46, 56, 35), 100),
        ((8, 14, 5), (5, 20, 9), 30),
        ((-10, -6, 2), (6, 14, 7), 40),
        ((0, -38, -16), (24, 12, 10), 150),
    ):
        pixels[draw_ellipsoid(geometry, center, radii)] = intensity
    x, y, z = geometry.to_world(np.indices(pixels.shape).reshape(3, -1).T).T
    texture = 1 + 0.4 * np.sin(x / 11) * np.cos(y / 13) + 0.2 * np.sin((y + z) / 9)
    return Series((pixels * texture.reshape(pixels.shape)).astype(np.int16), geometry)


def build_result(scan, values, path="scan", **fields):
    """Return a confident result on `scan` whose compartments are `values`."""
    label_map = LabelMap(values, scan.geometry)
    measured = measure_label_map(label_map, head=HeadFrame.from_series(scan))
    probability = 0.98 if values.any() else 0.02
    defaults = {
        "status": "ok",
        "message": "a message",
        "label": "glioma" if values.any() else "notumor",
        "probabilities": {"glioma": probability, "notumor": 1 - probability},
        "tumor_probability": probability,
        "detection": "tumor" if values.any() else "no_tumor",
        "lesions": measured.lesions,
        "slices": len(values) if scan.kind == "volume" else None,
        "core_volume_ml": measured.core_volume_ml,
        "whole_volume_ml": measured.whole_volume_ml,
    }
    finding = Finding(path, scan.kind, **(defaults | fields))
    return PredictionResult(finding, scan, measured.lesion_ids, compartments=label_map)


def build_two_lesion_result(**fields):
    """Return a result with a core and its edema on the right, and a smaller core on the left."""
    geometry = build_geometry((44, 70, 60))
    values = 2 * draw_ellipsoid(geometry, (24, 0, 10), 17).astype(np.uint8)
    values[draw_ellipsoid(geometry, (24, 0, 10), 11)] = 1
    values[draw_ellipsoid(geometry, (-25, 10, -13), 6)] = 1
    return build_result(draw_head(geometry), values, **fields)
