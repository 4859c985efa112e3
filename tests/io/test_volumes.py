"""NIfTI, NRRD and DICOM series: geometry, and one finding per study."""

import itertools
import json
import zipfile
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
from helpers import (
    AXIAL,
    SPACING,
    build_dicom,
    generate_volume,
    save_dicom,
    save_enhanced,
    save_nifti,
    save_series,
)
from pydicom import uid
from pydicom.encaps import encapsulate

from tumorscope.core.geometry import LPS_TO_RAS
from tumorscope.io.archives import extract_archive
from tumorscope.io.readers import read_file
from tumorscope.io.sources import find_studies
from tumorscope.utils.errors import InputError

VOXELS, MASK = generate_volume()


def assert_same_finding(found, expected):
    assert (found.status, found.label) == (expected.status, expected.label), found.message
    assert found.probabilities == pytest.approx(expected.probabilities, abs=0.02)
    assert found.lesions[0].center_mm == pytest.approx(expected.lesions[0].center_mm, abs=0.3)
    assert found.lesions[0].volume_ml == pytest.approx(expected.lesions[0].volume_ml, rel=0.03)


@pytest.fixture(scope="module")
def expected(model, tmp_path_factory):
    return model.predict(save_nifti(tmp_path_factory.mktemp("volume") / "scan.nii.gz", VOXELS))


def test_a_lesion_is_found_and_measured(expected):
    (lesion,) = expected.lesions
    center = AXIAL @ [*np.argwhere(MASK).mean(0), 1]
    assert (expected.kind, expected.label, expected.slices) == ("volume", "glioma", 24)
    assert lesion.center_mm == pytest.approx(center[:3], abs=3)
    assert lesion.volume_ml == pytest.approx(MASK.sum() * np.prod(SPACING) / 1000, rel=0.15)
    assert MASK[lesion.key_slice].any()
    assert lesion.side == ("right" if np.argwhere(MASK)[:, 2].mean() < 64 else "left")


def test_one_suspicious_slice_is_no_tumor_but_is_never_ok(model, tmp_path):
    finding = model.predict(save_nifti(tmp_path / "scan.nii", generate_volume([10])[0]))
    assert (finding.label, finding.status, finding.lesions) == ("notumor", "uncertain", [])
    assert "slice 10" in finding.message


def test_all_48_axis_orders_give_one_finding(model, tmp_path, expected):
    image = nibabel.Nifti1Image(VOXELS, AXIAL)
    for axes, flips in itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    ):
        nibabel.save(
            image.as_reoriented(np.transpose([axes, flips])), path := tmp_path / "scan.nii"
        )
        assert (read_file(path).slices == VOXELS).all()
        assert model.predict(path).lesions == expected.lesions


def generate_z_scored_volume():
    inside = VOXELS > 12
    return np.where(inside, (VOXELS - VOXELS[inside].mean()) / VOXELS[inside].std(), 0)


def save_nrrd(directory):
    lps = LPS_TO_RAS @ AXIAL
    header = {
        "space": "left-posterior-superior",
        "space directions": lps[:3, :3].T,
        "space origin": lps[:3, 3],
    }
    nrrd.write(str(directory / "scan.nrrd"), VOXELS, header)
    return directory / "scan.nrrd"


def save_rescaled_series(directory):
    for index, pixels in enumerate(VOXELS):
        factor = 2 ** (index % 3)
        save_dicom(
            directory / f"{index}.dcm",
            build_dicom(pixels * factor, index, RescaleSlope=1 / factor, RescaleIntercept=0),
        )
    return directory


def save_zip(directory):
    with zipfile.ZipFile(directory / "study.zip", "w") as archive:
        for file in save_series(directory / "files", VOXELS).iterdir():
            archive.write(file, f"top/étude/{file.name}")
        archive.writestr("__MACOSX/top/._IM000", "junk")
    return directory / "study.zip"


@pytest.mark.parametrize(
    "save",
    [
        lambda directory: save_nifti(directory / "a.nii", VOXELS[..., None]),
        lambda directory: save_nifti(
            directory / "a.NII.GZ", (VOXELS - VOXELS.mean()) / VOXELS.std()
        ),
        lambda directory: save_nifti(directory / "a.nii", np.where(VOXELS > 0, VOXELS, np.nan)),
        lambda directory: save_series(directory, VOXELS),
        lambda directory: save_enhanced(directory / "a.dcm", VOXELS),
        save_nrrd,
        save_rescaled_series,
        save_zip,
    ],
)
def test_other_ways_to_save_a_volume(model, tmp_path, expected, save):
    assert_same_finding(model.predict(save(tmp_path)), expected)


def test_z_scoring_inside_a_mask_leaves_a_dark_background(tmp_path):
    slices = read_file(save_nifti(tmp_path / "a.nii", generate_z_scored_volume())).slices
    assert slices[0, 0, 0] == slices.min() < 0


def test_four_dimensions_are_named(model, tmp_path):
    assert (
        "4-D" in model.predict(save_nifti(tmp_path / "a.nii", np.stack([VOXELS] * 2, -1))).message
    )
    save_series(tmp_path / "echoes", VOXELS[:3], "A")
    assert "4-D" in model.predict(save_series(tmp_path / "echoes", VOXELS[:3], "B")).message


def test_contrast_t1_is_preferred_and_other_objects_are_skipped(model, tmp_path, expected):
    for number, name in enumerate(["AX T2", "T1 pre", "t1_mprage_post", "FLAIR"], 1):
        voxels = VOXELS if "post" in name else generate_volume([])[0]
        save_series(
            tmp_path,
            voxels,
            f"S{number}",
            SeriesInstanceUID=f"1.2.{number}",
            SeriesNumber=number,
            SeriesDescription=name,
        )
    report = build_dicom(VOXELS[0], SOPClassUID=uid.BasicTextSRStorage, Modality="SR")
    del report.Rows, report.PixelData
    save_dicom(tmp_path / "DICOMDIR", report)
    (tmp_path / "README.txt").write_text("notes")
    assert_same_finding(finding := model.predict(tmp_path), expected)
    assert finding.series == "3 t1_mprage_post" and finding.sequences[0] == "T1c"
    assert "secret" not in json.dumps(finding.to_dict()).lower()


@pytest.mark.parametrize(
    "tags", [{"SeriesDescription": "ax_flair"}, {"EchoTime": 100, "RepetitionTime": 4000}]
)
def test_another_sequence_is_never_ok(model, tmp_path, tags):
    finding = model.predict(save_series(tmp_path, VOXELS, **tags))
    assert finding.status == "uncertain" and "not contrast T1" in finding.message


def test_missing_slices_keep_their_neighbors_positioned(model, tmp_path, expected):
    for index in [*range(3), *range(6, 24)]:
        save_dicom(tmp_path / f"{index}.dcm", build_dicom(VOXELS[index], index))
    finding = model.predict(tmp_path)
    assert finding.status == "uncertain" and "unevenly" in finding.message
    assert finding.lesions[0].center_mm == pytest.approx(expected.lesions[0].center_mm, abs=0.3)


def test_other_modalities_and_syntaxes_are_refused_by_name(model, tmp_path):
    finding = model.predict(save_series(tmp_path / "ct", VOXELS, Modality="CT"))
    assert finding.status == "rejected" and "CT" in finding.message
    video = build_dicom(VOXELS[0], PixelData=encapsulate([b"00"]))
    video.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    assert "MPEG2" in model.predict(save_dicom(tmp_path / "video.dcm", video)).message


def test_bundled_samples_read_or_say_why_not():
    samples = [
        *Path(pydicom.__file__).parent.glob("data/test_files/MR_*.dcm"),
        *Path(nibabel.__file__).parent.glob("tests/data/*"),
    ]
    results = {}
    for source in (source for path in samples for source in find_studies(path)):
        try:
            results[source.primary.path.name] = source.read().primary.slices
        except InputError as error:
            results[source.primary.path.name] = error.cause
    expected_pixels = pydicom.dcmread(pydicom.examples.get_path("mr")).pixel_array
    small = [value for name, value in results.items() if name.startswith("MR_small")]
    assert len(small) >= 7 and all((value == expected_pixels).all() for value in small)
    assert "cut short" in results["MR_truncated.dcm"]
    assert results["anatomical.nii"].shape == (25, 41, 33)
    assert "4-D" in results["example4d.nii.gz"] and "4-D" in results["functional.nii"]


def test_zips_stay_in_their_directory_and_under_their_limit(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../outside.png", bytes(5000))
    with pytest.raises(InputError, match="past the limit"):
        extract_archive(path, tmp_path / "in", limit=4000)
    with pytest.raises(InputError, match="points outside"):
        extract_archive(path, tmp_path / "in")
    assert [file.name for file in tmp_path.iterdir()] == ["a.zip"]
