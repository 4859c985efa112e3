import shutil

import numpy as np
import pytest
from helpers import build_dicom, generate_head, save_dicom
from PIL import Image

import tumorscope
from tumorscope.datasets.dataset import load_dataset
from tumorscope.datasets.manifest import read_manifest
from tumorscope.runs.patients import (
    PATIENTS_FILE,
    PatientRecorder,
    build_identity,
    identify_slice_patients,
    match_patients,
)
from tumorscope.utils.files import write_csv


def create_dataset(directory, labels_by_patient):
    directory.mkdir(parents=True)
    rows = []
    for index, (patient, label) in enumerate(labels_by_patient.items()):
        Image.fromarray(generate_head(label, seed=900 + index)[0]).save(directory / f"{index}.png")
        rows.append({"path": f"{index}.png", "label": label, "patient": patient})
    write_csv(directory / "data.csv", rows)
    return load_dataset(read_manifest(directory / "data.csv"))


def record_patients(directory, labels_by_patient, parents=()):
    dataset = create_dataset(directory / "data", labels_by_patient)
    PatientRecorder(dataset).write(directory, np.arange(len(dataset.slices)), parents)
    return directory


def find_known(directory, labels_by_patient):
    identities = [build_identity(*item) for item in labels_by_patient.items()]
    matches = match_patients(directory / "model.onnx", identities)
    return np.array(list(labels_by_patient))[matches.is_known].tolist(), " ".join(matches.notes)


def test_ids_are_recognized_in_any_case_and_stored_only_as_salted_hashes(tmp_path):
    patients = {"MRN-4471-022": "glioma", "Unknown": "glioma"}
    first, second = (record_patients(tmp_path / name, patients) for name in "ab")
    lookup = {"mrn-4471-022": "notumor", "MRN-4471-023": "glioma", "unknown": "glioma"}
    assert find_known(first, lookup) == (["mrn-4471-022"], "")
    content = (first / PATIENTS_FILE).read_text()
    assert "4471-022" not in content and build_identity("MRN-4471-022", "").key not in content
    assert content != (second / PATIENTS_FILE).read_text()


def test_a_manifest_id_matches_the_same_id_in_a_dicom_tag(tmp_path):
    record_patients(tmp_path, {"AB-123456": "glioma"})
    save_dicom(tmp_path / "new/a.dcm", build_dicom(generate_head()[0], PatientID="AB-123456"))
    write_csv(tmp_path / "new/data.csv", [{"path": "a.dcm", "label": "glioma"}])
    identities = identify_slice_patients(load_dataset(read_manifest(tmp_path / "new/data.csv")))
    assert match_patients(tmp_path / "model.onnx", identities).is_known.tolist() == [True]


def test_patients_are_inherited_through_every_generation(tmp_path):
    first = record_patients(tmp_path / "a", {"first-00001": "glioma"})
    second = record_patients(tmp_path / "b", {"second-00001": "glioma"}, [first])
    third = record_patients(tmp_path / "c", {"third-00001": "glioma"}, [second, second])
    lookup = {f"{name}-00001": "glioma" for name in ("first", "second", "third", "fourth")}
    assert find_known(third, lookup) == (list(lookup)[:3], "")
    orphan = record_patients(
        tmp_path / "d", {"d-00001": "glioma"}, [first, tmp_path / "released-run"]
    )
    known, notes = find_known(orphan, lookup)
    assert known == ["first-00001"] and "may go unrecognized" in notes


def test_counters_match_unless_their_diagnoses_show_another_numbering(tmp_path):
    record_patients(tmp_path, {"1": "glioma", "2": "glioma", "3": "notumor", "X-98765": "glioma"})
    known, notes = find_known(tmp_path, {"1": "yes", "2": "glioma", "3": "glioma", "4": "glioma"})
    assert known == ["1", "2", "3"] and "prefix their IDs" in notes
    unrelated = {"1": "healthy", "2": "glioma", "3": "glioma", "X-98765": "notumor"}
    known, notes = find_known(tmp_path, unrelated)
    assert known == ["X-98765"] and "taken for other patients" in notes


def test_a_run_without_the_file_is_searched_for_ids_in_its_training_paths(run, tmp_path):
    shutil.copy(run.folder / "metrics.json", tmp_path)
    folds = {"BraTS_007/BraTS_007_t1ce.nii": 1, "BraTS_008/t1ce.nii": 0, "sub-12_T1w/003.png": 2}
    constant = {"slice": "", "group": 0, "validates": "", "picture": 0}
    rows = [{"path": path, "fold": fold, **constant} for path, fold in folds.items()]
    write_csv(tmp_path / "splits.csv", rows)
    lookup = dict.fromkeys(["BraTS_007", "BraTS_008", "sub-12", "sub-1", "003"], "glioma")
    known, notes = find_known(tmp_path, lookup)
    assert known == ["BraTS_007", "sub-12"] and PATIENTS_FILE in notes


@pytest.mark.parametrize("content", ["[]", '{"tables": {"a": 1}}', '{"format_version": 9}', "{"])
def test_a_damaged_or_newer_file_is_refused_by_name(tmp_path, content):
    (tmp_path / PATIENTS_FILE).write_text(content)
    with pytest.raises(tumorscope.InputError, match=PATIENTS_FILE):
        find_known(tmp_path, {"a1": "glioma"})


def test_evaluate_leaves_out_a_new_image_of_a_training_patient(run, tmp_path):
    record_patients(tmp_path, {"MRN-4471-022": "glioma"})
    shutil.copy(run.model, tmp_path)
    create_dataset(tmp_path / "new", {"MRN-0000-001": "glioma", "MRN-4471-022": "glioma"})
    metrics = tumorscope.evaluate(tmp_path / "new/data.csv", model=tmp_path)
    assert metrics["files"] == 1
    assert metrics["exclusions"] == {"unreadable": 0, "training_image": 0, "training_patient": 1}
