"""Listing the files in a directory, and telling scans from other files."""

import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tumorscope.io.formats import (
    IMAGE_SUFFIXES,
    SCAN_SUFFIXES,
    detect_format,
    is_companion_file,
)
from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.io.series_source import SeriesSource
from tumorscope.utils.errors import InputError

if TYPE_CHECKING:
    from tumorscope.io.dicom_headers import DicomHeader

_DICOM_SUFFIXES = (".dcm", ".ima", ".dicom", ".dic")
# Scanners number their files, as in IM0001, MR.1.3.12.2 or 3FA85F64.
_NUMBERED_NAME = re.compile(r"[^.]*\d[^.]*|.*\.\d+")
_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "cvind.mat"}


def is_system_file(name: str) -> bool:
    """Return whether `name` is that of a hidden, lock or index file, which holds no scan."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FILES


def walk_files(
    directory: Path, on_error: Callable[[InputError], None] | None = None
) -> Iterator[Path]:
    """Yield every file below `directory` in name order, except system files.

    Args:
        directory: The root. Symbolic links are followed, except to a directory already visited.
        on_error: Receives the error of each unreadable directory. By default it is raised.
    """
    visited = set()

    def handle_error(error: OSError) -> None:
        input_error = InputError(error.filename, str(error.strerror).lower())
        if on_error is None:
            raise input_error
        on_error(input_error)

    for parent, directories, files in os.walk(directory, onerror=handle_error, followlinks=True):
        visited.add(os.path.realpath(parent))
        directories[:] = sorted(
            name
            for name in directories
            if not is_system_file(name)
            and os.path.realpath(os.path.join(parent, name)) not in visited
        )
        parent_path = Path(parent)
        yield from (parent_path / name for name in sorted(files) if not is_system_file(name))


def classify_files(files: Iterable[Path]) -> tuple[list[SeriesSource], list["DicomHeader"]]:
    """Return a source for each of `files` that is or may be a scan, and the DICOM headers.

    Notes, tables, archives and DICOM objects without an image are left out. A source whose
    `error` is set may be a damaged slice of a DICOM series.
    """
    sources, headers, unidentified = [], [], []
    header_cache: dict[Hashable, DicomHeader] = {}
    for file in files:
        name = file.name.lower()
        if name.endswith(IMAGE_SUFFIXES):
            sources.append(SeriesSource(str(file), file))
            continue
        try:
            file_format = detect_format(file)
            if file_format == "DICOM":
                headers += _read_image_headers(file, header_cache)
            elif is_companion_file(file):
                continue
            elif name.endswith(SCAN_SUFFIXES) or file_format not in (None, "zip", "gzip"):
                sources.append(SeriesSource(str(file), file))
            elif name.endswith(_DICOM_SUFFIXES) and file_format is None:
                raise _build_unidentified_error(file)
            elif file_format is None:
                unidentified.append(file)
        except InputError as error:
            sources.append(SeriesSource(str(file), file, error=error.with_traceback(None)))
    dicom_patterns = {_get_name_pattern(header.path) for header in headers if unidentified}
    for file in unidentified:
        is_like_slice = dicom_patterns and _get_name_pattern(file) in dicom_patterns
        if is_like_slice or (_NUMBERED_NAME.fullmatch(file.name) and _is_empty(file)):
            sources.append(SeriesSource(str(file), file, error=_build_unidentified_error(file)))
    return sources, headers


def _read_image_headers(file: Path, cache: dict[Hashable, "DicomHeader"]) -> list["DicomHeader"]:
    from tumorscope.io.dicom_headers import NotAnImageError, read_header

    try:
        with wrap_read_errors(file, "DICOM"):
            return [read_header(file, cache)]
    except NotAnImageError:
        return []


def _get_name_pattern(file: Path) -> tuple[Path, str]:
    """Return a value that is equal for files of one directory whose names differ in numbers."""
    return file.parent, re.sub(r"[0-9a-f-]+", "#", file.name.lower())


def _is_empty(file: Path) -> bool:
    try:
        return file.stat().st_size == 0
    except OSError:
        return True


def _build_unidentified_error(file: Path) -> InputError:
    return InputError(file, "the file is empty" if _is_empty(file) else "it has no DICOM header")
