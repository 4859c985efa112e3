"""Every volume format gives the voxels and geometry of the same NIfTI."""

import errno
import gzip

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import generate_volume, save_nifti
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tumorscope.io.formats import is_companion_file
from tumorscope.io.label_detection import is_label_map
from tumorscope.io.read_errors import ResourceError, wrap_read_errors
from tumorscope.io.readers import count_channels, read_channels, read_file
from tumorscope.io.volumes import convert_nibabel_image, convert_simpleitk_image
from tumorscope.utils.errors import InputError

VOXELS = np.random.default_rng(0).integers(1, 900, (12, 14, 10)).astype(np.int16)
_ROTATION = Rotation.from_euler("xyz", (10, -20, 100), degrees=True).as_matrix()
AFFINE = nibabel.affines.from_matvec(_ROTATION * (1.0, 1.2, 1.5), (30, -20, 10))


def write_with_nibabel(image_class):
    return lambda path: nibabel.save(image_class(VOXELS, AFFINE), path)


def write_with_itk(is_compressed):
    def write(path):
        reference = save_nifti(path.with_name("reference.nii"), VOXELS, AFFINE)
        sitk.WriteImage(sitk.ReadImage(reference), path, is_compressed)

    return write


WRITERS = {
    "a.nii.gz": write_with_nibabel(nibabel.Nifti1Image),
    "nifti2.nii": write_with_nibabel(nibabel.Nifti2Image),
    "a.hdr": write_with_nibabel(nibabel.Nifti1Pair),
    "a.img": write_with_nibabel(nibabel.Nifti1Pair),
    "a.img.gz": write_with_nibabel(nibabel.Nifti1Pair),
    "a.mgz": write_with_nibabel(nibabel.MGHImage),
    "a.mgh": write_with_nibabel(nibabel.MGHImage),
    **{
        f"{'compressed' if is_compressed else 'raw'}.{suffix}": write_with_itk(is_compressed)
        for suffix in ("mha", "mhd", "nrrd", "nhdr")
        for is_compressed in (False, True)
    },
}


def assert_same_volume(series):
    assert np.array_equal(series.geometry.to_stored(series.slices), VOXELS)
    assert series.geometry.oriented
    assert series.geometry.affine == pytest.approx(AFFINE, abs=1e-3)


@pytest.mark.parametrize("name", WRITERS)
def test_formats_keep_voxels_and_geometry(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_same_volume(read_file(tmp_path / name))
    data_files = [file for file in tmp_path.iterdir() if is_companion_file(file)]
    assert len(data_files) == (".h" in name or ".img" in name or name.endswith((".mhd", ".nhdr")))


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_voxels_are_an_error(tmp_path, name):
    WRITERS[name](tmp_path / name)
    data_file = next(filter(is_companion_file, tmp_path.iterdir()), tmp_path / name)
    data_file.write_bytes(data_file.read_bytes()[:1500])
    with pytest.raises(InputError, match="cut short") as raised:
        read_file(tmp_path / name)
    assert raised.value.path == str(tmp_path / name)


def test_damaged_compressed_metaimage_is_an_error(tmp_path):
    WRITERS["compressed.mha"](path := tmp_path / "a.mha")
    content = path.read_bytes()
    path.write_bytes(content[:-900] + bytes(50) + content[-850:])
    with pytest.raises(InputError):
        read_file(path)


def test_analyze_has_spacing_but_no_orientation(tmp_path):
    nibabel.save(nibabel.AnalyzeImage(VOXELS, np.diag([1, 1.2, 1.5, 1])), tmp_path / "a.img")
    geometry = read_file(tmp_path / "a.hdr").geometry
    assert not geometry.oriented
    assert sorted(geometry.spacing) == pytest.approx([1, 1.2, 1.5])


@pytest.mark.parametrize("name", ["raw.mhd", "raw.nhdr"])
@pytest.mark.parametrize(
    ("data_name", "cause"), [("../raw.raw", "same directory"), ("gone.raw", "not beside it")]
)
def test_a_detached_header_stays_in_its_directory(tmp_path, name, data_name, cause):
    WRITERS[name](path := tmp_path / name)
    path.write_text(path.read_text().replace("raw.raw", data_name))
    with pytest.raises(InputError, match=cause):
        read_file(path)


def test_in_memory_images_match_their_files(tmp_path):
    path = save_nifti(tmp_path / "a.nii", VOXELS, AFFINE)
    assert_same_volume(*convert_nibabel_image(nibabel.load(path), "a"))
    assert_same_volume(*convert_nibabel_image(nibabel.Nifti1Image(VOXELS, AFFINE), "a"))
    assert_same_volume(*convert_simpleitk_image(sitk.ReadImage(path), "a"))


@pytest.mark.parametrize("suffix", ["nii.gz", "mha", "nrrd"])
def test_channels_are_read_by_index(tmp_path, suffix):
    path = save_nifti(tmp_path / "a.nii.gz", np.stack([VOXELS + 1, VOXELS], -1), AFFINE)
    if suffix != "nii.gz":
        image = sitk.ReadImage(path)
        sitk.WriteImage(
            sitk.Compose([image[..., 0], image[..., 1]]), path := tmp_path / f"a.{suffix}"
        )
    assert count_channels(path) == 2
    assert_same_volume(read_file(path, 1))
    assert_same_volume(read_channels(path)[1])
    with pytest.raises(InputError, match=r"4-D series \(12 x 14 x 10 x 2\)"):
        read_file(path)
    with pytest.raises(InputError, match="no channel 2"):
        read_file(path, 2)


@pytest.mark.parametrize(
    "header",
    [
        {"spacings": [2, 2, 2]},
        {"spacings": [0.2, 0.2, 0.2], "units": ["cm"] * 3},
        {"spacings": [2000, 0.002, 2], "units": ["microns", "m", "mm"]},
        {"space": "RAS", "space directions": np.eye(3) / 5, "space units": ["cm"] * 3},
    ],
)
def test_nrrd_units_are_converted(tmp_path, header):
    nrrd.write(str(path := tmp_path / "a.nrrd"), VOXELS, header)
    assert read_file(path).geometry.spacing == pytest.approx([2, 2, 2])


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({}, "no voxel spacing"),
        ({"spacings": [1, 1, np.nan]}, "no voxel spacing"),
        ({"spacings": [1, 1, 1], "units": ["pixel"] * 3}, "unit 'pixel'"),
    ],
)
def test_nrrd_without_millimeters_is_refused(tmp_path, header, cause):
    nrrd.write(str(path := tmp_path / "a.nrrd"), VOXELS, header)
    with pytest.raises(InputError, match=cause):
        read_file(path)


def test_a_slice_without_spacing_has_no_geometry(tmp_path):
    nrrd.write(str(tmp_path / "a.nrrd"), VOXELS[..., 0].T)
    np.save(tmp_path / "a.npy", VOXELS[..., 0])
    for name in ("a.nrrd", "a.npy"):
        series = read_file(tmp_path / name)
        assert series.geometry is None
        assert np.array_equal(series.slices[0], VOXELS[..., 0])


@pytest.mark.parametrize(
    ("unit", "spacing"), [("mm", 2), ("meter", 0.002), ("micron", 2000), ("meter", 2)]
)
def test_nifti_units_are_converted_where_plausible(tmp_path, unit, spacing):
    image = nibabel.Nifti1Image(VOXELS, np.diag([spacing] * 3 + [1]))
    image.header.set_xyzt_units(unit)
    nibabel.save(image, path := tmp_path / "a.nii")
    assert read_file(path).geometry.spacing == pytest.approx([2, 2, 2])


def test_nifti_without_spacing_is_refused(tmp_path):
    content = bytearray(nibabel.Nifti1Image(VOXELS, None).to_bytes())
    content[80:92] = bytes(12)
    (path := tmp_path / "a.nii.gz").write_bytes(gzip.compress(content))
    with pytest.raises(InputError, match="no voxel spacing"):
        read_file(path)


@pytest.mark.parametrize("signs", [(-1, 1, 1), (-1, -1, 1)])
def test_qform_and_sform_must_agree_on_left_and_right(tmp_path, signs):
    image = nibabel.Nifti1Image(VOXELS, None)
    image.set_qform(AFFINE, 1)
    image.set_sform(np.diag([*signs, 1]) @ AFFINE, 2)
    nibabel.save(image, path := tmp_path / "a.nii")
    with pytest.raises(InputError, match="qform and sform disagree on left and right"):
        read_file(path)


def test_label_maps_are_told_from_scans():
    voxels, lesion = generate_volume()
    seeds = np.random.default_rng(0).random(voxels.shape) < 3e-4
    indices = ndimage.distance_transform_edt(~seeds, return_indices=True)[1]
    parcellation = ndimage.label(seeds)[0][tuple(indices)] * (voxels > 30)
    one_voxel = np.pad([[[1]]], 51)
    assert all(map(is_label_map, (lesion * 4, parcellation, one_voxel)))
    enlarged = voxels.repeat(3, 1).repeat(3, 2)
    flat_air = np.pad(voxels, ((0, 0), (99, 99), (0, 0)), constant_values=(3, 4))
    assert not any(map(is_label_map, (flat_air, voxels, voxels // 8, enlarged, 0 * voxels)))


@pytest.mark.parametrize(
    "error",
    [MemoryError(), OSError(errno.ENOSPC, "No space left"), OSError(errno.EMFILE, "Too many")],
)
def test_a_lack_of_resources_is_not_called_damage(error):
    with pytest.raises(ResourceError) as raised, wrap_read_errors("a.nii", "NIfTI"):
        raise error
    assert "damaged" not in str(raised.value)
