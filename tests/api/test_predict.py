import gc
import json
import subprocess
import sys
import tracemalloc

import nibabel
import numpy as np
import pytest
from helpers import (
    AXIAL,
    generate_head,
    generate_volume,
    read_rows,
    run_cli,
    save_nifti,
    save_series,
)
from PIL import Image, ImageDraw

import tumorscope
from tumorscope.demo import load_sample_slice
from tumorscope.transforms.preprocessing import Preprocessing, preprocess_slice

PIXELS, MASK = generate_head()


def test_json_lines_and_exit_status(run, tmp_path):
    Image.fromarray(PIXELS).save(good := tmp_path / "good.png")
    (bad := tmp_path / "bad.jpg").write_text("not an image")
    result = run_cli("predict", bad, good, tmp_path / "absent.png", "--model", run.folder, "--json")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 1
    assert [(line["status"], line["label"]) for line in lines] == [
        ("error", None),
        ("ok", "glioma"),
        ("error", None),
    ]
    assert {"schema_version", "path", "kind", "probabilities", "lesions", "message"} <= set(
        lines[0]
    )
    assert lines[1]["lesions"][0]["area_mm2"] is None and lines[1]["lesions"][0]["side"] is None
    assert run_cli("predict", good, "--model", tmp_path / "absent").returncode == 2


def test_plain_words(run, tmp_path):
    Image.fromarray(generate_head("notumor")[0]).save(path := tmp_path / "a.png")
    result = run_cli("predict", path, "--model", run.model)
    assert result.returncode == 0
    assert all(
        words in result.stdout
        for words in ("no tumor found in this slice", "three kinds", "not a diagnosis")
    )


def test_help_and_predict_do_not_import_heavy_libraries(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.png")
    for arguments, banned in ((["--help"], "numpy"), (["predict", path], "torch")):
        command = [sys.executable, "-X", "importtime", "-m", "tumorscope", *arguments]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert "tumorscope.cli" in imports and f" {banned}\n" not in imports


def test_a_missing_extra_is_named(manifest, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(tumorscope.UsageError, match=r"\[train\]"):
        tumorscope.train(manifest, out=tmp_path)


def test_arrays_and_images(model):
    expected = model.predict(PIXELS)
    for item in (
        Image.fromarray(PIXELS),
        np.dstack([PIXELS] * 3),
        PIXELS / 255,
        PIXELS.astype(">i4"),
    ):
        assert model.predict(item).probabilities == pytest.approx(expected.probabilities, abs=0.01)
    assert model.predict(np.zeros((9, 9, 9))).status == "error"
    x0, y0, x1, y1 = expected.lesions[0].bbox
    assert MASK[y0:y1, x0:x1].sum() > 0.9 * MASK.sum() > 0.4 * (x1 - x0) * (y1 - y0)


def generate_non_brain_images():
    rng = np.random.default_rng(0)
    page = Image.new("L", (300, 300), 255)
    ImageDraw.Draw(page).text((5, 5), "The quick brown fox jumps over the lazy dog.\n" * 15)
    rows, columns = np.indices((200, 200))
    return {
        "text": np.asarray(page),
        "noise": rng.random((200, 200)),
        "checkerboard": ((rows // 20 + columns // 20) % 2).astype(float),
        "gradient": (rows + 2.0 * columns),
        "waves": np.sin(rows / 7 + columns / 11),
        "blocks": rng.random((8, 8)).repeat(25, 0).repeat(25, 1),
    }


@pytest.fixture(scope="module")
def shipped():
    return tumorscope.load()


@pytest.mark.parametrize("name", generate_non_brain_images())
def test_the_ood_detector_of_every_model_rejects_non_brain_images(model, shipped, name):
    pixels = generate_non_brain_images()[name]
    # A blank or tiny input would be rejected before the detector sees it.
    assert min(pixels.shape) > 100 and preprocess_slice(pixels, Preprocessing()).image.std() > 20
    for finding in (model.predict(pixels), shipped.predict(pixels)):
        assert (finding.status, finding.label, finding.probabilities) == ("rejected", None, None)


@pytest.mark.parametrize(
    "pixels", [np.zeros((99, 99)), np.ones((1, 1)), np.full((64, 64), np.nan), np.eye(2, 900)]
)
def test_blank_and_tiny_images_are_rejected(model, pixels):
    assert model.predict(pixels).status == "rejected"


def test_the_shipped_model_reads_a_real_healthy_slice(shipped):
    assert shipped.classes == ["glioma", "meningioma", "notumor", "pituitary"]
    assert sum(file.stat().st_size for file in shipped.file.path.parent.iterdir()) < 20e6
    assert shipped.predict(load_sample_slice()).label == "notumor"


def test_a_damaged_model_is_an_error(run, tmp_path):
    content = bytearray(run.model.read_bytes())
    content[len(content) // 2] ^= 1
    for damaged in (content, content[:5000], b""):
        (path := tmp_path / "model.onnx").write_bytes(damaged)
        with pytest.raises(tumorscope.InputError, match="damaged"):
            tumorscope.load(path)


def test_out_numbers_repeated_names_and_escapes_text(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["a/scan.png", "b/scan.png", "=1+1&x.png"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(PIXELS).save(name)
    findings = tumorscope.predict(names, model=model, out="out")
    rows = read_rows("out/findings.csv")
    assert [row["path"] for row in rows] == ["a/scan.png", "b/scan.png", "'=1+1&x.png"]
    for row in rows:
        assert (
            np.count_nonzero(Image.open(f"out/masks/{row['files']}.png"))
            == findings[0].lesions[0].area_px
        )
    assert len(list(tmp_path.glob("out/overlays/*"))) == 3
    assert "=1+1&amp;x.png" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    shared = (tmp_path / "out/report-shareable.html").read_text(encoding="utf-8")
    assert "scan.png" not in shared and "image/jpeg" not in shared
    with pytest.raises(tumorscope.UsageError, match="not empty"):
        tumorscope.predict(names, model=model, out="out")


def test_the_nifti_mask_lies_on_the_input_grid(model, tmp_path):
    voxels, truth = generate_volume()
    path = save_nifti(tmp_path / "scan.nii", voxels)
    (finding,) = tumorscope.predict(path, model=model, out=tmp_path / "out")
    saved = nibabel.load(tmp_path / "out/masks/scan.nii.gz")
    found = saved.get_fdata() > 0
    assert np.allclose(saved.affine, AXIAL) and np.array_equal(finding.mask, saved.dataobj)
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.75


def test_patient_tags_are_only_in_the_dicom_objects(model, tmp_path):
    series = save_series(tmp_path / "scan", generate_volume()[0])
    tumorscope.predict(series, model=model, out=tmp_path / "out")
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    tagged = {path.name for path in files if b"secret" in path.read_bytes().lower()}
    assert tagged == {"scan.seg.dcm", "scan.sr.dcm"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids such file names")
def test_a_newline_in_a_file_name_forges_no_line(run, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a\nb.png: no tumor found.png")
    (tmp_path / "c\nd.png: no tumor found.png").write_text("not an image")
    result = run_cli("predict", tmp_path, "--model", run.folder)
    assert "a\\nb.png" in result.stdout and "c\\nd.png" in result.stdout
    lines = (result.stdout + result.stderr).splitlines()
    assert not [line for line in lines if line.startswith(("b.png", "d.png"))]


def test_a_batch_of_findings_holds_no_pixels(model, tmp_path):
    pixels = generate_head(size=512)[0]
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    expected = model.predict(path)
    tracemalloc.start()
    try:
        findings = tumorscope.predict([path] * 20, model=model)
        gc.collect()
        retained_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert retained_bytes / len(findings) < pixels.nbytes / 10
    assert np.count_nonzero(findings[-1].mask == 1) == expected.lesions[0].area_px
    assert np.array_equal(findings[-1].overlay, expected.overlay)
