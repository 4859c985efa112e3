import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tumorscope.core.geometry import Geometry

SEEDS = st.integers(0, 10**6)


def generate_affine(rng, scales=1.0):
    rotation = Rotation.random(rng=rng).as_matrix()
    return nibabel.affines.from_matvec(rotation * scales, rng.normal(0, 100, 3))


def generate_geometry(rng, *, is_uneven=False):
    affine = generate_affine(rng, rng.uniform(0.4, 5, 3) * rng.choice([-1, 1], 3))
    shape = tuple(rng.integers(1 + is_uneven, 9, 3))
    origins = affine[:3, 3] + np.outer(rng.integers(1, 4, shape[2]).cumsum(), affine[:3, 2])
    return Geometry.from_affine(affine, shape, origins=origins if is_uneven else None)


@given(SEEDS)
def test_the_viewing_order_keeps_each_voxel_at_its_world_position(seed):
    rng = np.random.default_rng(seed)
    geometry = generate_geometry(rng)
    stored = rng.random(geometry.shape)
    viewed = geometry.to_view(stored)
    assert viewed.shape == geometry.view_shape
    assert (geometry.to_stored(viewed) == stored).all()
    view_index, stored_index = (np.argwhere(array == stored.max()) for array in (viewed, stored))
    expected = nibabel.affines.apply_affine(geometry.affine, stored_index)
    assert geometry.to_world(view_index) == pytest.approx(expected)
    assert nibabel.affines.apply_affine(geometry.view_affine, view_index) == pytest.approx(expected)
    assert geometry.spacing.prod() == pytest.approx(abs(np.linalg.det(geometry.affine)))


@given(SEEDS, st.booleans())
def test_transform_moves_every_voxel_by_the_matrix(seed, is_uneven):
    rng = np.random.default_rng(seed)
    geometry, matrix = generate_geometry(rng, is_uneven=is_uneven), generate_affine(rng)
    indices = np.indices(geometry.view_shape).reshape(3, -1).T
    expected = nibabel.affines.apply_affine(matrix, geometry.to_world(indices))
    assert geometry.transform(matrix).to_world(indices) == pytest.approx(expected)
