"""Private temporary directories that do not outlive their process.

Each root directory holds a lock file, which its process keeps locked. The operating system
releases the lock however the process ends, so an unlocked root is safe to remove.
"""

import os
import shutil
import signal
import stat
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Self

_PREFIX = "tumorscope-tmp-"
_LOCK_NAME = "lock"
_CONTENT_NAME = "files"
# A root without a content directory may belong to a process that is about to lock it.
_CREATION_TIMEOUT_SECONDS = 3600

_process_id_by_root: dict[Path, int] = {}


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield an empty directory that only this user can open, and remove it afterward.

    It is also removed on SIGTERM and SIGHUP. After SIGKILL, the next call removes it.

    Args:
        parent: Where to create it. The default is the system's temporary directory.
    """
    from filelock import FileLock

    remove_stale_directories(parent)
    install_cleanup_handlers()
    root = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    _process_id_by_root[root] = os.getpid()
    try:
        with FileLock(root / _LOCK_NAME, thread_local=False):
            (root / _CONTENT_NAME).mkdir(mode=0o700)
            yield root / _CONTENT_NAME
    finally:
        shutil.rmtree(root, ignore_errors=True)
        del _process_id_by_root[root]


class TemporaryStorage:
    """A context manager for temporary directories that are created on demand."""

    def __init__(self) -> None:
        self._exit_stack = ExitStack()
        self._root: Path | None = None

    def __enter__(self) -> Self:
        remove_stale_directories()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit_stack.close()

    def create_directory(self) -> Path:
        """Return a new empty directory, which exists until the context ends."""
        if self._root is None:
            self._root = self._exit_stack.enter_context(create_temporary_directory())
        return Path(tempfile.mkdtemp(dir=self._root))


def remove_stale_directories(parent: Path | None = None) -> None:
    """Remove this user's temporary directories in `parent` whose process has ended."""
    with suppress(OSError):
        for root in Path(parent or tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError):
                if root not in _process_id_by_root and _is_stale(root):
                    shutil.rmtree(root, ignore_errors=True)


def install_cleanup_handlers() -> None:
    """Remove temporary directories on SIGTERM and SIGHUP, unless the signal has a handler.

    Only the main thread can do this, so a server calls it before it starts its workers.
    """
    if threading.current_thread() is not threading.main_thread():
        return
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number is not None and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _handle_termination)


def _is_stale(root: Path) -> bool:
    from filelock import FileLock, Timeout

    status = root.lstat()
    is_owned = not hasattr(os, "getuid") or status.st_uid == os.getuid()
    if not is_owned or not stat.S_ISDIR(status.st_mode):
        return False
    if not (root / _CONTENT_NAME).exists():
        return time.time() - status.st_mtime > _CREATION_TIMEOUT_SECONDS
    try:
        with FileLock(root / _LOCK_NAME, blocking=False):
            return True
    except Timeout:
        return False


def _handle_termination(number: int, frame: FrameType | None) -> None:
    for root, process_id in list(_process_id_by_root.items()):
        if process_id == os.getpid():  # A forked child inherits its parent's entries.
            shutil.rmtree(root, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # Process 1 of a container ignores a signal without a handler.
