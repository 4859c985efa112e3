"""Creating, archiving and deleting subdirectories of the server's temporary directory."""

import shutil
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import anyio

_COMPRESSED_SUFFIXES = (".gz", ".png", ".jpg")


def create_subdirectory(parent: Path) -> Path:
    """Return a new empty directory in `parent`."""
    return Path(tempfile.mkdtemp(dir=parent))


async def remove_directory(directory: Path) -> None:
    """Delete `directory` without blocking the event loop, even in a canceled request."""
    with anyio.CancelScope(shield=True):
        await anyio.to_thread.run_sync(partial(shutil.rmtree, directory, ignore_errors=True))


def move_into_zip(directory: Path, archive_path: Path) -> Path:
    """Move the files of `directory` into a zip at `archive_path`, and return that path."""
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(filter(Path.is_file, directory.rglob("*"))):
            method = zipfile.ZIP_STORED if path.suffix in _COMPRESSED_SUFFIXES else None
            archive.write(path, path.relative_to(directory), method)
            path.unlink()
    return archive_path
