"""Resampling voxels from one grid to another by their geometry."""

import numpy as np

from tumorscope.core.geometry import Geometry

_INDEX_TOLERANCE = 1e-3
_MAX_BLOCK_VOXELS = 2**22


def resample_volume(
    values: np.ndarray,
    source: Geometry,
    target: Geometry,
    *,
    nearest: bool = False,
    fill: float = 0,
) -> np.ndarray:
    """Return `values` on the grid of `target`, interpolated by world position.

    Args:
        values: An array in the viewing order of `source`: slices, rows, columns.
        source: Where `values` lies.
        target: The grid to resample to. The result is in its viewing order.
        nearest: Take the nearest voxel and keep the dtype, as labels need. Otherwise the
            interpolation is linear and the result is float32.
        fill: The value outside the source.
    """
    if values.dtype == bool and nearest:
        return resample_volume(values.view(np.uint8), source, target, nearest=True, fill=fill).view(
            bool
        )
    to_source = np.linalg.inv(source.view_affine) @ target.view_affine
    source_offsets = _compute_slice_offsets(source)
    target_offsets = _compute_slice_offsets(target)
    corner = np.rint(to_source[:3, 3]).astype(int)
    shared = values[tuple(map(slice, corner, corner + target.view_shape))]
    shift = np.eye(4)
    shift[:3, 3] = corner
    is_part_of_source = (
        corner.min() >= 0
        and shared.shape == target.view_shape
        and np.abs(to_source - shift)[:3].dot([*shared.shape, 1]).max() < _INDEX_TOLERANCE * 10
        and np.allclose(
            source_offsets[corner[0] :][: len(shared)] - corner[0],
            target_offsets,
            atol=_INDEX_TOLERANCE,
        )
    )
    if is_part_of_source:
        return shared if nearest else shared.astype(np.float32, copy=False)
    if source.origins is not None:
        step = min(1.0, max(float(np.diff(source_offsets).min()), 0.25))
        positions = np.arange(0, source_offsets[-1] + step / 2, step)
        indices = np.interp(positions, source_offsets, np.arange(len(values)))
        values = _interpolate_slices(values, indices, nearest)
        to_source = np.diag([1 / step, 1, 1, 1]) @ to_source
    result = np.full(target.view_shape, fill, values.dtype if nearest else np.float32)
    if target.origins is None:
        _resample_block(values, to_source, result, nearest, fill)
        return result
    for index, offset in enumerate(target_offsets):
        shifted = _shift_origin(to_source, 0, offset)
        _resample_block(values, shifted, result[index : index + 1], nearest, fill)
    return result


def _shift_origin(to_source: np.ndarray, axis: int, offset: float) -> np.ndarray:
    """Return `to_source` for target indices that start at `offset` along `axis`."""
    shifted = to_source.copy()
    shifted[:3, 3] += offset * to_source[:3, axis]
    return shifted


def _compute_slice_offsets(geometry: Geometry) -> np.ndarray:
    """Return each slice's coordinate along the first axis of `geometry.view_affine`."""
    corners = geometry.to_world(np.outer(np.arange(geometry.view_shape[0]), [1, 0, 0]))
    to_view = np.linalg.inv(geometry.view_affine)
    return corners @ to_view[0, :3] + to_view[0, 3]


def _interpolate_slices(values: np.ndarray, indices: np.ndarray, nearest: bool) -> np.ndarray:
    if nearest:
        return values[np.rint(indices).astype(int)]
    lower = np.floor(indices).astype(int)
    upper = np.minimum(lower + 1, len(values) - 1)
    weights = (indices - lower).astype(np.float32)[:, None, None]
    return values[lower] * (1 - weights) + values[upper] * weights


def _resample_block(
    values: np.ndarray, to_source: np.ndarray, output: np.ndarray, nearest: bool, fill: float
) -> None:
    """Fill `output`, whose indices `to_source` maps to those of `values`."""
    import SimpleITK as sitk

    matrix, offset = to_source[:3, :3], to_source[:3, 3]
    spans = matrix * (np.array(output.shape) - 1)
    starts = np.clip(np.floor(offset + spans.clip(max=0).sum(1)) - 1, 0, values.shape).astype(int)
    stops = np.clip(np.ceil(offset + spans.clip(min=0).sum(1)) + 2, 0, values.shape).astype(int)
    region = values[tuple(map(slice, starts, stops))]
    if not region.size:
        return
    # SimpleITK copies both arrays, and an oblique block's region is far larger than the block.
    if max(region.size, output.size) > _MAX_BLOCK_VOXELS and output.size > 1:
        axis = int(np.argmax(output.shape))
        middle = output.shape[axis] // 2
        for start, half in zip((0, middle), np.split(output, [middle], axis), strict=True):
            _resample_block(values, _shift_origin(to_source, axis, start), half, nearest, fill)
        return
    # SimpleITK indexes in the reverse of NumPy's order.
    transform = sitk.AffineTransform(matrix[::-1, ::-1].ravel(), (offset - starts)[::-1])
    image = sitk.GetImageFromArray(np.ascontiguousarray(region, output.dtype))
    interpolator = sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear
    resampled = sitk.Resample(
        image, output.shape[::-1], transform, interpolator, defaultPixelValue=float(fill)
    )
    output[:] = sitk.GetArrayViewFromImage(resampled)
