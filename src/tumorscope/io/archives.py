"""Extracting zips within size limits."""

import re
import zipfile
from pathlib import Path

from tumorscope.io.limits import MAX_UNPACKED_BYTES, MAX_ZIP_ENTRIES
from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.utils.errors import InputError

_ENCRYPTED = 0x1


def extract_archive(archive: Path, directory: Path, limit: int = MAX_UNPACKED_BYTES) -> int:
    """Extract `archive` into `directory`, and return the number of bytes written.

    Args:
        archive: The zip file.
        directory: The destination. An entry that points outside it refuses the whole zip.
        limit: The most bytes to write. `zipfile` stops each entry at its declared size.
    """
    with wrap_read_errors(archive, "zip"):
        zipped = zipfile.ZipFile(archive)
    with zipped:
        entries = zipped.infolist()
        size = sum(entry.file_size for entry in entries)
        if size > limit:
            raise InputError(
                archive, f"it unpacks to {size / 2**30:.1f} GB, past the limit of {limit >> 30} GB"
            )
        if len(entries) > MAX_ZIP_ENTRIES:
            raise InputError(archive, f"it is past the limit of {MAX_ZIP_ENTRIES:,} files")
        for entry in entries:
            # Some Windows tools write backslashes.
            entry.filename = entry.filename.replace("\\", "/")
            if re.search(r"^/|^[A-Za-z]:|(^|/)\.\.(/|$)", entry.filename):
                raise InputError(archive, f"its entry '{entry.filename}' points outside the zip")
            if entry.flag_bits & _ENCRYPTED:
                raise InputError(archive, "it is protected by a password; unpack it first")
        for entry in entries:
            with wrap_read_errors(archive, "zip"):
                zipped.extract(entry, directory)
    return size
