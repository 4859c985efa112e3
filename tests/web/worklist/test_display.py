import nibabel
import numpy as np
import pytest
from helpers import save_nifti
from hypothesis import given
from hypothesis import strategies as st
from web.support import AFFINE, generate_voxels, list_uploads, save_study

from tumorscope.core.geometry import Geometry
from tumorscope.core.series import Series
from tumorscope.web.worklist.display import MAX_SIDE, DisplayGrid


@st.composite
def generate_series(draw):
    """A volume of distinct values, stored in any axis order, with any direction and thick axis."""
    affine = np.eye(4)
    signs = np.array(draw(st.tuples(*[st.sampled_from([-1, 1])] * 3)))
    spacing = np.array(draw(st.permutations([1.0, 1.25, 4.0])))
    affine[:3, :3] = np.eye(3)[:, draw(st.permutations(range(3)))] * signs * spacing
    stored = np.arange(5 * 6 * 7, dtype=np.int16).reshape(5, 6, 7)
    geometry = Geometry.from_affine(affine, stored.shape)
    return Series(geometry.to_view(stored), geometry), nibabel.Nifti1Image(stored, affine)


@given(generate_series())
def test_the_display_is_the_canonical_ras_image(pair):
    series, image = pair
    grid = DisplayGrid(series)
    shown = nibabel.Nifti1Image.from_bytes(grid.encode_nifti(series.slices))
    expected = nibabel.as_closest_canonical(image)
    np.testing.assert_array_equal(shown.dataobj, expected.dataobj)
    np.testing.assert_allclose(shown.affine[:3, :3], expected.affine[:3, :3])
    np.testing.assert_allclose(
        grid.describe_positions()["voxel_steps"], expected.affine[:3, :3].T, atol=1e-6
    )


@given(generate_series(), st.integers(0, 5 * 6 * 7 - 1))
def test_a_painted_voxel_is_the_one_that_was_shown(pair, display_index):
    series, _ = pair
    grid = DisplayGrid(series)
    (index,) = grid.convert_runs([(display_index, 1)])
    assert series.slices.take(index) == grid.to_display(series.slices).ravel("F")[display_index]
    voxel = grid.to_display_voxel(np.array(np.unravel_index(index, series.slices.shape)))
    assert np.ravel_multi_index(voxel, grid.shape, order="F") == display_index


def test_an_image_beyond_the_texture_limit_is_subsampled_and_painted_in_full():
    series = Series(np.zeros((1, 3, 2 * MAX_SIDE - 1), np.uint8))
    grid = DisplayGrid(series)
    assert grid.shape == (MAX_SIDE, 3, 1) and grid.spacing.tolist() == [2, 1, 1]
    assert len(grid.convert_runs([(0, 3 * MAX_SIDE)])) == series.slices.size


def test_the_ruler_gets_the_true_positions_of_uneven_slices():
    origins = np.outer([0, 2, 4, 10], [0, 0, 1.0])
    geometry = Geometry.from_affine(np.diag([1, 1, 2.0, 1]), (5, 5, 4), origins=origins)
    positions = DisplayGrid(Series(np.zeros((4, 5, 5)), geometry)).describe_positions()
    assert [origin[2] for origin in positions["slice_origins"]] == [0, 2, 4, 10]


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_images_keep_their_bit_depth(worklist, tmp_path, dtype):
    voxels = (generate_voxels() * 101.5).astype(dtype)
    path = save_nifti(tmp_path / "a.nii", voxels, AFFINE)
    entry = worklist.add([("files", ("a.nii", path.read_bytes()))])
    shown = nibabel.Nifti1Image.from_bytes(worklist.get(entry, "image", sequence="unknown").content)
    assert shown.get_data_dtype() == dtype
    np.testing.assert_array_equal(shown.dataobj, voxels.T[::-1, ::-1])


def test_the_view_lists_sequences_compartments_and_lesions(worklist, tmp_path):
    entry = worklist.add(list_uploads(save_study(tmp_path / "study")))
    view = worklist.get(entry, "view").json()
    assert [sequence["name"] for sequence in view["sequences"]] == ["T1c", "FLAIR"]
    assert view["compartments"] == ["core", "whole"]
    mask = np.frombuffer(worklist.get(entry, "mask").content, np.uint8)
    mask = mask.reshape(view["shape"], order="F")
    assert [mask[tuple(voxel)] for voxel in view["lesion_voxels"]] == [1, 1]
    assert np.bincount(mask.ravel())[1:].tolist() == [90 + 18, 450 - 90]
    assert worklist.get(entry, "image", sequence="T2").status_code == 404
