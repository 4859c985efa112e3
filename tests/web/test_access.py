import io
import logging
import socket
import zipfile
from contextlib import suppress

import anyio
import httpx
import pytest
from starlette.responses import StreamingResponse
from web.support import TIMEOUT_SECONDS, create_client, encode_slice, serve_in_thread, wait_until

from tumorscope.web.access import AccessMiddleware, Limits
from tumorscope.web.app import create_app

ONE_IMAGE = [("files", ("a.png", encode_slice()))]
PARTIAL_UPLOAD = (
    b"POST %s HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 100000\r\nX-Worklist: %s\r\n"
    b"Content-Type: multipart/form-data; boundary=b\r\n\r\n"
    b'--b\r\nContent-Disposition: form-data; name="files"; filename="a.png"\r\n\r\nabc'
)
UPLOAD_ROUTES = [b"/api/predict", b"/api/view", b"/api/worklist/uploads/" + b"0" * 32]


def start_upload(port, route):
    connection = socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)
    connection.sendall(PARTIAL_UPLOAD % (route, b"0" * 32))
    return connection


def wait_for_free_slot(port):
    url = f"http://127.0.0.1:{port}/api/predict"
    options = {"files": ONE_IMAGE, "timeout": TIMEOUT_SECONDS, "trust_env": False}
    wait_until(lambda: httpx.post(url, **options).status_code == 200)


def test_foreign_hosts_and_origins_are_refused(threshold_model):
    with create_client(threshold_model) as client:
        for headers, expected_status in (
            ({"Host": "localhost:8000"}, 200),
            ({"Origin": "http://127.0.0.1:8000"}, 200),
            ({"Host": "localhost.example"}, 403),
            ({"Origin": "http://127.0.0.1:9"}, 403),
            ({"Origin": "null"}, 403),
        ):
            response = client.post("/api/predict", files=ONE_IMAGE, headers=headers)
            assert response.status_code == expected_status


def test_a_wrong_token_is_told_from_a_missing_one(threshold_model):
    with create_client(threshold_model, token="right") as client:
        missing = client.get("/api/worklist")
        wrong = client.get("/api/model", headers={"Authorization": "Bearer wrong"})
        right = client.get("/api/model", headers={"Authorization": "Bearer right"})
    assert (missing.status_code, wrong.status_code, right.status_code) == (401, 401, 200)
    assert "needs its token" in missing.text and "token is wrong" in wrong.text


def test_sizes_are_limited_however_they_arrive(threshold_model):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", encode_slice() + bytes(60_000))
    limits = Limits(upload_bytes=50_000, unpacked_bytes=100_000, files=3)
    large_file = [("files", ("a.png", bytes(60_000)))]
    with create_client(threshold_model, limits=limits) as client:
        assert client.post("/api/predict", files=large_file).status_code == 413
        request = client.build_request("POST", "/api/predict", files=large_file)
        headers = {"Content-Type": request.headers["Content-Type"]}
        chunked = client.post("/api/predict", content=iter([request.read()]), headers=headers)
        assert chunked.status_code == 413
        assert "limit of 3 files" in client.post("/api/predict", files=ONE_IMAGE * 4).text
        two_zips = [("files", ("a.zip", buffer.getvalue()))] * 2
        first, second = client.post("/api/predict", files=two_zips).json()
    assert first["label"] == "glioma" and "past the limit" in second["message"]


@pytest.mark.parametrize("route", UPLOAD_ROUTES)
def test_a_dropped_upload_logs_nothing_and_leaves_nothing(
    threshold_model, route, caplog, list_temporary_files
):
    with serve_in_thread(create_app(threshold_model, limits=Limits(requests=1))) as port:
        with start_upload(port, route):
            wait_until(list_temporary_files)
        wait_for_free_slot(port)
        assert not list_temporary_files()
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


@pytest.mark.parametrize("is_trickling", [False, True])
def test_a_stalled_upload_gives_up_its_slot(threshold_model, is_trickling, list_temporary_files):
    app = create_app(threshold_model, limits=Limits(requests=1, stall_timeout=0.5))
    with serve_in_thread(app) as port, start_upload(port, b"/api/predict") as connection:
        connection.settimeout(0.05)

        def read_response():
            with suppress(TimeoutError):
                return connection.recv(100)
            if is_trickling:
                connection.sendall(b"x")

        assert wait_until(read_response).startswith(b"HTTP/1.1 408")
        wait_for_free_slot(port)
        assert not list_temporary_files()


def test_a_client_that_stops_reading_gives_up_its_slot():
    async def generate_chunks():
        while True:
            yield b"x"

    async def send_until_full(message):
        if message["type"] == "http.response.body":
            await anyio.sleep_forever()

    async def send_request():
        scope = {
            "type": "http",
            "method": "POST",
            "path": "/",
            "headers": [(b"host", b"localhost")],
        }
        with anyio.fail_after(TIMEOUT_SECONDS):
            await middleware(scope | {"asgi": {"spec_version": "2.4"}}, None, send_until_full)

    response = StreamingResponse(generate_chunks())
    middleware = AccessMiddleware(response, Limits(stall_timeout=0.01), None)
    anyio.run(send_request)
    assert middleware.active_count == middleware.large_count == 0
