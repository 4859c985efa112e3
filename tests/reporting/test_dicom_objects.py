import shutil
import subprocess

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
from helpers import build_dicom, generate_volume, save_dicom, save_enhanced, save_series
from lesion_helpers import build_result
from pydicom.sr.codedict import codes

from tumorscope.inference.finding import PredictionResult
from tumorscope.io.sources import find_studies
from tumorscope.reporting.finding_exports import read_masks, write_finding_files

VOXELS = generate_volume(range(4, 8), count=12)[0]


def save_slices_at(directory, heights):
    for index, height in enumerate(heights):
        dataset = build_dicom(VOXELS[index], ImagePositionPatient=[-80, -90, height])
        save_dicom(directory / f"{index}.dcm", dataset)
    return directory


SOURCES = {
    "series": lambda path: save_series(path, VOXELS),
    "healthy": lambda path: save_series(path, VOXELS),
    "transposed": lambda path: save_series(
        path, VOXELS.transpose(0, 2, 1), ImageOrientationPatient=[0, 1, 0, 1, 0, 0]
    ),
    "enhanced": lambda path: save_enhanced(path, VOXELS),
    "anonymized": lambda path: save_series(
        path, VOXELS, FrameOfReferenceUID=None, SliceThickness=None
    ),
    "gap": lambda path: save_slices_at(path, [0, 3, 6, 33, 36, 39, 42, 45, 48, 51, 54, 57]),
    "two spacings": lambda path: save_slices_at(path, [0, 3, 6, 9, 12, 15, 20, 25, 30, 35, 40, 45]),
    "single": lambda path: save_dicom(path, build_dicom(VOXELS[5])),
    "single sagittal": lambda path: save_dicom(
        path, build_dicom(VOXELS[5], ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    ),
}


def export_result(directory, case, **options):
    """Write a result with two cores and edema. Return the result and the output directory."""
    (source,) = find_studies(SOURCES[case](directory / "scan"))
    scan = source.read().primary
    values = np.zeros(scan.slices.shape, np.uint8)
    if case != "healthy":
        slices = slice(4, 8) if scan.kind == "volume" else 0
        values[slices, 40:70, 25:50] = 2
        values[slices, 45:60, 30:42] = values[slices, 70:76, 85:90] = 1
    result = build_result(scan, values)
    write_finding_files(directory / "out", "scan", result, **options)
    return result, directory / "out"


@pytest.fixture(scope="module", params=SOURCES)
def exported(request, tmp_path_factory):
    return export_result(tmp_path_factory.mktemp("dicom"), request.param)


def read_segment_points(path):
    """Return the RAS position of each segment's voxels, from the frames' own attributes."""
    dataset = pydicom.dcmread(path)
    shared = dataset.SharedFunctionalGroupsSequence[0]
    directions = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    steps = directions[::-1] * np.array(shared.PixelMeasuresSequence[0].PixelSpacing)[:, None]
    frames = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
    points = {}
    for frame, group in zip(frames, dataset.PerFrameFunctionalGroupsSequence, strict=True):
        owner = group if "SegmentIdentificationSequence" in group else shared
        number = owner.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        origin = group.PlanePositionSequence[0].ImagePositionPatient
        points.setdefault(number, []).extend((np.argwhere(frame) @ steps + origin) * [-1, -1, 1])
    return {number: np.array(rows) for number, rows in points.items() if rows}


def test_seg_and_nifti_masks_lie_on_the_same_points(exported):
    result, out = exported
    segments = read_segment_points(out / "dicom/scan.seg.dcm")
    counts = [(result.mask == 1).sum(), (result.mask == 2).sum()]
    counts.append((result.compartments.values == 2).sum())
    assert [len(segments.get(number, ())) for number in (1, 2, 3)] == counts
    for number, points in segments.items():
        name, expected = ("masks", number) if number < 3 else ("compartments", 2)
        image = nibabel.load(out / name / "scan.nii.gz")
        values = np.asarray(image.dataobj)
        indices = nibabel.affines.apply_affine(np.linalg.inv(image.affine), points)
        assert np.allclose(indices, indices.round(), atol=0.01)
        assert (values[tuple(indices.round().astype(int).T)] == expected).all()
        center = nibabel.affines.apply_affine(image.affine, np.argwhere(values == expected).mean(0))
        assert center == pytest.approx(points.mean(0), abs=1.5)
    restored = read_masks(out, "scan", PredictionResult(result.finding, result.scan))
    assert np.array_equal(restored.mask, result.mask)


def test_the_report_references_each_lesion(exported):
    result, out = exported
    segmentation = highdicom.seg.segread(out / "dicom/scan.seg.dcm")
    report = highdicom.sr.srread(out / "dicom/scan.sr.dcm")
    groups = report.content.get_volumetric_roi_measurement_groups()
    long_axes = [group.get_measurements()[0].value for group in groups]
    assert long_axes == [lesion.diameters_mm[0] for lesion in result.finding.lesions]
    assert report.PatientID == segmentation.PatientID == "SECRET-77"
    assert "research" in report.SeriesDescription and "research" in segmentation.SeriesDescription


def test_compartments_laterality_and_corrections_are_coded(tmp_path):
    result, out = export_result(tmp_path, "series", is_corrected=True)
    segments = highdicom.seg.segread(out / "dicom/scan.seg.dcm").SegmentSequence
    assert [(item.segment_label, item.segmented_property_type) for item in segments] == [
        ("Tumor core, lesion 1", codes.SCT.Neoplasm),
        ("Tumor core, lesion 2", codes.SCT.Neoplasm),
        ("Edema (whole tumor without core)", codes.SCT.Edema),
    ]
    assert segments[0].SegmentAlgorithmType == "SEMIAUTOMATIC"
    content = highdicom.sr.srread(out / "dicom/scan.sr.dcm").content
    groups = content.get_volumetric_roi_measurement_groups()
    lateralities = [group.finding_sites[0].laterality for group in groups]
    assert lateralities == [codes.SCT.Right, codes.SCT.Left]
    (overall,) = content.get_image_measurement_groups()
    values = {item.name.meaning: item.value for item in overall.get_measurements()}
    assert values["Whole tumor volume"] == result.finding.whole_volume_ml
    assert values["Tumor core volume"] == result.finding.core_volume_ml


def test_a_label_set_by_a_person_needs_no_probabilities(tmp_path):
    (source,) = find_studies(SOURCES["single"](tmp_path / "scan"))
    scan = source.read().primary
    values = np.zeros(scan.slices.shape, np.uint8)
    result = build_result(scan, values, label="tumor", probabilities=None)
    assert "dicom/scan.sr.dcm" in write_finding_files(tmp_path, "scan", result)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
@pytest.mark.parametrize(("suffix", "iod"), [("seg", "Segmentation"), ("sr", "SR")])
def test_dciodvfy_finds_no_error(exported, suffix, iod):
    path = exported[1] / f"dicom/scan.{suffix}.dcm"
    messages = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr
    assert iod in messages
    assert not [line for line in messages.splitlines() if line.startswith("Error")]
