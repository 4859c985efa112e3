"""Finding the studies in a file, a directory, a zip, a DICOMDIR or a list of files."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from tumorscope.io.archives import extract_archive
from tumorscope.io.dicom_studies import group_dicom_studies
from tumorscope.io.file_search import classify_files, is_system_file, walk_files
from tumorscope.io.formats import detect_format
from tumorscope.io.layouts import expand_file, group_files_into_studies
from tumorscope.io.limits import MAX_UNPACKED_BYTES
from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.io.series_source import SeriesSource
from tumorscope.io.study_source import StudySource
from tumorscope.utils.errors import InputError
from tumorscope.utils.temporary import TemporaryStorage

__all__ = [
    "SeriesSource",
    "StudySource",
    "classify_files",
    "find_studies",
    "find_studies_in_files",
    "is_system_file",
    "walk_files",
]


def find_studies(
    path: Path,
    storage: TemporaryStorage | None = None,
    *,
    name: str | None = None,
    limit: int = MAX_UNPACKED_BYTES,
) -> list[StudySource]:
    """Return the studies at `path`. An unreadable input becomes a source that raises when read.

    Args:
        path: A file, which is read alone, or a directory, zip or DICOMDIR, which is searched.
        storage: Where zips are extracted. Without it, a zip is an error.
        name: The name by which the user knows `path`. The default is `path` itself.
        limit: The most bytes that a zip may extract to.
    """
    name = str(path) if name is None else name
    try:
        if os.path.isdir(path):
            studies = _search_directory(path, storage, name, limit)
        elif path.name.upper() == "DICOMDIR":
            studies = _search_dicomdir(path, name)
        elif detect_format(path) == "zip" or path.suffix.lower() == ".zip":
            studies = _search_archive(path, storage, name, limit)[0]
        else:
            return [expand_file(SeriesSource(name, path))]
        if not studies:
            raise InputError(path, "it holds no images, DICOM series or volumes")
    except InputError as error:
        return [_build_error_source(name, path, error)]
    return studies


def find_studies_in_files(
    names: Mapping[Path, str],
    storage: TemporaryStorage | None = None,
    *,
    root: Path | None = None,
    limit: int = MAX_UNPACKED_BYTES,
) -> list[StudySource]:
    """Return the studies that a list of files forms, as if they were the content of a directory.

    Args:
        names: For the path of each file, the name by which the user knows it. Files are grouped
            by their paths, and the names appear in findings and errors.
        storage: Where zips are extracted. Without it, a zip is an error.
        root: The directory that holds the files. Its name does not affect the grouping.
        limit: The most bytes that the zips may extract to, in total.
    """
    return _group_files(names, storage, root, limit, is_limit_shared=True)


def _group_files(
    names: Mapping[Path, str],
    storage: TemporaryStorage | None,
    root: Path | None,
    limit: int,
    *,
    is_limit_shared: bool = False,
) -> list[StudySource]:
    sources, headers = classify_files(names)
    sources = [replace(source, name=names[source.path]) for source in sources]
    studies = _name_by_directory(group_files_into_studies(sources, root), names)
    unreadable_files = [source.path for source in sources if source.error]
    studies += [
        _name_dicom_study(study, names) for study in group_dicom_studies(headers, unreadable_files)
    ]
    for file, name in names.items():
        if file.name.lower().endswith(".zip"):
            try:
                found, byte_count = _search_archive(file, storage, name, limit)
            except InputError as error:
                found, byte_count = [_build_error_source(name, file, error)], 0
            studies += found
            if is_limit_shared:
                limit -= byte_count
    return studies


def _search_directory(
    directory: Path, storage: TemporaryStorage | None, name: str, limit: int
) -> list[StudySource]:
    def get_name(path: Path) -> str:
        return str(Path(name, *path.parts[len(directory.parts) :]))

    errors: list[InputError] = []
    names = {file: get_name(file) for file in walk_files(directory, errors.append)}
    studies = _group_files(names, storage, directory, limit)
    paths = [Path(error.path) for error in errors]
    return studies + list(map(_build_error_source, map(get_name, paths), paths, errors))


def _search_archive(
    archive: Path, storage: TemporaryStorage | None, name: str, limit: int
) -> tuple[list[StudySource], int]:
    """Return the studies in `archive`, and the number of bytes extracted."""
    if storage is None:
        raise InputError(archive, "a zip is not read inside another zip or a data set; extract it")
    with wrap_read_errors(archive, "zip"):
        directory = storage.create_directory()
    byte_count = extract_archive(archive, directory, limit)
    studies = _search_directory(directory, None, name, limit)
    if not studies:
        raise InputError(archive, "it holds no images, DICOM series or volumes")
    origin = SeriesSource(name, archive)
    return [replace(study, archive=origin) for study in studies], byte_count


def _search_dicomdir(path: Path, name: str) -> list[StudySource]:
    from tumorscope.io.dicom_headers import read_referenced_paths

    with wrap_read_errors(path, "DICOMDIR"):
        references = read_referenced_paths(path)
    root = path.parent
    # A mounted CD may show its upper-case names in lower case.
    files = {
        file.relative_to(root).as_posix().upper(): file for file in walk_files(root, lambda _: None)
    }
    names = {}
    for parts in references:
        if not all(part not in ("", ".", "..") and not set(part) & set("/\\:\0") for part in parts):
            raise InputError(path, "a ReferencedFileID (0004,1500) points outside its directory")
        file = files.get("/".join(parts).upper(), root.joinpath(*parts))
        names[file] = str(Path(name).parent / file.relative_to(root))
    return _group_files(names, None, root, 0)


def _build_error_source(name: str, path: Path, error: InputError) -> StudySource:
    return StudySource.from_series(SeriesSource(name, path, error=error))


def _name_by_directory(studies: list[StudySource], names: Mapping[Path, str]) -> list[StudySource]:
    """Name each study of several files by its directory, unless another study shares that."""
    study_counts = Counter(study.primary.path.parent for study in studies)
    named = []
    for study in studies:
        paths = {source.path for source in (*study.series, *study.candidates)}
        if len(paths) > 1 and study_counts[study.primary.path.parent] == 1:
            is_one_directory = len({path.parent for path in paths}) == 1
            common_name = _find_common_name(names[path] for path in paths)
            if is_one_directory and common_name:
                study = replace(study, name=common_name)
        named.append(study)
    return named


def _name_dicom_study(study: StudySource, names: Mapping[Path, str]) -> StudySource:
    def format_name(files: list[Path]) -> str:
        common_name = _find_common_name(names[file] for file in files)
        return common_name or f"{min(names[file] for file in files)} and {len(files) - 1} more"

    def rename_sources(sources: Iterable[SeriesSource]) -> tuple[SeriesSource, ...]:
        return tuple(
            replace(s, name=format_name(s.files), file_names={f: names[f] for f in s.files})
            for s in sources
        )

    return replace(
        study,
        name=format_name(
            [f for source in (*study.series, *study.candidates) for f in source.files]
        ),
        series=rename_sources(study.series),
        candidates=rename_sources(study.candidates),
        skipped=rename_sources(study.skipped),
    )


def _find_common_name(names: Iterable[str]) -> str:
    """Return the longest path that all of `names` start with, in the spelling of the first."""
    first, *others = names
    parts = [name.replace("\\", "/").split("/") for name in (first, *others)]
    return first[: len("/".join(posixpath.commonprefix(parts)))]
