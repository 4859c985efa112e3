import base64
import errno
import io
import json
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import generate_head, generate_volume, save_series
from web.support import TIMEOUT_SECONDS, create_client, list_uploads, save_study

from tumorscope.io.images import encode_png
from tumorscope.web.access import Limits

IMAGE = encode_png(generate_head()[0])
ONE_IMAGE = [("files", ("a.png", IMAGE))]


def test_findings_equal_the_command_lines_and_nothing_is_kept(
    model, tmp_path, monkeypatch, list_temporary_files
):
    series = save_series(tmp_path / "series", generate_volume()[0])
    study = save_study(tmp_path / "study")
    (tmp_path / "a.png").write_bytes(IMAGE)
    (tmp_path / "notes.txt").write_text("hello")
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("in/b.png", IMAGE)
    monkeypatch.chdir(tmp_path)
    names = ["a.png", "notes.txt", "b.zip"]
    expected = [finding.to_dict() for finding in model.predict_many([*names, "series", "study"])]
    files = [("files", (name, Path(name).read_bytes())) for name in names]
    files += list_uploads(series) + list_uploads(study)
    with create_client(model) as client:
        assert client.post("/api/predict", files=files).json() == expected
        assert not list_temporary_files()
        total, *lines, archive = map(json.loads, client.post("/api/view", files=files).iter_lines())
        assert not list_temporary_files()
        assert "/api/predict" in client.get("/openapi.json").json()["paths"]
        assert client.get("/api/model").json()["classes"] == model.classes
    assert total == {"total": 5}
    assert [line["finding"] for line in lines] == expected
    assert len(lines[3]["view"]["images"]) == 24
    assert (
        "findings.csv" in zipfile.ZipFile(io.BytesIO(base64.b64decode(archive["zip"]))).namelist()
    )


def test_a_request_without_files_is_refused(model):
    with create_client(model) as client:
        assert client.post("/api/predict", data={"files": "text"}).status_code == 400
        assert client.post("/api/predict", files={"files": (None, "text")}).status_code == 400
        response = client.post("/api/predict", files=[("files", ("a/.DS_Store", b"x"))])
    assert response.status_code == 400 and "no images" in response.json()["detail"]


def test_a_full_disk_is_named(model, monkeypatch):
    def raise_disk_full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tumorscope.web.multipart._create_file", raise_disk_full)
    with create_client(model) as client:
        response = client.post("/api/predict", files=ONE_IMAGE)
    assert response.status_code == 507 and "No space left" in response.json()["detail"]


@pytest.mark.parametrize(("request_limit", "expected_status"), [(1, 503), (2, 200)])
def test_a_long_study_blocks_no_slice_and_a_full_queue_says_so(
    threshold_model, tmp_path, monkeypatch, request_limit, expected_status
):
    entered, released = threading.Event(), threading.Event()
    read = threshold_model.read

    def read_slowly(source):
        if source.is_volume:
            entered.set()
            assert released.wait(TIMEOUT_SECONDS)
        return read(source)

    monkeypatch.setattr(threshold_model, "read", read_slowly)
    files = list_uploads(save_study(tmp_path / "study"))
    limits = Limits(requests=request_limit)
    with create_client(threshold_model, limits=limits) as client, ThreadPoolExecutor() as pool:
        study_response = pool.submit(client.post, "/api/predict", files=files)
        assert entered.wait(TIMEOUT_SECONDS)
        slice_status = client.post("/api/predict", files=ONE_IMAGE).status_code
        health_status = client.get("/health").status_code
        released.set()
        assert (slice_status, health_status) == (expected_status, 200)
        assert study_response.result().json()[0]["kind"] == "volume"
        assert client.post("/api/predict", files=ONE_IMAGE).status_code == 200
