import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tumorscope.core import resampling
from tumorscope.core.geometry import Geometry
from tumorscope.core.resampling import resample_volume

GRADIENT = np.array([1.0, -2.0, 0.5])


def build_geometry(seed, shape, *, is_uneven=False):
    rng = np.random.default_rng(seed)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.random(rng=rng).as_matrix() * rng.uniform(1, 1.5, 3)
    affine[:3, 3] = -affine[:3, :3] @ (np.array(shape) - 1) / 2
    origins = None
    if is_uneven:
        steps = np.delete(np.arange(shape[2] + 2), [2, 3])
        origins = affine[:3, 3] + np.outer(steps, affine[:3, 2])
    return Geometry.from_affine(affine, shape, origins=origins)


def sample_linear_field(geometry):
    indices = np.indices(geometry.view_shape).reshape(3, -1).T
    return (geometry.to_world(indices) @ GRADIENT).reshape(geometry.view_shape)


@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_a_linear_field_keeps_its_world_values(seed, is_source_uneven, is_target_uneven):
    source = build_geometry(seed, (30, 32, 34), is_uneven=is_source_uneven)
    target = build_geometry(seed + 1, (5, 6, 7), is_uneven=is_target_uneven)
    resampled = resample_volume(sample_linear_field(source), source, target)
    np.testing.assert_allclose(resampled, sample_linear_field(target), atol=0.01)


@given(st.integers(0, 10**6))
def test_nearest_keeps_labels_and_dtype(seed):
    source, target = build_geometry(seed, (20, 20, 20)), build_geometry(seed + 1, (6, 6, 6))
    labels = np.where(sample_linear_field(source) > 0, 4, 1).astype(np.uint8)
    resampled = resample_volume(labels, source, target, nearest=True)
    field = sample_linear_field(target)
    assert resampled.dtype == np.uint8
    assert (resampled[field > 3] == 4).all()
    assert (resampled[field < -3] == 1).all()


@given(st.integers(0, 10**6), st.booleans())
def test_blocks_do_not_change_the_result(seed, nearest):
    source, target = build_geometry(seed, (8, 9, 10)), build_geometry(seed + 1, (14, 15, 30))
    values = np.random.default_rng(seed).integers(1, 200, source.view_shape).astype(np.uint8)
    expected = resample_volume(values, source, target, nearest=nearest, fill=255)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resampling, "_MAX_BLOCK_VOXELS", 100)
        in_blocks = resample_volume(values, source, target, nearest=nearest, fill=255)
    assert 0 < expected.min() < expected.max() == 255
    np.testing.assert_allclose(in_blocks, expected, atol=1e-3)


@given(st.integers(0, 10**6))
def test_a_cropped_grid_gets_that_part_of_the_result(seed):
    source, target = build_geometry(seed, (8, 9, 10)), build_geometry(seed + 1, (14, 15, 30))
    rng = np.random.default_rng(seed)
    values = rng.random(source.view_shape, np.float32)
    for grid in (source, target):
        bounds = [np.sort(rng.choice(side + 1, 2, replace=False)) for side in grid.view_shape]
        box = tuple(slice(*pair) for pair in bounds)
        cropped = resample_volume(values, source, grid.crop(box))
        np.testing.assert_allclose(cropped, resample_volume(values, source, grid)[box], atol=1e-4)
