"""A run's results are written from the stored model's answers, so nothing is trained."""

import shutil
from dataclasses import asdict

import numpy as np
import pytest
from helpers import generate_volume, read_rows, save_nifti
from scoring_helpers import read_page_texts

import tumorscope
from tumorscope.cli.printing import print_run_summary
from tumorscope.evaluation.slices import score_slices
from tumorscope.evaluation.studies import score_studies
from tumorscope.recipes.loading import load_recipe
from tumorscope.reporting.run_report import write_results
from tumorscope.runs.directory import FOLD_RESULT_NAME
from tumorscope.runs.patients import build_identity, match_patients
from tumorscope.runs.planning import create_plan
from tumorscope.utils.files import write_csv, write_json


def write_sources(directory, outside):
    """Write one source of slices, with untyped tumors, and one of volumes."""
    rows = [
        row | {"path": outside.parent / row["path"], "mask": "", "site": "AB"[index // 2 % 2]}
        for index, row in enumerate(read_rows(outside))
    ]
    for row in rows[:6]:
        row["label"] = "yes"
    write_csv(directory / "private-slices.csv", rows)
    rows = []
    for seed in range(1, 5):
        voxels, mask = generate_volume(range(1, 4) if seed % 2 else [], count=8, seed=seed)
        row = {"path": save_nifti(directory / f"{seed}.nii", voxels).name, "label": "notumor"}
        row |= {"patient": f"MRN-0000{seed}", "mask": ""}
        if mask.any():
            row |= {"label": "glioma", "mask": save_nifti(directory / f"m{seed}.nii", mask).name}
        rows.append(row)
    write_csv(directory / "private-volumes.csv", rows)
    return [directory / "private-slices.csv", directory / "private-volumes.csv"]


@pytest.fixture(scope="module")
def finished_run(outside, run, model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run-report")
    settings = {"split.folds": 2, "split.validation": 0.3, "data.three_planes": False}
    recipe = load_recipe("default", settings | {"thresholds.target_sensitivity": 0.95})
    plan = create_plan(write_sources(directory, outside), recipe, cv=2)
    finished = tumorscope.Run(directory / "run")
    for fold, split in plan.splits.items():
        entries = [plan.dataset.slices[index] for index in split.test]
        volume_rows = {entry.row.path: entry.row for entry in entries if entry.index is not None}
        predictions = score_slices(model.file, plan.dataset, plan.grouping, split.test, fold=fold)
        result = {
            "predictions": [asdict(row) for row in predictions],
            "studies": [s.to_dict() for s in score_studies(model.file, volume_rows.values())],
            "history": [],
            **dict.fromkeys(("parameters", "steps", "outlined", "seconds", "cpu_seconds"), 0),
        }
        write_json(finished.get_fold_directory(fold) / FOLD_RESULT_NAME, result)
        shutil.copy(run.model, finished.get_fold_directory(fold))
    write_results(finished, plan, recipe, {}, {})
    return finished


def test_each_source_and_subgroup_is_scored(finished_run, capsys):
    metrics, rows = finished_run.metrics, read_rows(finished_run.folder / "predictions.csv")
    assert list(metrics["sources"]) == ["private-slices", "private-volumes"]
    is_correct = [
        row["predicted"] == row["label"]
        or (row["label"] == "yes" and row["predicted"] not in ("", "notumor"))
        for row in rows
        if row["path"].startswith("private-slices/")
    ]
    source = metrics["sources"]["private-slices"]
    assert source["files"] == 48 and metrics["untyped_tumors"] == 6
    assert source["accuracy"]["value"] == pytest.approx(np.mean(is_correct))
    assert [metrics["subgroups"]["site"][site]["files"] for site in "AB"] == [24, 24]
    print_run_summary(finished_run)
    assert "Accuracy on private-volumes: " in capsys.readouterr().out


def test_volumes_are_also_scored_as_studies(finished_run):
    metrics, rows = finished_run.metrics, read_rows(finished_run.folder / "studies.csv")
    assert sorted(row["label"] for row in rows) == ["glioma"] * 2 + ["notumor"] * 2
    dice = [float(row["dice"]) for row in rows if row["label"] == "glioma"]
    assert metrics["dice_3d"] == pytest.approx(np.mean(dice)) and metrics["patients"]["count"] == 4
    roc = read_rows(finished_run.folder / "tables/roc_studies.csv")
    assert {float(row["sensitivity"]) for row in roc} <= {0, 0.5, 1} and roc
    assert "Cohort: 4 studies of 4 patients" in finished_run.report.read_text(encoding="utf-8")


def test_the_methods_give_patients_exclusions_masks_and_augmentation(finished_run):
    methods = (finished_run.folder / "methods.md").read_text(encoding="utf-8")
    for expected in (
        "from 2 sources, with 28 known patients",
        "No input was left out",
        "every non-zero mask value",
        "was augmented with left-right flips",
        "for a sensitivity of 95%",
    ):
        assert expected in methods


def test_no_path_is_shareable_and_no_patient_id_is_stored(finished_run):
    for text in read_page_texts(finished_run.folder / "report-shareable.html"):
        assert not any(part in text for part in ("private-", ".png", ".nii"))
    for file in finished_run.folder.rglob("*.*"):
        assert b"mrn-0000" not in file.read_bytes().lower()


def test_each_model_file_knows_exactly_its_own_patients(finished_run):
    identities = [build_identity(f"MRN-0000{seed}", "glioma") for seed in range(1, 5)]
    first, second = (
        match_patients(finished_run.get_fold_directory(fold) / "model.onnx", identities).is_known
        for fold in (0, 1)
    )
    assert (first != second).all()
    assert match_patients(finished_run.model, identities).is_known.all()
