"""tune, vote and reproduce."""

import os
import shutil

import numpy as np
import pytest
from helpers import TINY, format_set_options, generate_head, read_rows, run_cli

import tumorscope
from tumorscope.recipes.loading import load_recipe
from tumorscope.runs.planning import create_plan
from tumorscope.training import trials

SMALL_CNN_SETTINGS = {
    "preprocess.size": 32,
    "cnn.filters": [8],
    "network.dense": [],
    "training.epochs": 4,
    "training.rate": 3e-3,
    "training.min_epoch_steps": 40,
    "preprocess.scaling": "zscore",
}


@pytest.fixture(scope="module")
def cnn_run(manifest, tmp_path_factory):
    return tumorscope.train(
        manifest,
        out=tmp_path_factory.mktemp("cnn"),
        recipe="basic-cnn",
        settings=SMALL_CNN_SETTINGS,
    )


def test_a_grid_resumes_and_scores_only_the_winner_on_test_data(manifest, tmp_path, monkeypatch):
    calls, run_trial = [], trials.run_trial

    def interrupt_third_trial(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return run_trial(*arguments)

    monkeypatch.setattr(trials, "run_trial", interrupt_third_trial)
    space = {"search.training.rate": [1e-7, 3e-3], "search.cnn.filters": [[8], [4] * 6]}
    options = {
        "out": tmp_path,
        "recipe": "basic-cnn",
        "settings": SMALL_CNN_SETTINGS | space,
        "method": "grid",
    }
    with pytest.raises(KeyboardInterrupt):
        tumorscope.tune(manifest, **options)
    with pytest.raises(tumorscope.UsageError, match="other data or options"):
        tumorscope.tune(manifest, out=tmp_path, method="tpe", resume=True)
    best = tumorscope.tune(manifest, **options, resume=True)
    assert len(calls) == 5
    states = [row["state"] for row in read_rows(tmp_path / "trials.csv")]
    assert states == ["complete", "failed"] * 2
    assert "rate = 0.003" in (best.folder / "recipe.toml").read_text()
    assert list(tmp_path.rglob("predictions.csv")) == [best.folder / "predictions.csv"]


def test_a_trial_at_another_size_is_pruned_after_its_second_epoch(manifest):
    class PruningTrial:
        def report(self, accuracy, epoch):
            self.epoch = epoch

        def should_prune(self):
            return self.epoch == 1

    recipe = load_recipe("basic-cnn", SMALL_CNN_SETTINGS)
    plan = create_plan(manifest, recipe)
    result = trials.run_trial(manifest, recipe, plan, {"preprocess.size": 40}, PruningTrial())
    assert (result.state, len(result.curve)) == ("pruned", 2)
    assert result.accuracy == result.curve[-1]


@pytest.mark.parametrize("method", ["soft", "hard"])
def test_a_vote_is_one_model_that_predict_runs(manifest, cnn_run, tmp_path, method):
    features = TINY | {
        "preprocess.size": 32,
        "network.head": "knn",
        "network.encoder": "test_efficientnet+test_resnet",
    }
    knn = tumorscope.train(
        manifest, out=tmp_path / "knn", recipe="frozen-features", settings=features
    )
    voted = tumorscope.vote(manifest, [cnn_run, cnn_run, knn], out=tmp_path / "vote", method=method)
    assert cnn_run.metrics["accuracy"] > 0.5
    assert tumorscope.load(voted).metadata.holds_training_features
    for seed in range(12):
        cnn_scores, knn_scores, joined = (
            np.exp(tumorscope.load(r).file.run_slice(generate_head(seed=seed)[0]).scores)
            for r in (cnn_run, knn, voted)
        )
        if method == "soft":
            assert joined == pytest.approx((2 * cnn_scores + knn_scores) / 3, abs=1e-3)
        else:
            assert joined.argmax() == cnn_scores.argmax()
    assert (
        tumorscope.evaluate(manifest, model=voted)["files"]
        == voted.metrics["files"]
        == cnn_run.metrics["files"]
    )


def test_a_vote_refuses_runs_on_different_folds(manifest, cnn_run, tmp_path):
    other = tumorscope.train(
        manifest,
        out=tmp_path / "other",
        recipe="basic-cnn",
        settings=SMALL_CNN_SETTINGS | {"training.steps": 2},
        fold=1,
    )
    with pytest.raises(tumorscope.UsageError, match="trained on 32 of the files"):
        tumorscope.vote(manifest, [cnn_run, other], out=tmp_path / "vote")


def test_reproduce_states_its_budget_and_what_it_did_not_run(outside, tmp_path):
    shutil.copytree(outside.parent / "images", tmp_path / "data/train")
    for file in list(tmp_path.glob("data/train/*/00[01].png")):
        (directory := tmp_path / "data/test" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.move(file, directory)
    arguments = ["dense-cnn", tmp_path / "data"]
    options = {"out": tmp_path / "out", "size": 32, "resume": True}
    settings = {
        "training.rate": 3e-3,
        "training.min_epoch_steps": 40,
        "preprocess.scaling": "zscore",
    }
    (row,) = tumorscope.reproduce(
        *arguments, rows=["basic-cnn"], column="grouped", epochs=4, settings=settings, **options
    )
    metrics = tumorscope.Run(tmp_path / "out/basic-cnn/grouped-0").metrics
    assert row["grouped"] == round(100 * metrics["per_file"]["macro"]["f1"]["value"], 2)
    assert row["protocol"] is None and not (tmp_path / "out/basic-cnn/protocol-0").exists()
    (row,) = tumorscope.reproduce(
        *arguments, rows=["basic-cnn-sgd"], column="protocol", epochs=1, **options
    )
    assert (row["protocol"], row["protocol_status"]) == (None, "budget_too_small")
    assert row["problem"] is None
    (row,) = tumorscope.reproduce(*arguments, rows=["densenet"], column="grouped", **options)
    assert "could not be loaded" in row["problem"]
    table = (tmp_path / "out/table.md").read_text(encoding="utf-8")
    assert "4 of 10 epochs, 32 of 128 pixels; 48 files, where nickparvar has 7,023)" in table
    assert table.count("not run") == 11


def test_a_diverged_row_says_so(outside, tmp_path):
    settings = {"training.rate": 1e12, "training.min_epoch_steps": 20}
    options = {"column": "grouped", "size": 32, "epochs": 1, "settings": settings}
    (row,) = tumorscope.reproduce(
        "dense-cnn", outside, out=tmp_path, rows=["dense-cnn-sgd"], **options
    )
    assert (row["grouped"], row["grouped_status"]) == (None, "diverged")
    assert "diverged (training.rate=" in (tmp_path / "table.md").read_text(encoding="utf-8")


def test_wandb_gets_the_figures_and_no_paths(manifest, tmp_path):
    settings = format_set_options(TINY | {"training.tracker": "wandb"})
    offline = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    run_cli(
        "train", manifest, "--out", "Jane-Roe", *settings, cwd=tmp_path, env=offline, check=True
    )
    (record,) = tmp_path.glob("wandb/offline-*/*.wandb")
    assert b"validation_accuracy" in record.read_bytes()
    assert b"test_efficientnet" in record.read_bytes()
    assert b"Jane-Roe" not in record.read_bytes()
