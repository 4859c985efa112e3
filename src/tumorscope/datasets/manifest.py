"""DATA, in any of its forms, as one table of rows. No pixels are read here."""

import os
import unicodedata
from dataclasses import replace
from pathlib import Path

from tumorscope.datasets.class_directories import read_class_directories
from tumorscope.datasets.columns import PATH_HEADINGS
from tumorscope.datasets.exports import EXPORT_SUFFIXES, read_export, read_export_file
from tumorscope.datasets.manifest_tables import read_path_table, read_patient_table
from tumorscope.datasets.public_layouts import read_brisc_layout, read_figshare_layout
from tumorscope.datasets.rows import Manifest
from tumorscope.datasets.zip_cache import extract_to_cache
from tumorscope.io.file_search import walk_files
from tumorscope.io.formats import FileFormat, detect_format
from tumorscope.utils.errors import InputError, UsageError
from tumorscope.utils.files import PathArg

__all__ = ["PATH_HEADINGS", "normalize_path_key", "read_manifest"]

_TEXT_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def read_manifest(
    data: PathArg, *, studies: PathArg | None = None, require_label: bool = True
) -> Manifest:
    """Read the rows of a data set.

    Args:
        data: A directory, a zip of one, a CSV or Excel manifest, a COCO file or a YOLO data.yaml.
        studies: A directory of DICOM studies. With it, `data` names patients instead of paths.
        require_label: If false, a manifest may lack labels, which are then empty.
    """
    path = Path(data).expanduser()
    suffix = path.suffix.lower()
    if not path.exists():
        raise UsageError(f"{path}: there is no such file or directory.")
    if studies is not None:
        manifest = read_patient_table(path, Path(studies))
    elif path.is_dir():
        manifest = _read_directory(path)
    elif suffix == ".zip":
        manifest = _read_archive(path)
    elif suffix in EXPORT_SUFFIXES:
        manifest = read_export_file(path)
    elif suffix in (".xls", ".ods", ".numbers"):
        raise InputError(path, "this spreadsheet format is not read; save it as .xlsx or CSV")
    elif suffix not in _TEXT_TABLE_SUFFIXES and detect_format(path) not in (None, FileFormat.ZIP):
        raise UsageError(f"{path}: DATA is a directory, a zip or a manifest, not a single scan.")
    else:
        manifest = read_path_table(path, require_label=require_label)
    if not manifest.rows:
        raise InputError(
            path, " ".join(["it holds no labeled scans.", *manifest.notes[:3]]).rstrip(".")
        )
    return manifest


def normalize_path_key(path: str) -> str:
    """Return a key that is equal for spellings of `path` with other separators or accents."""
    composed = unicodedata.normalize("NFC", path).replace("\\", "/")
    return os.path.normpath(composed).replace("\\", "/")


def _read_archive(path: Path) -> Manifest:
    directory = extract_to_cache(path)
    try:
        return replace(_read_directory(directory), origin=path)
    except InputError as error:
        if not Path(error.path).is_relative_to(directory):
            raise
        raise InputError(path / Path(error.path).relative_to(directory), error.cause) from error


def _read_directory(root: Path) -> Manifest:
    errors: list[InputError] = []
    files = list(walk_files(root, errors.append))
    if errors and not files:
        raise errors[0]
    for read_layout in (read_figshare_layout, read_brisc_layout, read_export):
        if manifest := read_layout(root, files):
            return replace(manifest, notes=[*manifest.notes, *map(str, errors)])
    return read_class_directories(root, files, errors)
