import json

import nibabel
import numpy as np
import pytest
from helpers import generate_volume, read_rows, run_cli, save_nifti, save_series
from lesion_helpers import build_geometry, draw_ellipsoid, draw_head

import tumorscope

GEOMETRY = build_geometry((44, 70, 60))
HEAD = draw_head(GEOMETRY).slices
SMALL = draw_ellipsoid(GEOMETRY, (25, 0, 0), 8)
LARGE = draw_ellipsoid(GEOMETRY, (25, 0, 0), 13)
NEW = draw_ellipsoid(GEOMETRY, (-25, 10, 10), 6)
VOXEL_ML = 0.008


@pytest.fixture(autouse=True)
def studies(tmp_path, monkeypatch):
    """Two dates in the working directory. On the second, the head is 20 mm further forward."""
    monkeypatch.chdir(tmp_path)
    shifted = GEOMETRY.affine.copy()
    shifted[1, 3] += 20
    for name, mask, affine in (("before", SMALL, GEOMETRY.affine), ("after", LARGE | NEW, shifted)):
        save_nifti(f"{name}.nii", HEAD, affine)
        save_nifti(f"{name}_seg.nii", mask, affine)
    save_nifti("empty.nii", SMALL & False, shifted)


def list_volumes(patient):
    return [date["volume_ml"] for date in patient["dates"]]


def test_masks_give_exact_volumes_aligned_images_and_a_report(tmp_path):
    masks = ("--mask", "before_seg.nii", "--mask", "after_seg.nii")
    result = run_cli("track", "before.nii", "after.nii", *masks, "--out", "out")
    assert result.returncode == 0
    assert all(text in result.stdout for text in ("grown", "new", "RANO size threshold"))
    (patient,) = json.loads((tmp_path / "out/track.json").read_text())["patients"]
    expected = [SMALL.sum() * VOXEL_ML, (LARGE | NEW).sum() * VOXEL_ML]
    assert list_volumes(patient) == pytest.approx(expected, abs=1e-6)
    assert [float(row["volume_ml"]) for row in read_rows("out/dates.csv")] == list_volumes(patient)
    rows = [(row["lesion"], row["side"], row["change"]) for row in read_rows("out/lesions.csv")]
    assert rows == [
        ("1", "right", ""),
        ("1", "right", "grown"),
        ("2", "left", ""),
        ("2", "left", "new"),
    ]

    aligned = nibabel.load("out/aligned/patient-1_date-2.nii.gz")
    assert np.allclose(aligned.affine, GEOMETRY.affine)
    assert np.corrcoef(aligned.get_fdata().ravel(), HEAD.ravel())[0, 1] > 0.98
    for directory in ("masks", "aligned/masks"):
        ids = nibabel.load(f"out/{directory}/patient-1_date-2.nii.gz").dataobj
        assert np.array_equal(ids, LARGE + 2 * NEW)
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert page.count("data:image/jpeg") == 4 and "data:image/svg" in page
    assert "progressive" not in page.lower() and "partial response" not in page.lower()


def test_a_manifest_orders_dates_and_keeps_going_after_a_bad_patient(tmp_path):
    (tmp_path / "cohort.csv").write_text(
        "path,mask,patient,date\n"
        "after.nii,empty.nii,<Secret>,2020-03-01\n"
        "before.nii,before_seg.nii,<Secret>,2020-01-01\n"
        "before.nii,before_seg.nii,one date,2020-01-01\n"
        "before.nii,before_seg.nii,damaged,2020-01-01\n"
        "absent.nii,after_seg.nii,damaged,2020-02-01\n"
    )
    content = tumorscope.track("cohort.csv", out="out")
    (patient,) = content["patients"]
    assert [date["days"] for date in patient["dates"]] == [0, 60]
    assert patient["lesions"][0]["sizes"][1]["from_first"]["change"] == "vanished"
    assert [error["patient"] for error in content["errors"]] == ["damaged"]
    assert content["skipped"] == ["before.nii"]
    assert "absent.nii" in content["errors"][0]["message"]
    assert "&lt;Secret&gt;" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    shareable = (tmp_path / "out/report-shareable.html").read_text(encoding="utf-8")
    assert not any(text in shareable for text in ("Secret", "2020-", ".nii", "image/jpeg"))


def save_patient_directory(directory, first_name, second_name):
    directory.mkdir()
    for name, mask in ((first_name, SMALL), (second_name, LARGE)):
        save_nifti(directory / f"{name}.nii", HEAD, GEOMETRY.affine)
        save_nifti(directory / f"{name}_seg.nii", mask, GEOMETRY.affine)
    return directory


@pytest.mark.parametrize("names", [("visit2", "visit10"), ("2019-12-01", "2020-01-15")])
def test_a_directory_is_ordered_by_number_and_its_masks_are_used(tmp_path, names):
    (patient,) = tumorscope.track(save_patient_directory(tmp_path / "p", *names))["patients"]
    assert list_volumes(patient) == pytest.approx([SMALL.sum() * VOXEL_ML, LARGE.sum() * VOXEL_ML])


@pytest.mark.parametrize("names", [("before", "after"), ("15-12-2019", "01-01-2020")])
def test_a_directory_without_an_order_is_refused(tmp_path, names):
    with pytest.raises(tumorscope.UsageError, match="earliest first"):
        tumorscope.track(save_patient_directory(tmp_path / "p", *names))


def test_predicted_outlines_follow_dicom_studies_by_date(model, tmp_path):
    for name, lesion_slices, date in (
        ("a", range(6, 18), "20210101"),
        ("b", range(9, 15), "20200101"),
    ):
        voxels = generate_volume(lesion_slices)[0]
        save_series(tmp_path / name, voxels, StudyDate=date, StudyInstanceUID=f"1.2.3.{date}")
    (patient,) = tumorscope.track(["a", "b"], model=model, out="out")["patients"]
    findings = tumorscope.predict(["b", "a"], model=model)
    expected = [sum(lesion.volume_ml for lesion in finding.lesions) for finding in findings]
    assert list_volumes(patient) == pytest.approx(expected, abs=0.02)
    assert [date["path"] for date in patient["dates"]] == ["b", "a"]
    assert patient["dates"][1]["from_first"]["change"] == "grown"
    assert not any(b"SECRET" in path.read_bytes() for path in (tmp_path / "out").glob("*.*"))


def test_two_patients_are_not_compared(tmp_path):
    for name in "ab":
        save_series(tmp_path / name, generate_volume([], count=4)[0], PatientID=name)
    with pytest.raises(tumorscope.UsageError, match="different patient IDs"):
        tumorscope.track(["a", "b"])


@pytest.mark.parametrize(
    ("studies_argument", "options", "message"),
    [
        (["before.nii"], {}, "two or more studies"),
        (["before.nii", "absent.nii"], {}, "absent.nii"),
        (["before.nii", "after.nii"], {"masks": ["before_seg.nii"]}, "once for each study"),
        (["before.nii", "after.nii"], {"compartment": "edema"}, "'core' or 'whole'"),
        (["before.nii", "cohort.csv"], {}, "only input"),
        (
            ["before.nii", "after.nii"],
            {"masks": ["before_seg.nii", "after_seg.nii"], "mask_labels": [4]},
            "no label 4",
        ),
    ],
)
def test_bad_requests_name_their_cause_and_write_nothing(
    tmp_path, studies_argument, options, message
):
    with pytest.raises(tumorscope.TumorscopeError, match=message):
        tumorscope.track(studies_argument, out="out", **options)
    assert not (tmp_path / "out").exists()


def test_single_slices_are_refused(model):
    voxels = generate_volume()[0]
    with pytest.raises(tumorscope.InputError, match="needs a volume"):
        tumorscope.track([voxels[10], voxels[11]], model=model)


@pytest.mark.parametrize(("step", "note_count"), [(1, 0), (2, 1)])
def test_a_change_of_slice_spacing_is_named(model, tmp_path, step, note_count):
    voxels = generate_volume(range(6, 18))[0]
    earlier = tumorscope.Volume(voxels, (4, 2, 2))
    later = tumorscope.Volume(voxels[::step], (4 * step, 2, 2))
    (patient,) = tumorscope.track([earlier, later], model=model)["patients"]
    assert sum("4 to 8 mm apart" in note for note in patient["notes"]) == note_count
