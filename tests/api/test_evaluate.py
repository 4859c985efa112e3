import json
import shutil

import numpy as np
import pytest
from helpers import generate_head, generate_volume, read_rows, run_cli, save_series
from PIL import Image

import tumorscope
from tumorscope.reporting import mistakes
from tumorscope.utils.files import write_csv


def write_relabeled(manifest, path, names):
    rows = read_rows(manifest)
    write_csv(
        path,
        [
            {"path": manifest.parent / r["path"], "label": names.get(r["label"], r["label"])}
            for r in rows
        ],
    )
    return path


def test_evaluate_prints_the_form_of_metrics_json(run, outside, tmp_path):
    result = run_cli("evaluate", outside, "--model", run.folder, "--json", "--out", tmp_path)
    metrics = json.loads(result.stdout)
    assert metrics == json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["files"] == 48 and metrics["accuracy"] >= 0.9 and metrics["dice"] > 0.6
    thresholds = [row for row in read_rows(tmp_path / "tables/roc.csv") if row["of"] == "glioma"]
    point, rows = thresholds[3], read_rows(tmp_path / "predictions.csv")
    gliomas = [float(row["p_glioma"]) for row in rows if row["label"] == "glioma"]
    expected = np.mean(np.array(gliomas) >= float(point["threshold"]))
    assert float(point["sensitivity"]) == pytest.approx(expected)
    comparison = tumorscope.compare([tmp_path], out=tmp_path / "comparison")
    assert comparison["leaderboard"][0]["accuracy"] == pytest.approx(
        metrics["per_file"]["accuracy"]
    )


def test_what_the_model_learned_from_is_left_out(run, manifest):
    metrics = tumorscope.evaluate(manifest, model=run)
    assert metrics["left_out"]["files"] == 160 - run.metrics["files"]
    assert [metrics[key] for key in ("accuracy", "dice")] == [
        run.metrics[key] for key in ("accuracy", "dice")
    ]


def test_an_emptied_class_leaves_recalls_and_no_headline(run, manifest, outside, tmp_path):
    learned = next(
        r["path"]
        for r in read_rows(run.folder / "splits.csv")
        if r["fold"] == "1" and "notumor" in r["path"]
    )
    shutil.copytree(outside.parent / "images/glioma", tmp_path / "data/yes")
    (tmp_path / "data/no").mkdir()
    Image.open(manifest.parent / learned).rotate(90).save(tmp_path / "data/no/copy.jpg", quality=80)
    metrics = tumorscope.evaluate(tmp_path / "data", model=run, out=tmp_path / "out")
    assert metrics["accuracy"] is None and metrics["recall"] == {"notumor": None, "tumor": 1.0}
    assert "No overall score" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_class_names_are_matched_mapped_or_refused(model, outside, tmp_path):
    expected = tumorscope.evaluate(outside, model=model)["accuracy"]
    data = write_relabeled(outside, tmp_path / "data.csv", {"glioma": "GBM", "notumor": "No Tumor"})
    with pytest.raises(
        tumorscope.UsageError, match=r"'GBM'.*glioma, meningioma, notumor, pituitary"
    ):
        tumorscope.evaluate(data, model=model)
    assert (
        tumorscope.evaluate(data, model=model, class_map={"gbm": "glioma"})["accuracy"] == expected
    )


def test_studies_are_joined_by_patient_id_and_scored_per_patient(model, tmp_path):
    for number, patient in enumerate(["007", "7", "NA", "stray"]):
        voxels = generate_volume(range(9, 15) if number == 0 else [], seed=5 + number)[0]
        save_series(tmp_path / "studies" / str(number), voxels, PatientID=patient)
    (table := tmp_path / "diagnoses.csv").write_text(
        "PatientID;Diagnosis\n007;glioma\n7;healthy\nNA;glioma\nabsent;glioma\n"
    )
    metrics = tumorscope.evaluate(
        table, model=model, studies=tmp_path / "studies", out=tmp_path / "out"
    )
    assert [metrics["patients"][key]["value"] for key in ("sensitivity", "specificity")] == [
        0.5,
        1.0,
    ]
    assert "line 5" in metrics["notes"][1]
    assert "stray" not in json.dumps(metrics)


def test_tumors_of_unknown_type_are_scored_beside_typed_ones(model, outside, tmp_path):
    data = write_relabeled(outside, tmp_path / "data.csv", {"meningioma": "yes"})
    metrics, typed = (tumorscope.evaluate(path, model=model) for path in (data, outside))
    assert metrics["untyped_tumors"] == 12 and metrics["recall"]["meningioma"] is None
    assert metrics["recall"]["glioma"] == typed["recall"]["glioma"]
    assert metrics["tumor_auc"] == typed["tumor_auc"] and metrics["accuracy"] >= typed["accuracy"]


def test_the_gallery_of_mistakes_outlines_only_the_chosen_mask_labels(model, tmp_path, monkeypatch):
    pixels, lesion = generate_head("glioma", seed=77)
    labels = lesion.astype(np.uint8)
    labels[:20, :20] = 2
    Image.fromarray(pixels).save(tmp_path / "scan.png")
    Image.fromarray(labels).save(tmp_path / "outline.png")
    row = {"path": "scan.png", "label": "pituitary", "mask": "outline.png"}
    write_csv(tmp_path / "data.csv", [row])
    drawn = []
    monkeypatch.setattr(mistakes, "encode_preview", lambda _, mask, __: drawn.append(mask) or b"")
    tumorscope.evaluate(tmp_path / "data.csv", model=model, mask_labels=[1], out=tmp_path / "out")
    assert ((drawn[0] > 0) == lesion).all()
    assert "counted as tumor were 1." in (tmp_path / "out/methods.md").read_text(encoding="utf-8")


def test_rejected_inputs_give_a_report_without_an_auc(model, tmp_path):
    for name in ("no/a.png", "yes/b.png"):
        (path := tmp_path / "data" / name).parent.mkdir(parents=True)
        Image.new("L", (99, 99)).save(path)
    metrics = tumorscope.evaluate(tmp_path / "data", model=model, out=tmp_path / "out")
    assert [metrics[key] for key in ("rejected", "accuracy", "tumor_auc")] == [2, 0, None]
    assert "The model rejected 2 slices" in (tmp_path / "out/report.html").read_text("utf-8")
