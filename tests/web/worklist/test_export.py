import io
import zipfile

import numpy as np
import pytest
import tifffile
from helpers import build_dicom, read_rows, save_dicom, save_series
from web.support import (
    LARGE_CORE,
    VOXEL_ML,
    encode_slice,
    generate_voxels,
    list_uploads,
    save_study,
)

import tumorscope
from tumorscope.datasets.manifest import read_manifest
from tumorscope.datasets.studies import group_rows_into_studies, read_study


def export(worklist, directory):
    response = worklist.request("GET", "/export").raise_for_status()
    zipfile.ZipFile(io.BytesIO(response.content)).extractall(directory)
    return directory


def read_studies(directory):
    rows = read_manifest(directory / "manifest.csv").rows
    return [read_study(members) for members in group_rows_into_studies(rows)]


def test_the_manifest_gives_the_corrected_masks_and_marks_the_changes(worklist, tmp_path):
    study = worklist.add(list_uploads(save_study(tmp_path / "study")))
    accepted = worklist.add([("files", ("=a.png", encode_slice()))])
    painted = worklist.add([("files", ("b.png", encode_slice(has_lesion=False)))])
    worklist.add([("files", ("c.png", encode_slice())), ("files", ("notes.txt", b"hello"))])
    assert worklist.correct(study, "reject_lesion", lesion=2)["has_unexported_review"]
    worklist.correct(accepted, "accept")
    worklist.correct(painted, "paint", runs=[[820, 4]], value=1)
    directory = export(worklist, tmp_path / "export")

    assert [
        (row["path"], row["review"], row["label"], row["changes"], row["left_out_of_manifest"])
        for row in read_rows(directory / "review.csv")
    ] == [
        ("study", "corrected", "glioma", "1 lesion rejected; 18 voxels removed", ""),
        ("'=a.png", "accepted", "glioma", "", ""),
        ("b.png", "corrected", "tumor", "label changed from no tumor to tumor; 4 pixels added", ""),
        ("c.png", "unreviewed", "glioma", "", ""),
        ("notes.txt", "unreviewed", "", "", "it was not read"),
    ]
    reviews = [row["review"] for row in read_rows(directory / "manifest.csv")]
    assert reviews == ["corrected", "corrected", "accepted", "corrected", "unreviewed"]
    assert float(read_rows(directory / "findings.csv")[0]["core_volume_ml"]) == 4.32
    (first, label_map), *slices = read_studies(directory)
    assert [sequence.value for sequence in first.series] == ["T1c", "FLAIR"]
    assert (label_map.core.sum(), label_map.whole.sum()) == (90, 450)
    assert [label_map.core.sum() for _, label_map in slices] == [30, 4, 30]
    assert not any(entry["has_unexported_review"] for entry in worklist.wait_for_entries())


@pytest.mark.parametrize("kind", ["series", "one DICOM", "float TIFF"])
def test_each_exported_scan_keeps_its_voxels_and_lies_under_its_mask(worklist, tmp_path, kind):
    voxels = generate_voxels(LARGE_CORE)
    source = tmp_path / "in"
    if kind == "series":
        save_series(source, voxels)
    elif kind == "one DICOM":
        orientation = {"ImageOrientationPatient": [0, 1, 0, 1, 0, 0]}
        save_dicom(source / "a.dcm", build_dicom(voxels[10], **orientation))
    else:
        source.mkdir()
        tifffile.imwrite(source / "a.tif", voxels[10].astype(np.float32) + 0.25)
    worklist.add(list_uploads(source))
    ((study, label_map),) = read_studies(export(worklist, tmp_path / "export"))
    assert label_map.core.any()
    np.testing.assert_array_equal(label_map.core, study.primary.slices > 200)
    assert study.primary.slices.max() == (250.25 if kind == "float TIFF" else 250)


def test_a_tumor_volume_without_an_outline_is_left_out_by_name(worklist, tmp_path):
    entry = worklist.add(list_uploads(save_study(tmp_path / "study", (), ())))
    worklist.correct(entry, "set_label", label="glioma")
    directory = export(worklist, tmp_path / "export")
    assert read_rows(directory / "manifest.csv") == []
    assert "needs an outline" in read_rows(directory / "review.csv")[0]["left_out_of_manifest"]


def test_the_viewer_and_track_measure_the_same_corrected_change(worklist, tmp_path):
    earlier = worklist.add(list_uploads(save_study(tmp_path / "first")))
    later = worklist.add(list_uploads(save_study(tmp_path / "second")))
    worklist.add([("files", ("slice.png", encode_slice()))])
    for entry, date in ((earlier, "2020-01-01"), (later, "2020-06-01")):
        worklist.correct(entry, "identify", patient="p1", date=date)
    worklist.correct(later, "reject_lesion", lesion=2)
    change = worklist.get(later, "change", earlier_id=earlier["id"]).json()
    assert [round(date["volume_ml"] / VOXEL_ML) for date in change["dates"]] == [108, 90]
    categories = [lesion["sizes"][1]["from_previous"]["change"] for lesion in change["lesions"]]
    assert categories == ["within_repeatability", "vanished"]

    manifest = export(worklist, tmp_path / "export") / "manifest.csv"
    (patient,) = tumorscope.track(manifest, out=tmp_path / "track")["patients"]
    assert [date["volume_ml"] for date in patient["dates"]] == [
        date["volume_ml"] for date in change["dates"]
    ]
