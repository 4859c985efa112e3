"""Masks give the same lesion however they were saved, or are refused by cause."""

import json

import cv2
import highdicom
import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
from helpers import build_dicom, generate_head, save_dicom, save_nifti
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom.sr.codedict import codes
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tumorscope.core.series import Series
from tumorscope.io.masks import read_label_map, read_mask
from tumorscope.io.readers import read_file
from tumorscope.io.sources import find_studies
from tumorscope.utils.errors import InputError

PIXELS, OUTLINE = generate_head()
SLICE = Series(PIXELS[None])
SHAPE = (40, 44, 30)
AFFINE = np.array([[-1.5, 0, 0, 30], [0, -1.2, 0, 20], [0, 0, 2, -10], [0, 0, 0, 1]])
VOXELS = np.random.default_rng(0).integers(100, 900, SHAPE).astype(np.int16)
_RADII = np.linalg.norm(np.indices(SHAPE).T - (13, 27, 12), axis=-1).T
WHOLE, CORE = _RADII < 9, _RADII < 6
BRATS = np.select([_RADII < 3, CORE, WHOLE], [1, 4, 2]).astype(np.uint8)


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def colorize(lesion, background):
    return Image.fromarray(np.where(OUTLINE[..., None], lesion, background).astype(np.uint8))


def build_palette_image(indices, palette):
    image = Image.fromarray(np.uint8(indices))
    image.putpalette(palette)
    return image


def build_slicer_header(corner=(0, 0, 0), segments=(), is_layered=False):
    directions = AFFINE[:3, :3].T * (-1, -1, 1)
    header = {
        "space": "left-posterior-superior",
        "space directions": np.vstack([[np.nan] * 3, directions]) if is_layered else directions,
        "space origin": (AFFINE @ (*corner, 1))[:3] * (-1, -1, 1),
    }
    for index, (name, value, layer) in enumerate(segments):
        fields = {"Name": name, "LabelValue": value, "Layer": layer}
        header |= {f"Segment{index}_{key}": str(field) for key, field in fields.items()}
    return header


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("masks")


@pytest.fixture(scope="module")
def scan(directory):
    return read_file(save_nifti(directory / "scan_t1ce.nii", VOXELS, AFFINE))


def assert_compartments(label_map, scan, core, whole):
    for found, expected in ((label_map.core, core), (label_map.whole, whole)):
        assert (found is None) == (expected is None)
        if expected is not None:
            assert np.array_equal(scan.geometry.to_stored(found), expected)


LOSSLESS_IMAGES = {
    "bits": Image.fromarray(OUTLINE),
    "0 and 1": Image.fromarray(np.uint8(OUTLINE)),
    "0 and 255": Image.fromarray(OUTLINE * np.uint8(255)),
    "16 bits": Image.fromarray(OUTLINE * np.uint16(65535)),
    "labels": Image.fromarray(OUTLINE * np.uint8(1 + np.arange(128) % 4)),
    "black on white": Image.fromarray(~OUTLINE),
    "2 on 1": Image.fromarray(OUTLINE + np.uint8(1)),
    "red on black": colorize((255, 0, 0), 0),
    "red on white": colorize((255, 0, 0), 255),
    "colormap": colorize((253, 231, 37), (68, 1, 84)),
    "label in one channel": colorize((1, 0, 0), 0),
    "black on transparent": colorize((0, 0, 0, 255), 0),
    "red on transparent white": colorize((255, 0, 0, 128), (255, 255, 255, 0)),
    "palette": build_palette_image(OUTLINE, [0, 0, 0, 128, 0, 0]),
    "palette with the lesion first": build_palette_image(~OUTLINE, [255, 0, 0, 0, 0, 0]),
    "faint noise": Image.fromarray(np.uint8(abs(255 * OUTLINE - (np.arange(128) % 9 == 4) * 2))),
}


@pytest.mark.parametrize("name", LOSSLESS_IMAGES)
def test_lossless_images_give_the_exact_lesion(tmp_path, name):
    LOSSLESS_IMAGES[name].save(path := tmp_path / "mask.png")
    assert np.array_equal(read_mask(path, SLICE)[0], OUTLINE)


@pytest.mark.parametrize("lesion", [(255, 255, 255), (255, 0, 0), (0, 0, 255), (0, 128, 0)])
@pytest.mark.parametrize("background", [0, 255])
def test_jpeg_artifacts_are_removed(tmp_path, lesion, background):
    colorize(0 if lesion == (background,) * 3 else lesion, [background] * 3).save(
        path := tmp_path / "mask.jpg"
    )
    assert compute_dice(read_mask(path, SLICE)[0], OUTLINE) > 0.99


@pytest.mark.parametrize("colors", [((255,) * 3, 0), ((255, 0, 0), 0), ((255, 0, 0), 255)])
def test_antialiased_edges_are_thresholded(tmp_path, colors):
    blurred = cv2.GaussianBlur(np.asarray(colorize(*colors)), (0, 0), 0.8)
    Image.fromarray(blurred).save(path := tmp_path / "mask.png")
    assert compute_dice(read_mask(path, SLICE)[0], OUTLINE) > 0.98


@pytest.mark.parametrize(
    ("palette", "label"),
    [([0, 0, 0, 128, 0, 0], 1), ([0, 0, 0] + [255] * 3, 1), ([0, 0, 0] + [255] * 3, 255)],
)
def test_a_palette_label_is_selected_by_index_or_gray_value(tmp_path, palette, label):
    build_palette_image(OUTLINE, palette).save(path := tmp_path / "mask.png")
    assert np.array_equal(read_mask(path, SLICE, [label])[0], OUTLINE)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (PIXELS, r"neither binary.*values from 0 to"),
        (np.full_like(PIXELS, 255), r"border is 255.*holds 255\)"),
        (np.pad(OUTLINE[9:-9, 9:-9] * np.uint8(255), 9, constant_values=255), "holds 0, 255"),
        (PIXELS[:100], "the mask is 128 x 100 x 1 but its scan is 128 x 128 x 1"),
    ],
)
def test_an_ambiguous_image_is_refused_with_its_values(tmp_path, pixels, cause):
    Image.fromarray(pixels).save(path := tmp_path / "mask.png")
    with pytest.raises(InputError, match=cause):
        read_mask(path, SLICE)


@pytest.mark.parametrize(
    ("name", "values", "core", "whole"),
    [
        ("brats2020_seg.nii", BRATS, CORE, WHOLE),
        ("brats2023-seg.nii", np.minimum(BRATS, 3), CORE, WHOLE),
        ("BRATS_001.nii", np.uint8([0, 2, 1, 0, 3])[BRATS], CORE, WHOLE),
        ("compartments.nii", np.uint8(2 * WHOLE - CORE), CORE, WHOLE),
        ("edema.nii", np.uint8(2 * WHOLE), None, WHOLE),
        ("rounding.nii", np.float32(BRATS * 1.0000001), CORE, WHOLE),
        ("binary.nii", CORE, CORE, None),
        ("ids.nii", np.uint8(CORE + 2 * CORE[::-1]), CORE | CORE[::-1], None),
    ],
)
def test_labels_become_compartments(tmp_path, scan, name, values, core, whole):
    label_map = read_label_map(save_nifti(tmp_path / name, values, AFFINE), scan)
    assert_compartments(label_map, scan, core, whole)


@pytest.mark.parametrize(
    "labels",
    [
        {"0": "background", "1": "edema", "2": "non-enhancing tumor", "3": "enhancing tumour"},
        {"background": 0, "whole tumor": [1, 2, 3], "tumor core": [2, 3], "enhancing tumor": 3},
    ],
)
def test_dataset_json_names_the_labels(tmp_path, scan, labels):
    (tmp_path / "labelsTr").mkdir()
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels}))
    path = save_nifti(tmp_path / "labelsTr/a.nii", np.uint8([0, 2, 1, 0, 3])[BRATS], AFFINE)
    assert_compartments(read_label_map(path, scan), scan, CORE, WHOLE)


def test_lesion_ids_may_touch_if_the_header_marks_them(tmp_path, scan):
    image = nibabel.Nifti1Image(np.uint8(2 * WHOLE - CORE), AFFINE)
    image.header["intent_name"] = b"lesion IDs"
    nibabel.save(image, path := tmp_path / "a.nii")
    assert_compartments(read_label_map(path, scan), scan, WHOLE, None)


def test_one_compartment_follows_labels_mask_type_and_sequence(tmp_path, scan):
    flair = read_file(save_nifti(tmp_path / "scan_flair.nii", VOXELS, AFFINE))
    binary = save_nifti(tmp_path / "binary.nii", WHOLE, AFFINE)
    brats = save_nifti(tmp_path / "seg.nii", BRATS, AFFINE)
    assert_compartments(read_label_map(binary, flair), scan, None, WHOLE)
    assert_compartments(read_label_map(binary, scan, mask_type="whole"), scan, None, WHOLE)
    assert_compartments(read_label_map(brats, flair, [1, 4]), scan, CORE, None)
    assert_compartments(read_label_map(brats, scan, [1, 2, 4]), scan, None, WHOLE)


@pytest.mark.parametrize(
    ("values", "labels", "cause"),
    [
        (np.minimum(BRATS, 3), [4], "no label 4; its labels are 1, 2, 3"),
        (np.minimum(BRATS, 3), [1, 4], "no label 4; its labels are 1, 2, 3"),
        (np.uint8(2 * WHOLE), [1, 4], "no label 1, 4; its labels are 2"),
        (0 * BRATS, [], "it is empty"),
        (0 * BRATS, [1], "it is empty"),
    ],
)
def test_a_tumor_without_its_labels_is_refused(tmp_path, scan, values, labels, cause):
    path = save_nifti(tmp_path / "mask.nii", values, AFFINE)
    with pytest.raises(InputError, match=cause):
        read_label_map(path, scan, labels, has_tumor=True)
    read_label_map(path, scan, labels, has_tumor=False)


def test_a_tumor_may_lack_one_selected_compartment(tmp_path, scan):
    path = save_nifti(tmp_path / "mask.nii", np.uint8(2 * WHOLE - CORE), AFFINE)
    assert_compartments(read_label_map(path, scan, [1, 4], has_tumor=True), scan, CORE, None)


@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize("level", [1, 255])
def test_an_interpolated_mask_keeps_its_volume(tmp_path, scan, order, level):
    values = ndimage.shift(np.float32(WHOLE) * level, 0.3, order=order)
    lesion = read_mask(save_nifti(tmp_path / "mask.nii", values, AFFINE), scan, [level])
    assert compute_dice(scan.geometry.to_stored(lesion), WHOLE) > 0.95
    assert lesion.sum() == pytest.approx(WHOLE.sum(), rel=0.03)


@pytest.mark.parametrize("values", [ndimage.shift(np.float32(BRATS), 0.3), VOXELS * WHOLE])
def test_interpolated_labels_and_intensities_are_refused(tmp_path, scan, values):
    with pytest.raises(InputError, match="neither binary nor a map of labels"):
        read_mask(save_nifti(tmp_path / "mask.nii", values, AFFINE), scan)


@pytest.mark.parametrize("affine", [None, np.eye(4), np.diag([-1, -1, 1, 1])])
def test_a_mask_without_geometry_has_the_voxel_order_of_its_scan(tmp_path, scan, affine):
    label_map = read_label_map(save_nifti(tmp_path / "a.nii", BRATS, affine), scan)
    assert_compartments(label_map, scan, CORE, WHOLE)
    with pytest.raises(InputError, match="has no orientation"):
        read_mask(save_nifti(tmp_path / "b.nii", BRATS.T, affine), scan)


def test_a_mask_in_another_voxel_order_is_refused_if_it_misses_the_head(tmp_path):
    scan = read_file(save_nifti(tmp_path / "scan.nii", VOXELS * (_RADII < 10), AFFINE))
    with pytest.raises(InputError, match="outside the head"):
        read_mask(save_nifti(tmp_path / "a.nii", CORE[::-1, ::-1], None), scan)


def test_numpy_and_bare_nrrd_masks_have_the_voxel_order_of_their_scan(tmp_path, scan):
    np.save(tmp_path / "a.npy", BRATS)
    nrrd.write(str(tmp_path / "a.nrrd"), BRATS)
    for name in ("a.npy", "a.nrrd"):
        assert_compartments(read_label_map(tmp_path / name, scan), scan, CORE, WHOLE)


@given(
    axes=st.permutations(range(3)),
    flips=st.tuples(*[st.sampled_from([1, -1])] * 3),
    margins=st.tuples(*[st.integers(0, 3)] * 3),
    factor=st.integers(1, 2),
)
def test_cropped_reordered_and_refined_grids_are_exact(
    directory, scan, axes, flips, margins, factor
):
    (box,) = ndimage.find_objects(np.uint8(WHOLE))
    crop = tuple(slice(s.start - m, s.stop + m) for s, m in zip(box, margins, strict=True))
    cropped = nibabel.Nifti1Image(BRATS, AFFINE).slicer[crop]
    refinement = nibabel.affines.from_matvec(np.eye(3) / factor, [(1 / factor - 1) / 2] * 3)
    values = np.kron(np.asarray(cropped.dataobj), np.ones((factor,) * 3, np.uint8))
    image = nibabel.Nifti1Image(values, cropped.affine @ refinement)
    nibabel.save(image.as_reoriented(np.transpose([axes, flips])), path := directory / "grid.nii")
    assert_compartments(read_label_map(path, scan), scan, CORE, WHOLE)


@given(angles=st.tuples(*[st.floats(-40, 40)] * 3), spacing=st.floats(0.7, 1.2))
def test_an_oblique_grid_keeps_the_lesion_in_position(directory, scan, angles, spacing):
    matrix = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * spacing
    origin = (AFFINE @ (13, 27, 12, 1))[:3] - matrix @ np.full(3, 30)
    affine = nibabel.affines.from_matvec(matrix, origin)
    indices = nibabel.affines.apply_affine(np.linalg.inv(AFFINE) @ affine, np.indices((60,) * 3).T)
    values = np.linalg.norm(indices - (13, 27, 12), axis=-1).T < 9
    lesion = read_mask(save_nifti(directory / "oblique.nii", values, affine), scan)
    assert compute_dice(scan.geometry.to_stored(lesion), WHOLE) > 0.95


@pytest.mark.parametrize(
    ("values", "cause"), [(BRATS, "lies 200 mm away"), (BRATS[:30], "100% .* outside its scan")]
)
def test_a_displaced_mask_is_refused(tmp_path, scan, values, cause):
    affine = nibabel.affines.from_matvec(np.eye(3), (200, 0, 0)) @ AFFINE
    with pytest.raises(InputError, match=cause):
        read_mask(save_nifti(tmp_path / "mask.nii", values, affine), scan)


def test_a_mask_may_lie_in_the_qform_of_its_scan(tmp_path):
    image = nibabel.Nifti1Image(VOXELS, None)
    image.set_qform(AFFINE, 1)
    image.set_sform(nibabel.affines.from_matvec(np.eye(3), (9, 5, 0)) @ AFFINE, 2)
    nibabel.save(image, tmp_path / "scan.nii")
    scan = read_file(tmp_path / "scan.nii")
    label_map = read_label_map(save_nifti(tmp_path / "a.nii", BRATS, AFFINE), scan)
    assert_compartments(label_map, scan, CORE, WHOLE)
    with pytest.raises(InputError, match="qform and sform disagree"):
        read_mask(save_nifti(tmp_path / "b.nii", BRATS[:30], AFFINE), scan)


def test_slicer_layers_overlap_and_are_selected_by_position(tmp_path, scan):
    segments = [("Tumor core", 1, 0), ("Whole tumor", 1, 1)]
    header = build_slicer_header((2, 3, 1), segments, is_layered=True)
    nrrd.write(str(path := tmp_path / "a.seg.nrrd"), np.uint8([CORE, WHOLE])[:, 2:, 3:, 1:], header)
    assert_compartments(read_label_map(path, scan), scan, CORE, WHOLE)
    assert_compartments(read_label_map(path, scan, [1]), scan, CORE, None)
    assert_compartments(read_label_map(path, scan, [2]), scan, None, WHOLE)


def test_slicer_names_override_the_brats_numbering(tmp_path, scan):
    header = build_slicer_header(segments=[("necrosis", 1, 0), ("enhancing", 2, 0)])
    nrrd.write(str(path := tmp_path / "a.seg.nrrd"), np.uint8(2 * WHOLE - CORE), header)
    assert_compartments(read_label_map(path, scan), scan, WHOLE, None)


def save_dicom_seg(directory, indices, kind, **options):
    """Save the slices `indices` of `VOXELS`, and a SEG with an edema and a core segment."""
    tags = {"PatientBirthDate": "", "PatientSex": "", "AccessionNumber": ""}
    sources = [build_dicom(VOXELS[:, :, index].T, index, **tags) for index in indices]
    for number, source in enumerate(sources):
        save_dicom(directory / "series" / f"{number}.dcm", source)
    tissue = codes.SCT.Tissue
    segments = [
        highdicom.seg.SegmentDescription(number, name, tissue, tissue, "MANUAL")
        for number, name in enumerate(("Edema", "Tumor"), 1)
    ]
    frames = np.ascontiguousarray(np.uint8(WHOLE + np.uint8(CORE)).T[indices])
    uids = highdicom.UID(), 9, highdicom.UID(), 1
    segmentation = highdicom.seg.Segmentation(
        sources, frames, kind, segments, *uids, *"abcd", **options
    )
    segmentation.save_as(directory / "seg.dcm")
    return directory / "seg.dcm", find_studies(directory / "series")[0].primary.read()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("omit_empty_frames", [False, True])
@pytest.mark.parametrize("indices", [range(30), range(0, 30, 2), [0, 1, 2, *range(8, 14), 16, 25]])
def test_dicom_seg_lands_on_its_slices(tmp_path, kind, omit_empty_frames, indices):
    indices = list(indices)
    path, series = save_dicom_seg(tmp_path, indices, kind, omit_empty_frames=omit_empty_frames)
    label_map = read_label_map(path, series)
    assert_compartments(label_map, series, CORE[:, :, indices], WHOLE[:, :, indices])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_dicom_series_refuses_another_frame_of_reference_and_no_geometry(tmp_path):
    path, series = save_dicom_seg(tmp_path, list(range(30)), "BINARY")
    dataset = pydicom.dcmread(path)
    dataset.FrameOfReferenceUID = highdicom.UID()
    dataset.save_as(path)
    with pytest.raises(InputError, match="FrameOfReferenceUID"):
        read_mask(path, series)
    with pytest.raises(InputError, match="no one voxel order"):
        read_mask(save_nifti(tmp_path / "mask.nii", BRATS, None), series)
