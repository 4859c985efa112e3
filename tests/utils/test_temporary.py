import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tumorscope.utils.temporary import (
    TemporaryStorage,
    create_temporary_directory,
    remove_stale_directories,
)

HOLDER_SCRIPT = """
import sys, time
from pathlib import Path
from tumorscope.utils.temporary import create_temporary_directory
with create_temporary_directory(Path(sys.argv[1])) as path:
    (path / "scan.dcm").write_text("pixels")
    print(path / "scan.dcm", flush=True)
    # Python defers a signal that arrives just before a blocking call until that call returns.
    for _ in range(3000):
        time.sleep(0.02)
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and permissions")


@contextmanager
def start_holder(parent):
    command = [sys.executable, "-c", HOLDER_SCRIPT, str(parent)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, Path(process.stdout.readline().strip())
        finally:
            process.kill()


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_termination_signal_removes_the_directory_and_ends_the_process(tmp_path, name):
    with start_holder(tmp_path) as (process, file):
        assert file.exists()
        process.send_signal(getattr(signal, name))
        assert process.wait() == -getattr(signal, name)
    assert not list(tmp_path.iterdir())


def test_only_the_directory_of_an_ended_process_is_removed(tmp_path):
    (unrelated := tmp_path / "tumorscope-results").mkdir()
    with start_holder(tmp_path) as (process, file):
        remove_stale_directories(tmp_path)
        assert file.exists()
        process.kill()
        process.wait()
    assert file.exists()
    with create_temporary_directory(tmp_path):
        assert not file.exists()
    assert list(tmp_path.iterdir()) == [unrelated]


@posix_only
def test_the_directory_is_private_and_is_removed_after_an_error(tmp_path):
    with pytest.raises(KeyError), create_temporary_directory(tmp_path) as path:
        assert path.stat().st_mode & 0o077 == path.parent.stat().st_mode & 0o077 == 0
        raise KeyError
    assert not list(tmp_path.iterdir())


@posix_only
def test_a_symbolic_link_is_not_followed(tmp_path):
    (content := tmp_path / "target/files").mkdir(parents=True)
    (tmp_path / "tumorscope-tmp-link").symlink_to(content.parent)
    remove_stale_directories(tmp_path)
    assert list(content.parent.iterdir()) == [content]


def test_storage_creates_nothing_until_it_is_used(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with TemporaryStorage() as storage:
        assert not list(tmp_path.iterdir())
        assert storage.create_directory() != storage.create_directory()
    assert not list(tmp_path.iterdir())
