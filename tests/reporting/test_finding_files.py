import json
import re
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from helpers import read_rows
from hypothesis import given
from hypothesis import strategies as st
from lesion_helpers import build_result, build_two_lesion_result

import tumorscope
from tumorscope.core.series import Series
from tumorscope.inference.finding import Finding, PredictionResult
from tumorscope.reporting import finding_report
from tumorscope.reporting.finding_exports import read_masks
from tumorscope.reporting.finding_files import FindingWriter, build_file_stem

RESULT = build_two_lesion_result(path="patient/secret.nii.gz", sequences=["T1c", "FLAIR"])


def write_results(directory, model, *results):
    writer = FindingWriter(directory, model.metadata)
    for result in results:
        writer.add(result)
    writer.finish()
    return (directory / "report.html").read_text(encoding="utf-8")


def build_bare_result(path, label, probability, status="ok", detection=None):
    detection = detection or ("no_tumor" if label == "notumor" else "tumor")
    finding = Finding(path, "slice", status, "", label, {label: 0.9}, probability)
    return PredictionResult(replace(finding, detection=detection))


def list_summary_rows(page):
    return re.findall(r'<tr><td>(?:<a [^>]*>)?([^<]*).*?class="badge (\w+)"', page)


def test_masks_hold_lesion_ids_and_compartments(model, tmp_path):
    write_results(tmp_path, model, RESULT)
    for name, expected in (("masks", RESULT.mask), ("compartments", RESULT.compartments.values)):
        image = nibabel.load(tmp_path / name / "secret.nii.gz")
        assert np.array_equal(image.dataobj, expected) and expected.max() == 2
        assert np.allclose(image.affine, RESULT.scan.geometry.affine)
    restored = read_masks(tmp_path, "secret", PredictionResult(RESULT.finding, RESULT.scan))
    assert np.array_equal(restored.mask, RESULT.mask)
    assert np.array_equal(restored.compartments.whole, RESULT.compartments.whole)


def test_the_masks_of_an_image_read_back(model, tmp_path):
    values = np.zeros((1, 70, 60), np.uint8)
    values[0, 10:14, 10:14] = values[0, 30:40, 30:40] = 1
    result = build_result(Series(RESULT.scan.slices[22:23]), values)
    write_results(tmp_path, model, result)
    restored = read_masks(tmp_path, "scan", PredictionResult(result.finding, result.scan))
    assert np.array_equal(restored.mask, result.mask) and result.mask[0, 10, 10] == 2


def test_tables_hold_the_defined_measures(model, tmp_path):
    write_results(tmp_path, model, RESULT)
    finding = RESULT.finding
    (row,) = read_rows(tmp_path / "findings.csv")
    assert (row["detection"], row["sequences"], row["side"]) == ("tumor", "T1c FLAIR", "right")
    assert float(row["core_volume_ml"]) == finding.core_volume_ml
    assert float(row["whole_volume_ml"]) == finding.whole_volume_ml > finding.core_volume_ml
    products = [lesion.bidimensional_product_mm2 for lesion in finding.lesions]
    lesion_rows = read_rows(tmp_path / "lesions.csv")
    assert [float(row["bidimensional_product_mm2"]) for row in lesion_rows] == products
    assert json.loads((tmp_path / "findings.jsonl").read_text()) == finding.to_dict()


def test_findings_become_a_table(tmp_path):
    findings = [RESULT.finding, Finding("=<b>", "slice", "error", "unreadable")]
    table = tumorscope.to_table(iter(findings))
    assert [row["p_glioma"] for row in table] == [0.98, None]
    assert "=&lt;b&gt;" in table._repr_html_()
    table.to_csv(tmp_path / "table.csv")
    assert read_rows(tmp_path / "table.csv")[1]["path"] == "'=<b>"
    lesion_table = tumorscope.to_table(findings, per_lesion=True)
    assert [(row["lesion"], row["side"]) for row in lesion_table] == [(1, "right"), (2, "left")]


def test_the_report_has_an_image_per_lesion_and_the_shareable_one_has_none(model, tmp_path):
    page = write_results(tmp_path, model, RESULT)
    assert len(set(re.findall(r'data:image/jpeg[^"]+', page))) == 2
    for number, lesion in enumerate(RESULT.finding.lesions, 1):
        assert f"Lesion {number}, slice {lesion.key_slice}" in page
    shareable = (tmp_path / "report-shareable.html").read_text(encoding="utf-8")
    assert "secret" not in shareable and "image/jpeg" not in shareable


def test_the_report_counts_findings_and_puts_the_most_suspicious_first(model, tmp_path):
    page = write_results(
        tmp_path,
        model,
        build_bare_result("healthy", "notumor", 0.01),
        PredictionResult(Finding("damaged", "slice", "error", "damaged: truncated")),
        build_bare_result("weak", "notumor", 0.3, "uncertain", "uncertain"),
        build_bare_result("likely", "glioma", 0.6, "uncertain", "uncertain"),
        build_bare_result("sure", "glioma", 0.95),
        build_bare_result("any type", "meningioma", 0.99, "uncertain"),
    )
    assert list_summary_rows(page) == [
        ("any type", "tumor"),
        ("sure", "tumor"),
        ("likely", "possible_tumor"),
        ("weak", "not_ruled_out"),
        ("damaged", "error"),
        ("healthy", "no_tumor"),
    ]
    assert page.index("<b>2</b> tumor") < page.index("<table")


def test_no_tumor_is_dropped_however_many_inputs_there_are(model, tmp_path, monkeypatch):
    monkeypatch.setattr(finding_report, "MAX_NEGATIVE_ROWS", 50)
    results = [build_bare_result(f"healthy {n}", "notumor", 0.01) for n in range(400)]
    results += [build_bare_result(f"tumor {n}", "glioma", 0.9) for n in range(400)]
    page = write_results(tmp_path, model, *results)
    tumors = [name for name, category in list_summary_rows(page) if category == "tumor"]
    assert tumors == [f"tumor {n}" for n in range(400)]
    assert "350 more inputs with no tumor" in page
    assert len(read_rows(tmp_path / "findings.csv")) == 800


@given(st.text() | st.text("脳𠀀", min_size=70))
def test_a_stem_is_a_portable_file_name(path):
    stem = build_file_stem(path)
    assert re.fullmatch(r"[\w-]+", stem) and len(stem.encode()) <= 180


@pytest.mark.parametrize(("path", "expected"), [("a\\b.nii.gz", "b"), ("AUX.png", "AUX_")])
def test_stems_on_windows(path, expected):
    assert build_file_stem(path) == expected
