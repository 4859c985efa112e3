"""Zips of DATA, extracted once into the cache."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

from tumorscope.io.archives import extract_archive
from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.utils.files import create_cache_subdirectory
from tumorscope.utils.temporary import create_temporary_directory


def extract_to_cache(archive: Path) -> Path:
    """Return the directory that holds the content of `archive`, extracting it if it changed."""
    with wrap_read_errors(archive, "zip"):
        status = archive.stat()
        path_digest = hashlib.sha256(os.fsencode(archive.resolve())).hexdigest()[:16]
        parent = create_cache_subdirectory("zips") / path_digest
        directory = parent / f"{status.st_size}-{status.st_mtime_ns}"
        if directory.exists():
            return directory
        parent.mkdir(exist_ok=True)
        for outdated in parent.glob("[0-9]*"):
            shutil.rmtree(outdated, ignore_errors=True)
        with create_temporary_directory(parent) as temporary_path:
            contents = temporary_path / "contents"
            contents.mkdir()
            extract_archive(archive, contents)
            with suppress(OSError):  # Another process has extracted it meanwhile.
                contents.rename(directory)
    return directory
