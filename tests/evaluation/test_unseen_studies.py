"""Cohorts are scored with a thresholding stand-in for the network, so every value is known."""

import json
import shutil
import weakref
from collections import Counter

import numpy as np
import pytest
from helpers import generate_head, generate_volume, read_rows, save_nifti
from PIL import Image
from scoring_helpers import read_page_texts

import tumorscope
from tumorscope.cli.printing import print_evaluation_summary
from tumorscope.core.label_map import LabelMap
from tumorscope.datasets.dataset import load_dataset
from tumorscope.datasets.manifest import read_manifest
from tumorscope.evaluation import studies, unseen_studies
from tumorscope.inference.finding import Finding, PredictionResult
from tumorscope.io.sources import SeriesSource
from tumorscope.runs.patients import PatientRecorder
from tumorscope.utils.files import write_csv

LESION_VALUE = 300
VOXEL_ML = 3 * 1.4 * 1.2 / 1000
LESION, HALF_LESION = np.s_[2:6, 40:60, 40:60], np.s_[2:4, 40:60, 40:60]


def predict_by_threshold(model_file, name, study):
    core = study.primary.slices == LESION_VALUE
    label = "glioma" if core.any() else "notumor"
    probabilities = {each: 0.97 if each == label else 0.01 for each in model_file.metadata.classes}
    sequences = [sequence.value for sequence in study.series]
    finding = Finding(name, "volume", "ok", "", label, probabilities, sequences=sequences)
    compartments = LabelMap.from_masks(core, None, study.primary.geometry)
    return PredictionResult(finding, study.primary, core, compartments=compartments, study=study)


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    for module in (studies, unseen_studies):
        monkeypatch.setattr(module, "predict_with_warnings", predict_by_threshold)


def write_study(directory, seed, *, visible=None, outlined=None, sequences=("T1c",), **cells):
    """Write a study whose scans show `visible` and whose mask has `outlined`; return its rows."""
    voxels = generate_volume([], count=8, seed=seed)[0]
    if visible:
        voxels[visible] = LESION_VALUE
    mask_name = ""
    if outlined:
        mask = np.zeros(voxels.shape, np.uint8)
        mask[outlined] = 1
        mask_name = save_nifti(directory / f"outline{seed}.nii", mask).name
    return [
        {"path": save_nifti(directory / f"secret{seed}-{index}.nii", voxels + index).name}
        | {"mask": mask_name, "sequence": sequence, "date": "2020-01-01", "site": "", **cells}
        for index, sequence in enumerate(sequences)
    ]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cohort")
    tumor = {"label": "glioma", "outlined": LESION}
    control = {"label": "healthy"}
    all_sequences = ("T1c", "T1", "T2", "FLAIR")
    specifications = [
        dict(tumor, patient="ann", site="A", visible=LESION, sequences=all_sequences),
        dict(tumor, patient="ann", site="A", visible=HALF_LESION, date="2021-01-01"),
        dict(tumor, patient="bob", site="B"),
        dict(control, patient="cat", site="A"),
        dict(control, patient="dan", site="B", visible=HALF_LESION),
        dict(tumor, patient="eve", site="B", outlined=np.s_[:0]),
    ]
    rows = [
        row
        for seed, specification in enumerate(specifications, 1)
        for row in write_study(directory, seed, **specification)
    ]
    write_csv(directory / "cohort.csv", rows)
    return directory / "cohort.csv"


def test_a_cohort_is_scored_per_study_and_per_patient(cohort, model, tmp_path, capsys):
    metrics = tumorscope.evaluate(cohort, model=model, out=tmp_path)
    assert metrics == json.loads((tmp_path / "metrics.json").read_bytes())
    assert (metrics["unit"], metrics["files"], metrics["patients"]["count"]) == ("studies", 5, 4)
    assert metrics["dice_3d"] == pytest.approx((1 + 2 / 3 + 0) / 3)
    assert [metrics["patients"][key]["value"] for key in ("sensitivity", "specificity")] == [
        0.5
    ] * 2
    lesions = metrics["cohort"]["lesions"]
    assert (lesions["detected"], lesions["reference"], lesions["false"]) == (2, 3, 1)
    assert lesions["false_per_study"]["value"] == pytest.approx(0.2)
    bias_ml = metrics["cohort"]["volume_agreement"]["bias_ml"]
    assert bias_ml == pytest.approx(-800 * VOXEL_ML, abs=1e-3)
    assert [row["accuracy"]["value"] for row in metrics["subgroups"]["site"].values()] == [1, 0]
    assert metrics["exclusions"]["unreadable"] == 1 and "secret6" in metrics["unreadable"][0]

    columns = ("patient", "label", "predicted", "volume_ml", "reference_volume_ml", "hd95_mm")
    assert [[row[key] for key in columns] for row in read_rows(tmp_path / "studies.csv")] == [
        ["ann", "glioma", "glioma", "8.064", "8.064", "0.0"],
        ["ann", "glioma", "glioma", "4.032", "8.064", "6.0"],
        ["bob", "glioma", "notumor", "0.0", "8.064", ""],
        ["cat", "notumor", "notumor", "0.0", "0.0", ""],
        ["dan", "notumor", "glioma", "4.032", "0.0", ""],
    ]
    methods = (tmp_path / "methods.md").read_text(encoding="utf-8")
    for expected in ("5 studies (3 glioma, 2 notumor) of 4 patients", "Left out: 1 study unread"):
        assert expected in methods
    for name in ("figures/calibration.svg", "figures/volumes.svg", "tables/subgroups.csv"):
        assert (tmp_path / name).stat().st_size
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("image/jpeg") == 2
    for text in (*read_page_texts(tmp_path / "report-shareable.html"), methods):
        assert "secret" not in text and "image/jpeg" not in text and ">ann<" not in text
    print_evaluation_summary(metrics)
    assert "Accuracy on 5 studies: 60.0%" in capsys.readouterr().out


def test_each_series_is_read_once_and_one_study_is_held_at_a_time(cohort, model, monkeypatch):
    read_counts, references, held_counts = Counter(), [], []
    read_series = SeriesSource.read

    def read_counted(source):
        read_counts[source.path.name] += 1
        return read_series(source)

    def predict_counted(model_file, name, study):
        held_counts.append(sum(reference() is not None for reference in references))
        references.append(weakref.ref(study.primary.slices))
        return predict_by_threshold(model_file, name, study)

    monkeypatch.setattr(SeriesSource, "read", read_counted)
    monkeypatch.setattr(unseen_studies, "predict_with_warnings", predict_counted)
    tumorscope.evaluate(cohort, model=model)
    assert list(read_counts.values()) == [1] * 9 and held_counts == [0] * 5


def test_a_study_with_a_training_image_takes_its_patient_out(model, manifest, run, tmp_path):
    learned = next(row for row in read_rows(run.folder / "splits.csv") if row["fold"] == "1")
    pixels = np.asarray(Image.open(manifest.parent / learned["path"]))
    rows = [
        *write_study(tmp_path, 1, label="glioma", patient="ann", date="2021-01-01"),
        *write_study(tmp_path, 2, label="glioma", patient="ann"),
        *write_study(tmp_path, 3, label="glioma", patient="bob"),
    ]
    save_nifti(tmp_path / rows[1]["path"], np.stack([pixels] * 8))
    write_csv(tmp_path / "data.csv", rows)
    metrics = tumorscope.evaluate(tmp_path / "data.csv", model=model)
    assert metrics["exclusions"] == {"unreadable": 0, "training_image": 1, "training_patient": 1}
    assert metrics["files"] == 1


def test_slices_are_not_scored_together_with_studies(model, tmp_path):
    Image.fromarray(generate_head()[0]).save(tmp_path / "slice.png")
    rows = [*write_study(tmp_path, 1, label="glioma"), {"path": "slice.png", "label": "glioma"}]
    write_csv(tmp_path / "data.csv", rows)
    with pytest.raises(tumorscope.UsageError, match="mixes slices with whole studies"):
        tumorscope.evaluate(tmp_path / "data.csv", model=model)


def test_study_scores_survive_json_and_hold_no_patient_id(cohort, model):
    scores = studies.score_studies(model.file, read_manifest(cohort).rows)
    text = json.dumps([score.to_dict() for score in scores])
    assert list(map(studies.StudyScore.from_dict, json.loads(text))) == scores
    assert len(scores) == 6 and '"ann"' not in text


def test_a_mask_label_that_the_mask_lacks_is_refused_with_its_labels(model, tmp_path):
    write_csv(tmp_path / "data.csv", write_study(tmp_path, 1, label="glioma", outlined=LESION))
    with pytest.raises(tumorscope.InputError, match=r"no label 4.*its labels are 1"):
        tumorscope.evaluate(tmp_path / "data.csv", model=model, mask_labels=[4])


def test_single_slices_in_a_volume_format_are_scored_as_slices(model, tmp_path):
    save_nifti(tmp_path / "slice.nii", generate_head()[0][None])
    write_csv(tmp_path / "data.csv", [{"path": "slice.nii", "label": "glioma"}])
    metrics = tumorscope.evaluate(tmp_path / "data.csv", model=model)
    assert (metrics["unit"], metrics["files"], metrics["cohort"]) == ("slices", 1, None)


def test_a_cohort_of_training_patients_gets_a_report_without_a_score(run, tmp_path, capsys):
    trained = write_study(tmp_path, 1, label="glioma", outlined=LESION, patient="MRN-123456")
    write_csv(tmp_path / "trained.csv", trained)
    dataset = load_dataset(read_manifest(tmp_path / "trained.csv"))
    PatientRecorder(dataset).write(tmp_path, np.arange(len(dataset.slices)))
    shutil.copy(run.model, tmp_path)
    flair = write_study(tmp_path, 2, label="glioma", sequences=["FLAIR"], patient="MRN-123456")
    write_csv(tmp_path / "flair.csv", flair)
    metrics = tumorscope.evaluate(tmp_path / "flair.csv", model=tmp_path, out=tmp_path / "out")
    assert (metrics["files"], metrics["accuracy"], metrics["dice_3d"]) == (0, None, None)
    assert read_rows(tmp_path / "out/left_out.csv")[0]["model_learned_from"] == "patient"
    print_evaluation_summary(metrics)
    assert "1 study of a patient that the model learned from" in capsys.readouterr().out
