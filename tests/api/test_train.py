import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
from helpers import TINY, format_set_options, generate_volume, read_rows, run_cli, save_nifti

import tumorscope


def test_a_run_learns_and_leaves_its_files(trained_run, manifest):
    run = trained_run
    metrics, directory = run.metrics, run.folder
    assert metrics["accuracy"] >= 0.9 and metrics["dice"] > 0.6
    assert metrics["split"]["leakage"]["same_group"] == 0
    for name in (
        "weights.safetensors",
        "recipe.toml",
        "history.csv",
        "methods.md",
        "figures/roc.svg",
        "tables/metrics.csv",
    ):
        assert (directory / name).stat().st_size
    splits, predictions = (
        read_rows(directory / "splits.csv"),
        read_rows(directory / "predictions.csv"),
    )
    assert [row["path"] for row in splits] == [row["path"] for row in read_rows(manifest)]
    assert [row["path"] for row in predictions] == [
        row["path"] for row in splits if row["fold"] == "0"
    ]
    assert np.mean([row["label"] == row["predicted"] for row in predictions]) == metrics["accuracy"]
    page = run.report.read_text(encoding="utf-8")
    assert "patient-disjoint" in page and "http" not in page.replace("http-equiv", "")
    assert not any(secret in run.model.read_bytes() for secret in (b"glioma0", b".png", b".py"))


def test_scores_are_those_of_predict(trained_run, manifest):
    run, model = trained_run, tumorscope.load(trained_run)
    for row in read_rows(run.folder / "predictions.csv"):
        assert model.predict(manifest.parent / row["path"]).probabilities["glioma"] == float(
            row["p_glioma"]
        )


def test_an_existing_run_is_never_overwritten(run, manifest):
    before = run.model.read_bytes()
    result = run_cli("train", manifest, "--out", run.folder)
    assert result.returncode == 2 and "already exists" in result.stderr
    with pytest.raises(tumorscope.UsageError, match="another recipe or seed"):
        tumorscope.train(manifest, out=run, seed=3, resume=True)
    assert tumorscope.train(manifest, out=run, resume=True).model.read_bytes() == before


def test_a_finished_run_does_not_resume_on_other_data(run, outside):
    with pytest.raises(tumorscope.UsageError, match="other data"):
        tumorscope.train(outside, out=run, resume=True)


def test_cross_validation_tests_every_file_once(outside, tmp_path):
    run = tumorscope.train(outside, out=tmp_path, cv=3, settings=TINY)
    tested = sorted(row["path"] for row in read_rows(tmp_path / "predictions.csv"))
    assert tested == sorted(row["path"] for row in read_rows(outside))
    assert len(run.metrics["folds"]["each"]) == 3
    assert "on all folds" in run.report.read_text(encoding="utf-8")
    assert tumorscope.evaluate(outside, model=run)["files"] == 0


def test_released_split_of_two_bare_classes_with_a_leak_and_a_bad_file(manifest, tmp_path):
    data = tmp_path / "data"
    for name, source in (("yes", "glioma"), ("no", "notumor")):
        shutil.copytree(manifest.parent / "images" / source, data / "Training" / name)
        (data / "Testing" / name).mkdir(parents=True)
        shutil.copy(data / "Training" / name / "000.png", data / "Testing" / name)
        shutil.move(data / "Training" / name / "001.png", data / "Testing" / name)
    (data / "Training/yes/b&b.jpg").write_bytes(b"")
    options = format_set_options(TINY | {"data.outline_unmasked": False})
    result = run_cli("train", data, "--out", tmp_path / "run", "--split", "released", *options)
    assert result.returncode == 1
    assert result.stderr.index("b&b.jpg: the file is empty") < result.stderr.index("Epoch")
    assert "2 of 4 test files (50.0%) leak" in result.stderr
    assert "b&amp;b.jpg" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert "b&amp;b" not in (tmp_path / "run/report-shareable.html").read_text(encoding="utf-8")
    model = tumorscope.load(tmp_path / "run")
    assert model.classes == ["no", "yes"] and model.metadata.map == "heat"
    assert model.predict(data / "Testing/yes/000.png").lesions is None


def test_unmasked_rows_are_outlined_and_get_no_dice(run, outside, tmp_path, monkeypatch):
    monkeypatch.setattr("tumorscope.inference.model_file.SHIPPED", run.folder)
    bare = tumorscope.train(outside.parent / "images", out=tmp_path, settings=TINY)
    assert bare.metrics["model"]["map"] == "lesion" and bare.metrics["dice"] is None
    assert 15 < bare.metrics["model"]["outlined"] <= 27
    assert "shipped model outlined" in bare.report.read_text(encoding="utf-8")


def test_fine_tuning_never_tests_on_what_the_start_knows(run, manifest, outside, tmp_path):
    lines = [
        f"{source.parent / row['path']},{row['label'].replace('glioma', 'ring')},"
        f"{source.parent.name}{row['patient']}"
        for source in (manifest, outside)
        for row in read_rows(source)
        if row["label"] != "pituitary"
    ]
    (data := tmp_path / "data.csv").write_text("\n".join(["path,label,patient", *lines]))
    settings = {"training.steps": 5, "data.outline_unmasked": False}
    tuned = tumorscope.train(data, out=tmp_path / "run", init=run, settings=settings)
    unseen = {
        str(manifest.parent / row["path"]) for row in read_rows(run.folder / "predictions.csv")
    }
    tested = [row["path"] for row in read_rows(tuned.folder / "splits.csv") if row["fold"] != "-1"]
    assert tested and all(path in unseen or str(outside.parent) in path for path in tested)
    assert tumorscope.load(tuned).classes == ["meningioma", "notumor", "ring"]
    known = [
        {bytes(row) for row in tumorscope.load(each).metadata.training_hashes}
        for each in (run, tuned)
    ]
    assert known[0] < known[1]


def test_fine_tuning_on_volumes_keeps_the_classes_and_inputs_that_the_data_lacks(
    trained_run, outside, tmp_path
):
    lines = ["path,label,patient,mask"]
    for number in range(8):
        voxels, mask = generate_volume(range(9, 15) if number % 2 else [], seed=20 + number)
        save_nifti(tmp_path / f"{number}.nii", voxels)
        mask_name = save_nifti(tmp_path / f"{number}-outline.nii", mask).name if mask.any() else ""
        lines.append(f"{number}.nii,{'glioma' if mask_name else 'control'},p{number},{mask_name}")
    (data := tmp_path / "data.csv").write_text("\n".join(lines))
    settings = {"training.steps": 40, "split.folds": 4, "thresholds.target_sensitivity": 0.95}
    tuned = tumorscope.train(data, out=tmp_path / "run", init=trained_run, settings=settings)
    studies = read_rows(tuned.folder / "studies.csv")
    assert {row["label"] for row in studies} == {"glioma", "notumor"}
    assert tuned.metrics["dice_3d"] > 0.6
    model = tumorscope.load(tuned)
    assert model.classes == ["glioma", "meningioma", "notumor", "pituitary"]
    # The validation slices are separable, so the target sensitivity needs no other threshold.
    assert model.metadata.calibration.slices.operating_point == 0.5
    rows = [row for row in read_rows(outside) if row["label"] != "notumor"]
    before, after = (
        [each.predict(outside.parent / row["path"]).label == row["label"] for row in rows]
        for each in (tumorscope.load(trained_run), model)
    )
    assert np.mean(after) > 0.85
    assert np.mean(after) >= np.mean(before) - 0.1


def test_the_shipped_model_fine_tunes_offline_within_a_step_count(outside, tmp_path):
    run = tumorscope.train(
        outside, out=tmp_path, init="shipped", settings={"preprocess.size": 64}, time_limit="1s"
    )
    assert f"steps = {run.metrics['model']['steps']}\n" in (tmp_path / "recipe.toml").read_text()
    assert run.metrics["model"]["fine_tuned"]


def test_studies_with_only_a_diagnosis_are_refused_with_the_reason(tmp_path):
    for label in ("glioma", "notumor"):
        (tmp_path / "data" / label).mkdir(parents=True)
        save_nifti(tmp_path / "data" / label / "scan.nii", generate_volume()[0])
    with pytest.raises(tumorscope.TumorscopeError, match="cannot be copied onto slices"):
        tumorscope.train(tmp_path / "data", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_custom_network_is_checked_for_export_before_training(outside, tmp_path, monkeypatch):
    (tmp_path / "own.py").write_text(
        "import torch\n"
        "def good(n): return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(1024, n))\n"
        "class Odd(torch.nn.Module):\n"
        "    def forward(self, x): return torch.special.bessel_j0(x)\n"
        "def odd(n): return torch.nn.Sequential(Odd(), good(n))\n"
    )
    monkeypatch.chdir(tmp_path)
    settings = {"preprocess.size": 32, "training.steps": 3}
    with pytest.raises(tumorscope.UsageError, match="cannot be exported"):
        tumorscope.train(
            outside, out="a", recipe="plain", settings=settings | {"network.encoder": "own:odd"}
        )
    run = tumorscope.train(
        outside, out="a", recipe="plain", settings=settings | {"network.encoder": "own:good"}
    )
    assert run.metrics["model"]["parameters"] == 4100


@pytest.mark.skipif(sys.platform != "linux", reason="only tested on Linux")
@pytest.mark.parametrize("recipe", ["default", "basic-cnn"])
def test_two_processes_share_one_run(outside, tmp_path, recipe):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command = [
        sys.executable,
        *launch,
        "-m",
        "tumorscope",
        "train",
        outside,
        "--out",
        tmp_path,
        f"--recipe={recipe}",
        *format_set_options(TINY | {"training.min_epoch_steps": 12}),
    ]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "metrics.json").read_text())["cost"]["processes"] == 2
    assert [row["samples"] for row in read_rows(tmp_path / "history.csv")] == [str(12 * 16)]
    assert result.stdout.count("Report:") == 1
