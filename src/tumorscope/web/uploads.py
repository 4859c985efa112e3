"""Uploaded files: where they are stored, and which studies they form."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tumorscope.io.formats import detect_format, is_companion_file
from tumorscope.io.sources import StudySource, find_studies, find_studies_in_files, is_system_file
from tumorscope.utils.temporary import TemporaryStorage
from tumorscope.web.storage import create_subdirectory

_MAX_COMPONENT_BYTES = 100
_MAX_DEPTH = 8
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)
_SIDECAR_SUFFIXES = (".json", ".bval", ".bvec")


@dataclass(frozen=True)
class UploadedFile:
    """A stored upload.

    Attributes:
        name: The name that the client sent, which may include directories.
        path: Where it is stored.
    """

    name: str
    path: Path


class DirectoryStorage(TemporaryStorage):
    """Extracts zips into an existing directory, whose owner deletes them."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory

    def create_directory(self) -> Path:
        return create_subdirectory(self._directory)


def build_relative_path(name: str) -> Path:
    """Return a relative path for the client's `name` that is safe on every file system.

    Ordinary names are kept, because studies are recognized by their file and directory names.
    """
    components = _split_name(name) or ["upload"]
    if len(components) > _MAX_DEPTH:
        components = ["/".join(components[:-_MAX_DEPTH]), *components[-_MAX_DEPTH:]]
    return Path(*map(_sanitize_directory, components[:-1]), _sanitize_component(components[-1]))


def find_uploaded_studies(
    files: Sequence[UploadedFile], root: Path, storage: TemporaryStorage, unpacked_limit: int
) -> list[StudySource]:
    """Return the studies that `files` form, in the order sent.

    Args:
        files: The files of one request. Those sent without a directory were each chosen by the
            user, so one that is no scan becomes an error instead of being left out.
        root: The directory that holds the files.
        storage: Where zips are extracted.
        unpacked_limit: The most bytes that the zips may extract to, in total.
    """
    files = [file for file in files if not _is_directory_clutter(file.name)]
    if len(files) == 1:
        return find_studies(files[0].path, storage, name=files[0].name, limit=unpacked_limit)
    names = {file.path: file.name for file in files}
    studies = find_studies_in_files(names, storage, root=root, limit=unpacked_limit)
    used_paths = {path for study in studies for path in (*study.files, study.mask)}
    for file in files:
        if file.path not in used_paths and _is_unexplained(file):
            studies += find_studies(file.path, name=file.name)
    indices = {path: index for index, path in enumerate(names)}
    return sorted(studies, key=lambda study: min(indices.get(path, 0) for path in study.files))


def _split_name(name: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]


def _sanitize_component(component: str) -> str:
    safe = re.sub(r"[^\w .,+()-]|[. ]$", "_", component)
    safe = safe.encode()[-_MAX_COMPONENT_BYTES:].decode(errors="ignore")
    return f"_{safe}" if _WINDOWS_DEVICE.match(safe) else safe


def _sanitize_directory(component: str) -> str:
    safe = _sanitize_component(component)
    if safe == component:
        return safe
    # Different directories must stay different, or their series would be grouped together.
    return f"{hashlib.sha256(component.encode()).hexdigest()[:8]}-{safe}"


def _is_directory_clutter(name: str) -> bool:
    components = _split_name(name)
    return len(components) > 1 and any(map(is_system_file, components))


def _is_unexplained(file: UploadedFile) -> bool:
    """Return whether `file` was chosen by name, and is no mask, sidecar or DICOM object."""
    if len(_split_name(file.name)) > 1 or file.name.lower().endswith(_SIDECAR_SUFFIXES):
        return False
    if is_companion_file(file.path):
        return False
    return not file.path.stat().st_size or detect_format(file.path) is None
