import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import generate_head, generate_volume, read_rows, run_cli, save_series
from PIL import Image

import tumorscope
from tumorscope.api.predict import stream_findings
from tumorscope.reporting.finding_journal import JOURNAL_FILE

IMAGE_COUNT = 6


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    """Images that share one file name, in the working directory."""
    monkeypatch.chdir(tmp_path)
    for index in range(IMAGE_COUNT):
        save_image(f"scans/{index}/scan.png", "glioma", index)


@pytest.fixture
def predicted_names(model, monkeypatch):
    names = []
    predict_study = model.predict_study
    monkeypatch.setattr(
        model, "predict_study", lambda name, study: names.append(name) or predict_study(name, study)
    )
    return names


def save_image(path, label, seed=5):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(generate_head(label, seed)[0]).save(path)


def read_outputs(directory):
    files = [path for path in Path(directory).rglob("*") if path.is_file()]
    return {path.relative_to(directory): path.read_bytes() for path in files}


def interrupt_prediction(model, count, inputs="scans"):
    findings = stream_findings(inputs, model, "out")
    for finished_count in range(1, count + 1):
        next(findings)
        assert len(Path("out/findings.jsonl").read_text().splitlines()) == finished_count
    with pytest.raises(KeyboardInterrupt):
        findings.throw(KeyboardInterrupt)


@pytest.mark.parametrize("is_zip", [False, True])
def test_resuming_gives_the_files_of_an_uninterrupted_run(model, predicted_names, is_zip):
    inputs = shutil.make_archive("scans", "zip", "scans") if is_zip else "scans"
    expected = tumorscope.predict(inputs, model=model, out="expected")
    interrupt_prediction(model, 2, inputs)
    assert len(read_rows("out/findings.csv")) == 2
    assert "interrupted" in Path("out/report.html").read_text(encoding="utf-8")
    with pytest.raises(tumorscope.UsageError, match="--resume"):
        tumorscope.predict(inputs, model=model, out="out")
    predicted_names.clear()
    findings = tumorscope.predict(inputs, model=model, out="out", resume=True)
    assert findings == expected and len(predicted_names) == IMAGE_COUNT - 2
    assert read_outputs("out") == read_outputs("expected")
    assert np.array_equal(findings[0].mask, expected[0].mask) and findings[0].mask.any()


def test_resuming_after_sigkill_and_a_truncated_line(run, model):
    for index in range(IMAGE_COUNT, 40):
        shutil.copytree("scans/0", f"scans/{index}")
    arguments = ["predict", "scans", "--model", str(run.folder), "--out", "out", "--json"]
    command = [sys.executable, "-m", "tumorscope", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        first_line = process.stdout.readline()
        process.kill()
    assert Path("out/findings.jsonl").read_bytes().startswith(first_line.strip())
    for name in ("findings.jsonl", JOURNAL_FILE):
        with open(f"out/{name}", "ab") as stream:
            stream.write(b'{"truncated')
    resumed = run_cli(*arguments, "--resume")
    expected = tumorscope.predict("scans", model=model, out="expected")
    assert resumed.returncode == 0
    assert list(map(json.loads, resumed.stdout.splitlines())) == [f.to_dict() for f in expected]
    assert read_outputs("out") == read_outputs("expected")


def test_changed_failed_new_and_deleted_inputs_are_noticed(model, predicted_names):
    Path("scans/3/scan.png").write_text("still copying")
    tumorscope.predict("scans", model=model, out="out")
    modified = os.stat("scans/1/scan.png")
    save_image("scans/1/scan.png", "notumor")
    os.utime("scans/1/scan.png", ns=(modified.st_atime_ns, modified.st_mtime_ns))
    save_image("scans/3/scan.png", "glioma")
    save_image("scans/00/scan.png", "glioma")
    shutil.rmtree("scans/4")
    Path("out/masks/scan.png").unlink()
    predicted_names.clear()
    findings = tumorscope.predict("scans", model=model, out="out", resume=True)
    assert sorted(Path(name).parent.name for name in predicted_names) == ["0", "00", "1", "3"]
    assert findings == tumorscope.predict("scans", model=model)
    rows = read_rows("out/findings.csv")
    assert [row["path"] for row in rows] == [finding.path for finding in findings]
    assert len(list(Path("out/masks").iterdir())) == len(rows)
    for row, finding in zip(rows, findings, strict=True):
        stored = np.asarray(Image.open(f"out/masks/{row['files']}.png"))
        assert np.array_equal(stored > 0, finding.mask > 0)


def test_a_dicom_study_that_lost_a_file_is_read_again(model, predicted_names):
    study = save_series(Path("study"), generate_volume()[0])
    expected = tumorscope.predict(study, model=model, out="out")
    assert tumorscope.predict(study, model=model, out="out", resume=True) == expected
    assert len(predicted_names) == 1
    min(study.iterdir()).unlink()
    (finding,) = tumorscope.predict(study, model=model, out="out", resume=True)
    assert finding.slices == expected[0].slices - 1 and len(read_rows("out/findings.csv")) == 1


def test_another_model_or_other_inputs_are_refused_and_nothing_changes(model):
    interrupt_prediction(model, 3)
    before = read_outputs("out")
    with pytest.raises(tumorscope.UsageError, match="another model"):
        tumorscope.predict("scans", out="out", resume=True)
    with pytest.raises(tumorscope.UsageError, match="not among these inputs"):
        tumorscope.predict("scans/0", model=model, out="out", resume=True)
    assert read_outputs("out") == before


def test_resume_needs_a_directory_that_predict_wrote(model):
    with pytest.raises(tumorscope.UsageError, match="--out"):
        tumorscope.predict("scans", model=model, resume=True)
    with pytest.raises(tumorscope.UsageError, match="no prediction"):
        tumorscope.predict("scans", model=model, out="scans", resume=True)
    assert len(tumorscope.predict("scans/0", model=model, out="new", resume=True)) == 1


def test_a_journal_cannot_delete_files_outside_its_directory(model):
    interrupt_prediction(model, 1)
    journal = Path("out", JOURNAL_FILE)
    journal.write_text(journal.read_text().replace("masks/scan.png", "../scans/0/scan.png"))
    with pytest.raises(tumorscope.InputError, match="outside"):
        tumorscope.predict("scans", model=model, out="out", resume=True)
