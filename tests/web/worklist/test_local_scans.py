import io
import shutil
import zipfile
from contextlib import contextmanager

import numpy as np
import pytest
from helpers import save_series
from web.support import (
    LARGE_CORE,
    WorklistClient,
    create_client,
    encode_slice,
    generate_voxels,
    save_study,
)

import tumorscope
from tumorscope.reporting.finding_journal import JOURNAL_FILE
from tumorscope.utils.temporary import TemporaryStorage
from tumorscope.web.worklist.local_scans import find_local_scans

INPUTS = ["a.png", "b.zip", "./study/", "series"]
EXPECTED_VOXEL_COUNTS = [30, 30, 468, 90]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    directory = tmp_path / "inputs"
    save_study(directory / "study")
    save_series(directory / "series", generate_voxels(LARGE_CORE))
    (directory / "a.png").write_bytes(encode_slice())
    with zipfile.ZipFile(directory / "b.zip", "w") as archive:
        archive.writestr("in/b.png", encode_slice())
    monkeypatch.chdir(directory)
    return directory


@contextmanager
def open_paths(model, *paths):
    with TemporaryStorage() as storage:
        scans = [scan for path in paths for scan in find_local_scans(path, storage)]
        with create_client(model, initial_scans=scans) as client:
            yield WorklistClient(client)


def count_mask_voxels(worklist):
    responses = [worklist.get(entry, "mask") for entry in worklist.wait_for_entries()]
    assert [response.text for response in responses if response.is_error] == []
    return [np.count_nonzero(np.frombuffer(item.content, np.uint8)) for item in responses]


def test_each_client_corrects_and_clears_its_own_copy(threshold_model, inputs):
    with open_paths(threshold_model, *INPUTS) as worklist:
        other = WorklistClient(worklist.client)
        worklist.correct(worklist.wait_for_entries()[0], "reject_lesion", lesion=1)
        assert count_mask_voxels(other) == EXPECTED_VOXEL_COUNTS
        other.request("DELETE")
        assert count_mask_voxels(worklist) == [0, *EXPECTED_VOXEL_COUNTS[1:]]
    assert (inputs / "a.png").exists()


@pytest.mark.parametrize("has_journal", [True, False])
def test_an_output_directory_opens_from_anywhere_without_predicting(
    threshold_model, inputs, monkeypatch, has_journal
):
    findings = tumorscope.predict(INPUTS, model=threshold_model, out="out")
    if not has_journal:
        (inputs / "out" / JOURNAL_FILE).unlink()
    monkeypatch.chdir(inputs.parent)
    monkeypatch.setattr(threshold_model, "read", None)
    with open_paths(threshold_model, inputs / "out") as worklist:
        entries = worklist.wait_for_entries()
        assert [entry["finding"] for entry in entries] == [item.to_dict() for item in findings]
        assert count_mask_voxels(worklist) == EXPECTED_VOXEL_COUNTS
        assert worklist.wait_for_entries()[3]["date"] == "2020-01-01"
        assert len(worklist.get(entries[2], "view").json()["sequences"]) == 2


def test_a_missing_or_changed_input_is_named_and_its_finding_is_still_exported(
    threshold_model, inputs
):
    tumorscope.predict(["a.png", "study"], model=threshold_model, out="out")
    (inputs / "a.png").write_bytes(encode_slice(has_lesion=False))
    shutil.rmtree(inputs / "study")
    with open_paths(threshold_model, "out") as worklist:
        changed, missing = worklist.wait_for_entries()
        assert "a.png: it has changed" in worklist.get(changed, "view").text
        assert "study: the scan was not found" in worklist.get(missing, "view").text
        archive = zipfile.ZipFile(io.BytesIO(worklist.request("GET", "/export").content))
    assert len(archive.read("findings.jsonl").splitlines()) == 2


def test_an_export_opens_again_with_its_corrections(threshold_model, tmp_path, inputs, monkeypatch):
    with open_paths(threshold_model, *INPUTS) as worklist:
        worklist.correct(worklist.wait_for_entries()[2], "reject_lesion", lesion=2)
        content = worklist.request("GET", "/export").content
    zipfile.ZipFile(io.BytesIO(content)).extractall(tmp_path / "export")
    monkeypatch.chdir(tmp_path)
    with open_paths(threshold_model, "export") as worklist:
        assert count_mask_voxels(worklist) == [30, 30, 450, 90]
