"""Commands write only to --out, our cache and temporary files, and they open no connection."""

import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pytest
from helpers import TINY, format_set_options, generate_head, generate_volume, save_series
from PIL import Image

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="relies on HOME and on signals")

# Python runs this in every process of a command. It records and blocks each attempt.
AUDIT_HOOK = """
import os, sys

def block_network(event, arguments):
    is_lookup = event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
    is_sending = event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple)
    if is_sending or (is_lookup and arguments[0] not in ("127.0.0.1", "localhost")):
        with open(os.environ["AUDIT_LOG"], "a") as stream:
            print(event, arguments, file=stream)
        raise OSError("tests allow no network access")

sys.addaudithook(block_network)
"""


@dataclass(frozen=True)
class Sandbox:
    """Empty home, temporary and working directories, and a record of network calls."""

    root: Path
    has_strace: bool

    def start_command(self, *arguments):
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root / "home"),
            "TMPDIR": str(self.root / "temporary"),
            "TUMORSCOPE_CACHE": str(self.root / "cache"),
            "AUDIT_LOG": str(self.root / "audit.log"),
            "PYTHONPATH": os.pathsep.join([str(self.root / "hooks"), os.environ["PYTHONPATH"]]),
        }
        command = [sys.executable, "-m", "tumorscope", *map(str, arguments)]
        if self.has_strace:
            # Native code, such as ONNX Runtime's telemetry, raises no audit events.
            command = [*build_strace_command(self.root / "strace.log"), *command]
        return subprocess.Popen(
            command,
            cwd=self.root / "working",
            env=environment,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run_command(self, *arguments):
        process = self.start_command(*arguments, "--out", self.root / "out")
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
        assert (self.root / "out" / "report.html").exists()

    def list_leaks(self):
        directories = [self.root / name for name in ("home", "temporary", "working")]
        leaks = [str(path) for directory in directories for path in directory.rglob("*")]
        leaks += (self.root / "audit.log").read_text().splitlines()
        calls = (self.root / "strace.log").read_text().splitlines()
        return leaks + [call for call in calls if "AF_INET" in call]


def build_strace_command(log_path):
    calls = "connect,sendto,sendmsg,sendmmsg"
    return ["strace", "-f", "--seccomp-bpf", "-o", str(log_path), "-e", f"trace={calls}"]


@pytest.fixture
def sandbox(tmp_path):
    root = tmp_path / "sandbox"
    for name in ("home", "temporary", "working", "hooks"):
        (root / name).mkdir(parents=True)
    (root / "hooks" / "sitecustomize.py").write_text(AUDIT_HOOK)
    for name in ("audit.log", "strace.log"):
        (root / name).touch()
    probe = [*build_strace_command(os.devnull), "true"]
    has_strace = shutil.which("strace") and subprocess.run(probe).returncode == 0
    return Sandbox(root, bool(has_strace))


@pytest.fixture
def archive(tmp_path):
    save_series(tmp_path / "scans" / "study", generate_volume()[0])
    Image.fromarray(generate_head()[0]).save(tmp_path / "scans" / "slice.png")
    return Path(shutil.make_archive(tmp_path / "scans", "zip", tmp_path / "scans"))


def test_predict_leaves_no_trace(sandbox, run, archive):
    sandbox.run_command("predict", archive, "--model", run.folder)
    assert sandbox.list_leaks() == []


def test_train_leaves_no_trace(sandbox, manifest):
    sandbox.run_command("train", manifest, *format_set_options(TINY))
    assert sandbox.list_leaks() == []


def test_serve_leaves_no_trace(sandbox, run, archive):
    body = b'--end\r\nContent-Disposition: form-data; name="files"; filename="scans.zip"\r\n\r\n'
    body += archive.read_bytes() + b"\r\n--end--\r\n"
    headers = {"Content-Type": "multipart/form-data; boundary=end"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with sandbox.start_command("serve", "--model", run.folder, "--port", 0) as process:
        try:
            matches = (re.search(r"http://127\.0\.0\.1:\d+/", line) for line in process.stderr)
            url = next(filter(None, matches))[0]
            request = urllib.request.Request(f"{url}api/predict", body, headers)
            with opener.open(request, timeout=120) as response:
                assert response.read().count(b'"label":"glioma"') == 2
        finally:
            os.killpg(process.pid, signal.SIGINT)
            process.communicate(timeout=120)
    assert sandbox.list_leaks() == []
