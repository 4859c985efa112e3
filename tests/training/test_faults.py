import errno
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import TINY, format_set_options, read_rows

import tumorscope
from tumorscope.training import loop

SHORT = TINY | {"training.steps": 70}
posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")


@pytest.fixture(scope="module")
def uninterrupted(outside, tmp_path_factory):
    return tumorscope.train(outside, out=tmp_path_factory.mktemp("uninterrupted"), settings=SHORT)


def has_same_result(directory, run):
    return all(
        (directory / name).read_bytes() == (run.folder / name).read_bytes()
        for name in ("predictions.csv", "weights.safetensors")
    )


@posix
def test_ctrl_c_resumes_to_the_same_result(outside, uninterrupted, tmp_path):
    # A shell starts background jobs with Ctrl-C ignored, so the child turns it back on.
    eager = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "from tumorscope.training import loop; loop._SECONDS_BETWEEN_CHECKPOINTS = 0.2; "
        "import tumorscope.__main__"
    )
    arguments = ["train", outside, "--out", tmp_path, *format_set_options(SHORT)]
    process = subprocess.Popen(
        [sys.executable, "-c", eager, *arguments], stderr=subprocess.PIPE, text=True
    )
    while not (tmp_path / "folds/0/checkpoint.pt").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1] and not (tmp_path / "metrics.json").exists()
    tumorscope.train(outside, out=tmp_path, resume=True)
    assert has_same_result(tmp_path, uninterrupted)


def test_a_full_disk_and_a_damaged_checkpoint_lose_nothing(
    outside, uninterrupted, tmp_path, monkeypatch
):
    data = shutil.copytree(outside.parent, tmp_path / "data") / outside.name
    out, save = tmp_path / "run", loop.save_checkpoint

    def save_then_fail(*arguments):
        save(*arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(loop, "save_checkpoint", save_then_fail)
        tumorscope.train(data, out=out, settings=SHORT)
    content = bytearray((checkpoint := out / "folds/0/checkpoint.pt").read_bytes())
    content[len(content) // 2 : len(content) // 2 + 500] = bytes(range(250)) * 2
    checkpoint.write_bytes(content)
    data.write_text(outside.read_text().replace(",glioma,", ",notumor,", 1))
    with pytest.raises(tumorscope.UsageError, match="data has changed"):
        tumorscope.train(data, out=out, resume=True)
    shutil.copy(outside, data)
    tumorscope.train(data, out=out, resume=True)
    assert has_same_result(out, uninterrupted)


def test_a_diverging_run_stops_long_before_its_epoch_ends(outside, tmp_path, monkeypatch):
    steps = []
    monkeypatch.setattr(loop, "_seed_device", lambda *arguments: steps.append(arguments))
    diverging = {"optimizer": "sgd", "rate": 1e12, "min_epoch_steps": 500}
    settings = {"training": diverging, "preprocess.size": 32}
    with pytest.raises(tumorscope.TumorscopeError, match="diverged"):
        tumorscope.train(outside, out=tmp_path, recipe="dense-cnn", settings=settings)
    assert len(steps) == 20


def _run_in_child(command, data, cache, options):
    os.environ["TUMORSCOPE_CACHE"] = str(cache)
    loop._SECONDS_BETWEEN_CHECKPOINTS = 0.2
    getattr(tumorscope, command)(data, **options)


def start_process(command, data, cache, **options):
    """A process that is at work at once, since it forks from one that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [
            "tumorscope.training.run_folds",
            "tumorscope.reporting.run_report",
            "optuna",
            "sklearn.svm",
        ]
    )
    process = context.Process(target=_run_in_child, args=(command, data, cache, options))
    process.start()
    return process


def kill_until_done(command, data, cache, **options):
    """Each try may live a little longer, so the kills fall in every stage from decoding on."""
    rng, limit, kills = np.random.default_rng(0), 0.1, 0
    while True:
        process = start_process(command, data, cache, resume=True, **options)
        process.join(limit * rng.uniform(0.5, 1))
        process.kill()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            assert process.exitcode == 0
            return kills
        limit, kills = 1.4 * limit, kills + 1


@posix
def test_training_survives_kills_at_random_moments(outside, uninterrupted, tmp_path):
    out = tmp_path / "run"
    assert kill_until_done("train", outside, tmp_path / "cache", out=out, settings=SHORT) > 2
    assert has_same_result(out, uninterrupted) and not list(out.rglob(".partial-*"))


@posix
def test_a_search_survives_kills_at_random_moments(outside, tmp_path):
    options = {"settings": TINY | {"search.training.rate": [1e-4, 1e-3, 3e-3, 1e-2]}}
    whole, out = tumorscope.tune(outside, out=tmp_path / "whole", **options), tmp_path / "broken"
    assert kill_until_done("tune", outside, tmp_path / "cache", out=out, **options) > 2
    first, second = (
        [row | {"seconds": None} for row in read_rows(directory / "trials.csv")]
        for directory in (out, tmp_path / "whole")
    )
    assert first == second and has_same_result(out / "best", whole)


@posix
def test_two_runs_build_one_cache_at_once(outside, uninterrupted, tmp_path):
    runs = {
        out: start_process("train", outside, tmp_path / "cache", out=out, settings=SHORT)
        for out in (tmp_path / "a", tmp_path / "b")
    }
    for out, process in runs.items():
        process.join()
        assert process.exitcode == 0 and has_same_result(out, uninterrupted)
