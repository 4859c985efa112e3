import shutil

import numpy as np
import pytest
from helpers import read_rows
from PIL import Image

import tumorscope
from tumorscope.datasets import known_patients
from tumorscope.datasets.dataset import load_dataset
from tumorscope.datasets.manifest import read_manifest
from tumorscope.utils.files import write_csv


@pytest.fixture
def leaky_data(outside, tmp_path):
    """The phantoms as a Kaggle directory, whose test files are copies of training files."""
    data = tmp_path / "data"
    shutil.copytree(outside.parent / "images", data / "Training")
    (test := data / "Testing/glioma").mkdir(parents=True)
    shutil.copy(data / "Training/glioma/000.png", test / "same.png")
    Image.open(data / "Training/glioma/002.png").rotate(90).resize((256, 256)).save(
        test / "rotated.jpg", quality=95
    )
    shutil.move(data / "Training/pituitary/000.png", test / "mislabeled.png")
    shutil.copy(data / "Training/meningioma/004.png", test / "conflict.png")
    Image.new("L", (99, 99)).save(test / "blank.png")
    (test / "broken.png").write_bytes(b"\x89PNG")
    return data


def test_audit_finds_what_was_planted_and_changes_nothing(leaky_data, outside, tmp_path):
    before = {file: file.read_bytes() for file in leaky_data.rglob("*.*")}
    summary = tumorscope.audit(
        leaky_data, out=(out := tmp_path / "audit"), link=outside, against=outside
    )
    assert before == {file: file.read_bytes() for file in leaky_data.rglob("*.*")}
    assert not summary["believable"]
    assert [summary["given_split"][key] for key in ("identical", "copies", "same_patient")] == [
        2,
        3,
        4,
    ]
    assert (
        summary["blank"] == ["Testing/glioma/blank.png"]
        and "broken.png" in summary["unreadable"][0]
    )
    assert [len(members) for members in summary["label_conflicts"]] == [2]
    assert [entry["reference_label"] for entry in summary["link"]["label_conflicts"]] == [
        "meningioma",
        "pituitary",
    ]
    assert summary["against"]["files"] == 51
    assert list(read_rows(out / "groups.csv")[0]) == ["path", "picture", "group"]
    rotated = next(row for row in read_rows(out / "linked.csv") if "rotated" in row["path"])
    truth = (
        np.asarray(
            Image.open(outside.parent / "masks/glioma/002.png").rotate(90).resize((256, 256))
        )
        > 127
    )
    assert (truth != (np.asarray(Image.open(out / rotated["mask"])) > 0)).sum() < 0.05 * truth.sum()
    shareable = (out / "report-shareable.html").read_text(encoding="utf-8")
    assert ".png" not in shareable and "Testing/" not in shareable
    assert "most common class" in shareable
    cleaned = tumorscope.audit(out / "cleaned.csv", out=tmp_path / "again")
    assert cleaned["files"] == cleaned["pictures"] == 46 and not cleaned["unreadable"]


def test_the_hash_table_recovers_patients_in_a_bare_directory(
    leaky_data, outside, tmp_path, monkeypatch
):
    unaided = tumorscope.audit(leaky_data, out=tmp_path / "before")
    known_patients.build_table(
        load_dataset(read_manifest(outside)), table := tmp_path / "table.npz"
    )
    monkeypatch.setattr(known_patients, "TABLE", table)
    aided = tumorscope.audit(leaky_data, out=tmp_path / "after")
    assert (unaided["patients"], aided["patients"], aided["unknown_patient_files"]) == (0, 24, 1)
    assert "patient is unknown for 52 slices" in " ".join(unaided["verdict"])


def test_the_cleaned_manifest_keeps_patient_ids_and_further_columns(outside, tmp_path):
    rows = [
        {"path": outside.parent / row["path"], "label": row["label"], "patient": row["patient"]}
        | {"sequence": "FLAIR", "site": "A"}
        for row in read_rows(outside)[::4]
    ]
    write_csv(tmp_path / "data.csv", [*rows, rows[0] | {"label": "tumor"}])
    summary = tumorscope.audit(tmp_path / "data.csv", out=tmp_path / "out")
    assert summary["label_conflicts"] == [] and summary["classes"]["tumor"]["files"] == 1
    for actual, expected in zip(read_rows(tmp_path / "out/cleaned.csv"), rows, strict=True):
        assert actual | {"path": ""} == expected | {"path": "", "mask": ""}
