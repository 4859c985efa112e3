"""Rigid registration by mutual information, which works across MR sequences."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import cv2
import numpy as np

from tumorscope.core.resampling import resample_volume
from tumorscope.core.series import Series
from tumorscope.core.study import Study

if TYPE_CHECKING:
    import SimpleITK as sitk

_VOXEL_MM = 3.0
_MAX_SIDE = 128
_MIN_SIDE = 8
_SAMPLE_COUNT = 12_000
_HISTOGRAM_BINS = 24
_FOREGROUND_THRESHOLD = 0.1
_HEAD_RADIUS_MM = 60.0
# Series count as aligned if no displacement of this length improves their similarity.
_PROBE_MM = 3.0
# A smaller correction is within the method's error, and would only cost a resampling.
_MIN_CORRECTION_MM = 1.0
_MAX_CENTER_DISTANCE_MM = 10.0


@dataclass(frozen=True)
class _Thumbnail:
    """A downsampled volume with intensities from 0 to 1.

    Attributes:
        values: Slices, rows and columns.
        affine: The 4x4 map from an index of `values` to RAS.
        center: The RAS centroid of the head.
        points: Homogeneous RAS points in and around the head, as a 4xN array.
    """

    values: np.ndarray
    affine: np.ndarray
    center: np.ndarray
    points: np.ndarray

    def sample_bins(self, points: np.ndarray) -> np.ndarray:
        """Return the histogram bin of the intensity at each of `points`, or -1 outside."""
        from scipy import ndimage

        indices = (np.linalg.inv(self.affine) @ points)[:3]
        values = ndimage.map_coordinates(self.values, indices, order=1, cval=-1.0)
        return np.where(values < 0, -1, np.rint(values * (_HISTOGRAM_BINS - 1))).astype(int)


def register_rigid(fixed: Series, moving: Series) -> np.ndarray:
    """Return the 4x4 matrix that maps RAS points of `moving` to the same anatomy in `fixed`.

    `moving.geometry.transform(matrix)` is then the geometry of `moving` in the frame of reference
    of `fixed`. The result is deterministic, and is the identity if no transform fits better.

    Args:
        fixed: A volume with a geometry.
        moving: A volume of the same head with a geometry, in any sequence and on any grid.
    """
    return _register_thumbnails(_create_thumbnail(fixed), _create_thumbnail(moving))


def align_study(study: Study) -> Study:
    """Return `study` with every series in the frame of reference of its primary series.

    A geometry changes only if the head has moved, and no voxel is resampled. A series that has
    no orientation takes that of the primary series if their grids match, and is skipped otherwise.
    """
    if len(study.series) == 1:
        return study
    primary = study.primary
    fixed = _create_thumbnail(primary)
    aligned, skipped = {}, list(study.skipped_series)
    for sequence, original in study.series.items():
        series = original if original is primary else _inherit_orientation(original, primary)
        if series is None:
            skipped.append(f"{original.series or sequence.value} (no orientation to align it by)")
        else:
            aligned[sequence] = series if series is primary else _align_series(fixed, series)
    return replace(study, series=aligned, skipped_series=tuple(skipped))


def _inherit_orientation(series: Series, primary: Series) -> Series | None:
    geometry, reference = series.geometry, primary.geometry
    assert geometry is not None and reference is not None
    if geometry.oriented and reference.oriented:
        return series
    if geometry.shape != reference.shape:
        return None
    slices = np.ascontiguousarray(reference.to_view(geometry.to_stored(series.slices)))
    return replace(series, slices=slices, geometry=reference)


def _align_series(fixed: _Thumbnail, series: Series) -> Series:
    assert series.geometry is not None
    moving = _create_thumbnail(series)
    if _is_aligned(fixed, moving):
        return series
    matrix = _register_thumbnails(fixed, moving)
    displacements = np.linalg.norm(matrix @ fixed.points - fixed.points, axis=0)
    if displacements.mean() < _MIN_CORRECTION_MM:
        return series
    return replace(series, geometry=series.geometry.transform(matrix))


def _create_thumbnail(series: Series) -> _Thumbnail:
    geometry, slices = series.geometry, series.slices
    if geometry is None:
        raise ValueError("a series without a geometry cannot be registered")
    if geometry.origins is not None:
        even_geometry = replace(geometry, origins=None)
        slices, geometry = resample_volume(slices, geometry, even_geometry), even_geometry
    extent_mm = np.linalg.norm(geometry.view_affine[:3, :3], axis=0) * slices.shape
    shape = np.clip(np.rint(extent_mm / _VOXEL_MM), _MIN_SIDE, _MAX_SIDE).astype(int)
    values = np.stack([_resize_image(image, shape[1], shape[2]) for image in slices])
    values = _resize_image(values.reshape(len(values), -1), shape[0], shape[1] * shape[2])
    low, high = np.percentile(values, [1, 99.8])
    values = np.clip((values - low) / max(high - low, 1e-12), 0, 1).astype(np.float32)
    values = values.reshape(shape)

    scales = np.array(slices.shape) / shape
    to_view = np.diag([*scales, 1.0])
    to_view[:3, 3] = (scales - 1) / 2
    affine = geometry.view_affine @ to_view
    is_foreground = values > _FOREGROUND_THRESHOLD
    indices = np.argwhere(is_foreground if is_foreground.any() else ~is_foreground)
    center = (affine @ [*indices.mean(0), 1])[:3]
    # Jitter reaches past the outline, and keeps interpolation from favoring coinciding grids.
    generator = np.random.default_rng(0)
    samples = generator.choice(indices, _SAMPLE_COUNT) + generator.normal(0, 2, (_SAMPLE_COUNT, 3))
    return _Thumbnail(values, affine, center, affine @ np.vstack([samples.T, [1] * len(samples)]))


def _resize_image(image: np.ndarray, row_count: int, column_count: int) -> np.ndarray:
    interpolation = cv2.INTER_AREA if row_count <= len(image) else cv2.INTER_LINEAR
    size = (int(column_count), int(row_count))
    return cv2.resize(image.astype(np.float32, copy=False), size, interpolation=interpolation)


def _compute_similarities(
    fixed: _Thumbnail, moving: _Thumbnail, transforms: list[np.ndarray]
) -> np.ndarray:
    """Return the normalized mutual information, from 1 to 2, under each fixed-to-moving matrix."""
    fixed_bins = fixed.sample_bins(fixed.points)
    similarities = np.ones(len(transforms))
    for index, transform in enumerate(transforms):
        moving_bins = moving.sample_bins(transform @ fixed.points)
        is_shared = (fixed_bins >= 0) & (moving_bins >= 0)
        if is_shared.mean() < 0.1:
            continue
        codes = fixed_bins[is_shared] * _HISTOGRAM_BINS + moving_bins[is_shared]
        joint = np.bincount(codes, minlength=_HISTOGRAM_BINS**2).reshape(_HISTOGRAM_BINS, -1)
        marginal_entropy = _compute_entropy(joint.sum(0)) + _compute_entropy(joint.sum(1))
        similarities[index] = marginal_entropy / max(_compute_entropy(joint), 1e-9)
    return similarities


def _compute_entropy(counts: np.ndarray) -> float:
    probabilities = counts[counts > 0] / counts.sum()
    return float(-probabilities @ np.log(probabilities))


def _is_aligned(fixed: _Thumbnail, moving: _Thumbnail) -> bool:
    """Return whether the identity is a local optimum. This takes no optimization."""
    if np.linalg.norm(fixed.center - moving.center) > _MAX_CENTER_DISTANCE_MM:
        return False
    transforms = [np.eye(4)]
    for step in np.vstack([np.eye(3), -np.eye(3)]) * _PROBE_MM:
        translation, rotation = np.eye(4), np.eye(4)
        translation[:3, 3] = step
        rotation[:3, :3] = cv2.Rodrigues(step / _HEAD_RADIUS_MM)[0]
        rotation[:3, 3] = fixed.center - rotation[:3, :3] @ fixed.center
        transforms += [translation, rotation]
    return bool(_compute_similarities(fixed, moving, transforms).argmax() == 0)


def _register_thumbnails(fixed: _Thumbnail, moving: _Thumbnail) -> np.ndarray:
    offsets = [np.zeros(3)]
    if np.linalg.norm(moving.center - fixed.center) > _MAX_CENTER_DISTANCE_MM:
        offsets.append(moving.center - fixed.center)
    transforms = [np.eye(4), *(_optimize_transform(fixed, moving, offset) for offset in offsets)]
    return np.linalg.inv(transforms[_compute_similarities(fixed, moving, transforms).argmax()])


def _optimize_transform(fixed: _Thumbnail, moving: _Thumbnail, offset: np.ndarray) -> np.ndarray:
    """Return the fixed-to-moving matrix of the optimum nearest to the translation `offset`."""
    import SimpleITK as sitk

    transform = sitk.Euler3DTransform(fixed.center.tolist(), 0, 0, 0, offset.tolist())
    images = _convert_to_image(fixed), _convert_to_image(moving)
    for shrink_factor in (4, 2, 1):
        method = sitk.ImageRegistrationMethod()
        # The order of a parallel sum varies, and with it the result.
        method.SetNumberOfThreads(1)
        method.SetNumberOfWorkUnits(1)
        method.SetMetricAsMattesMutualInformation(_HISTOGRAM_BINS)
        voxel_count = fixed.values.size / shrink_factor**3
        if voxel_count > 2 * _SAMPLE_COUNT:
            method.SetMetricSamplingStrategy(method.RANDOM)
            method.SetMetricSamplingPercentage(2 * _SAMPLE_COUNT / voxel_count, seed=1)
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(
            learningRate=shrink_factor**1.5 / 2,
            minStep=shrink_factor / 40,
            numberOfIterations=20 + 20 * shrink_factor,
            # The default of 0.5 shortens the step too soon to recover the rotation of a round head.
            relaxationFactor=0.8,
            gradientMagnitudeTolerance=1e-9,
        )
        method.SetOptimizerScales([_HEAD_RADIUS_MM**2] * 3 + [1.0] * 3)
        method.SetShrinkFactorsPerLevel([shrink_factor])
        method.SetSmoothingSigmasPerLevel([(shrink_factor - 1) * _VOXEL_MM / 2])
        method.SetInitialTransform(transform, inPlace=True)
        try:
            method.Execute(*images)
        except RuntimeError:  # The images do not overlap, or one is constant.
            return np.eye(4)
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(transform.GetMatrix(), (3, 3))
    matrix[:3, 3] = transform.TransformPoint((0.0, 0.0, 0.0))
    return matrix


def _convert_to_image(thumbnail: _Thumbnail) -> "sitk.Image":
    """Return `thumbnail` as a SimpleITK image whose physical space is RAS."""
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(thumbnail.values)
    edges = thumbnail.affine[:3, 2::-1]  # SimpleITK indexes in the reverse of NumPy's order.
    spacing = np.linalg.norm(edges, axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((edges / spacing).ravel().tolist())
    image.SetOrigin(thumbnail.affine[:3, 3].tolist())
    return image
