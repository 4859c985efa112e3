"""Fusing the planes of one volume into its evidence for a tumor.

A tumor shows at the same location on neighboring slices, and from other directions. A false alarm
seldom does.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import expit

from tumorscope.core.geometry import Geometry
from tumorscope.core.resampling import resample_volume
from tumorscope.core.series import Series
from tumorscope.inference.decision import MIN_SLICE_SIDE
from tumorscope.inference.model_file import ModelFile
from tumorscope.inference.plane_predictor import (
    PlaneOutput,
    average_class_probabilities,
    average_maps,
    predict_plane,
)
from tumorscope.transforms.background import Background, restore_volume
from tumorscope.transforms.planes import MAX_THIN_SLICE_MM, has_thin_slices, list_planes

_MIN_VOXEL_MM = 0.8
_MAX_OBLIQUITY_DEGREES = 3.0
_MIN_ACCEPTED_FRACTION = 1 / 3
# Slices up to this thick are also cut crosswise, by a model that was trained on such cuts.
_MAX_RESLICED_MM = 8.0
# Their crosswise cuts are coarse, so they count this much toward the outline.
_COARSE_PLANES_WEIGHT = 0.25
# The planes must agree on this much tissue, which is a lesion of about 8 mm.
_AGREEMENT_ML = 0.3
# Before calibration: a tumor needs more than two planes of three, and all three are nearly certain.
_AGREEMENT_MIDPOINT = 0.8
_AGREEMENT_SLOPE = 20.0
# Before calibration: the best of a volume's many windows counts for less than a lone slice.
_WINDOW_SHIFT = -2.0


@dataclass(frozen=True)
class VolumeEvidence:
    """What the slices of one series agree on.

    Attributes:
        geometry: The grid of `maps`.
        maps: Lesion probabilities with a leading axis of compartments, a heat map, or `None`.
        tumor_logit: The evidence for a tumor, before the calibration for volumes.
        class_log_probabilities: The mean over the slices, weighted by the lesion that each shows.
        is_unusual: Whether most slices are unlike the training images.
        depth_mm: The extent of the accepted slices.
        suspicion: Slices that look like a tumor whether or not the rest agrees, in words.
    """

    geometry: Geometry
    maps: np.ndarray | None
    tumor_logit: float
    class_log_probabilities: np.ndarray
    is_unusual: bool
    depth_mm: float
    suspicion: str | None


def predict_volume(model: ModelFile, scan: Series) -> tuple[VolumeEvidence | None, Background]:
    """Run `model` over the volume `scan`.

    Returns:
        The evidence, or `None` if the volume is rejected; and what its background was found to be.
    """
    voxels, background = restore_volume(scan.slices)
    if background.problem or min(voxels.shape[1:]) < MIN_SLICE_SIDE:
        return None, background
    assert scan.geometry is not None
    voxels, geometry = _resample_to_anatomical_axes(voxels, scan.geometry)
    metadata = model.metadata
    max_slice_mm = _MAX_RESLICED_MM if metadata.trained_on_planes else MAX_THIN_SLICE_MM
    viewing_plane, *crosswise_planes = list_planes(geometry, max_slice_mm)
    viewed = predict_plane(model, voxels, viewing_plane)
    if viewed.accepted_count <= _MIN_ACCEPTED_FRACTION * len(viewed.slices):
        return None, background
    planes = [viewed]
    if metadata.map == "lesion":
        planes += [predict_plane(model, voxels, plane) for plane in crosswise_planes]
    maps, tumor_logit = _fuse_planes(planes, geometry)
    is_thin = has_thin_slices(geometry)
    evidence = VolumeEvidence(
        geometry,
        maps,
        tumor_logit,
        np.log(average_class_probabilities(planes if is_thin else [viewed]) + 1e-12),
        is_unusual=bool(np.median(viewed.ood_scores) > metadata.ood_warning_threshold),
        depth_mm=viewed.accepted_count * viewed.step_mm,
        suspicion=_describe_suspicion(planes, is_thin=is_thin),
    )
    return evidence, background


def _fuse_planes(planes: list[PlaneOutput], geometry: Geometry) -> tuple[np.ndarray | None, float]:
    """Return the maps and the tumor logit of `planes`, the first of which is the viewing plane."""
    viewed, *crosswise = planes
    tumor_logit = float(np.median([plane.window_logit for plane in planes])) + _WINDOW_SHIFT
    if viewed.metadata.map == "none":
        return None, tumor_logit
    maps = average_maps([viewed], geometry.view_shape)
    if crosswise:
        crosswise_maps = average_maps(crosswise, geometry.view_shape)
        if viewed.metadata.trained_on_planes:
            agreement = _measure_agreement(maps, crosswise_maps, geometry)
            tumor_logit = _AGREEMENT_SLOPE * (agreement - _AGREEMENT_MIDPOINT)
        crosswise_weight = 2 / 3 if has_thin_slices(geometry) else _COARSE_PLANES_WEIGHT
        maps *= 1 - crosswise_weight
        maps += np.multiply(crosswise_maps, crosswise_weight, out=crosswise_maps)
    return maps, tumor_logit


def _describe_suspicion(planes: list[PlaneOutput], *, is_thin: bool) -> str | None:
    logits = planes[0].tumor_logits
    strongest_index = max(logits, key=logits.__getitem__)
    if not is_thin and logits[strongest_index] > 0:
        return f"slice {strongest_index} looks suspicious"
    window_probability = expit(max(plane.window_logit for plane in planes))
    if window_probability >= planes[0].metadata.calibration.slices.tumor_above:
        return "several slices look suspicious"
    return None


def _measure_agreement(maps: np.ndarray, crosswise_maps: np.ndarray, geometry: Geometry) -> float:
    """Return the three planes' mean probability, over the tissue where that is highest."""
    voxel_count = max(1, round(1000 * _AGREEMENT_ML / geometry.spacing.prod()))
    agreements = []
    for viewed, crosswise in zip(maps, crosswise_maps, strict=True):
        is_candidate = (viewed > 0.1) | (crosswise > 0.1)
        means = (viewed[is_candidate] + 2 * crosswise[is_candidate]) / 3
        agreements.append(float(np.sort(means)[-voxel_count:].sum()) / voxel_count)
    return max(agreements)


def _resample_to_anatomical_axes(
    voxels: np.ndarray, geometry: Geometry
) -> tuple[np.ndarray, Geometry]:
    """Straighten an oblique thin-sliced volume, and coarsen one that is finer than needed."""
    affine = geometry.view_affine
    cosines = np.abs(affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)).max(0)
    is_oblique = cosines.min() < np.cos(np.radians(_MAX_OBLIQUITY_DEGREES))
    if not has_thin_slices(geometry) or not (is_oblique or geometry.spacing.min() < _MIN_VOXEL_MM):
        return voxels, geometry
    corners = geometry.to_world(np.array(list(product(*((0, n - 1) for n in voxels.shape)))))
    voxel_mm = max(1.0, float(geometry.spacing.min()))
    target_affine = np.diag([voxel_mm, voxel_mm, voxel_mm, 1])
    target_affine[:3, 3] = corners.min(0)
    shape = tuple(np.ceil(np.ptp(corners, axis=0) / voxel_mm + 1).astype(int).tolist())
    target = Geometry.from_affine(target_affine, shape, oriented=geometry.oriented)
    background = float(np.percentile(voxels[::4, ::4, ::4], 2))
    return resample_volume(voxels, geometry, target, fill=background), target
