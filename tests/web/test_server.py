"""`tumorscope serve` as a process."""

import signal
import sys

import httpx
import pytest
from helpers import run_cli
from web.support import TIMEOUT_SECONDS, WorklistClient, encode_slice, serve_in_process

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits and signals")


def connect(address):
    return httpx.Client(base_url=address, timeout=TIMEOUT_SECONDS, trust_env=False)


def test_bad_arguments_are_refused():
    result = run_cli("serve", "--host", "0.0.0.0", timeout=TIMEOUT_SECONDS)
    assert result.returncode == 2 and "TUMORSCOPE_TOKEN" in result.stderr
    result = run_cli("serve", "missing.nii", timeout=TIMEOUT_SECONDS)
    assert result.returncode == 2 and "missing.nii: no such file" in result.stderr


def test_more_large_files_than_descriptors_are_read(run):
    import resource

    content = encode_slice() + bytes(2**20)
    files = [("files", (f"{index}.png", content)) for index in range(80)]
    with serve_in_process("--model", run.folder) as (process, address), connect(address) as client:
        if not hasattr(resource, "prlimit"):
            pytest.skip("needs Linux")
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (64, 64))
        findings = client.post("/api/predict", files=files).raise_for_status().json()
    assert len(findings) == 80 and "error" not in {finding["status"] for finding in findings}


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_uploads_are_deleted_on_exit(run, tmp_path, signal_name, list_temporary_files):
    (local_scan := tmp_path / "local.png").write_bytes(encode_slice())
    with serve_in_process(local_scan, "--model", run.folder) as (process, address):
        with connect(address) as client:
            worklist = WorklistClient(client)
            worklist.add([("files", ("a.png", encode_slice()))])
            names = [entry["name"] for entry in worklist.wait_for_entries()]
        assert names == [str(local_scan), "a.png"] and list_temporary_files()
        process.send_signal(getattr(signal, signal_name))
        assert process.communicate(timeout=TIMEOUT_SECONDS)[1] == ""
    assert not list_temporary_files() and local_scan.exists()
