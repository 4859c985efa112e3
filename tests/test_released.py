"""`released/` holds a run on phantoms from each released format version. Never rewrite one."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import generate_head, read_rows

import tumorscope

RUNS = sorted((Path(__file__).parent / "released").iterdir())


@pytest.mark.parametrize("stored", RUNS, ids=lambda path: path.name)
def test_a_released_model_gives_the_answers_that_it_gave(stored):
    model = tumorscope.load(stored)
    for label, before in json.loads((stored / "answers.json").read_bytes()).items():
        finding = model.predict(generate_head(label)[0])
        assert (finding.status, finding.label) == (before["status"], before["label"])
        assert finding.probabilities == pytest.approx(before["probabilities"], abs=1e-3)
        for lesion, old in zip(finding.lesions, before["lesions"], strict=True):
            assert lesion.bbox == pytest.approx(old["bbox"], abs=1)
            assert lesion.diameters_px == pytest.approx(old["diameters_px"], abs=1)


@pytest.mark.parametrize("stored", RUNS, ids=lambda path: path.name)
def test_a_released_run_still_fine_tunes_compares_and_knows_its_pictures(
    stored, manifest, outside, tmp_path
):
    tested = read_rows(stored / "predictions.csv")
    assert tumorscope.evaluate(manifest, model=stored)["files"] == len(tested)
    tuned = tumorscope.train(
        outside, out=tmp_path / "run", init=stored, settings={"training.steps": 2}
    )
    assert tuned.metrics["accuracy"] > 0.8
    tumorscope.compare([stored, tuned], out=tmp_path / "comparison")
    assert stored.name in (tmp_path / "comparison/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("stored", RUNS, ids=lambda path: path.name)
def test_a_released_run_that_was_cut_short_resumes(stored, manifest, tmp_path):
    shutil.copy(stored / "run.json", tmp_path)
    plan = json.loads((tmp_path / "run.json").read_bytes())
    plan["recipe"]["training"]["steps"] = 2
    (tmp_path / "run.json").write_text(json.dumps(plan))
    run = tumorscope.train(manifest, out=tmp_path, resume=True)
    assert run.metrics["model"]["steps"] == 2
    assert read_rows(tmp_path / "splits.csv") == read_rows(stored / "splits.csv")
