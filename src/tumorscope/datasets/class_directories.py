"""Reading DATA whose directories name the classes, the splits and the patients."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tumorscope.core.class_labels import (
    KNOWN_TUMOR_TYPES,
    normalize_class_key,
    normalize_split_name,
)
from tumorscope.datasets.rows import Manifest, ManifestRow
from tumorscope.datasets.study_rows import build_study_rows
from tumorscope.datasets.zip_cache import extract_to_cache
from tumorscope.io.dicom_studies import group_dicom_studies
from tumorscope.io.file_search import classify_files, walk_files
from tumorscope.io.layouts import group_files_into_studies, is_mask_path
from tumorscope.io.series_source import SeriesSource
from tumorscope.io.study_source import StudySource
from tumorscope.utils.errors import InputError

if TYPE_CHECKING:
    from tumorscope.io.dicom_headers import DicomHeader

_MIN_PATIENT_DIRECTORIES = 5
_MAX_STUDIES_PER_PATIENT = 4
_MIN_STUDY_SLICES = 8
_MAX_LISTED_FILES = 20
_CONTAINER_NAME = re.compile(r"(?:images?|imgs?|jpegimages)(?:tr|ts)?|(?:train|val|test)20\d\d")
_PATIENT_NAME = re.compile(r"sub-[a-z0-9]+|brats[\d-][\w-]*[_-]\d+")
_BRATS_NAME = re.compile(r"brats(?:-([a-z]+)-|\d*_)", re.IGNORECASE)
_BRATS_COHORT_LABELS = {"men": "meningioma", "met": "metastasis", "goat": "tumor"}

Parts = tuple[str, ...]


@dataclass(frozen=True)
class Location:
    """What the directories above a file state.

    Attributes:
        label: The class directory, or `None` if the file is in none.
        split: 'train', 'validation' or 'test'.
        subdirectory: The directory below the class directory.
        is_repeated: Whether `label` is no class, but holds the class directories again.
    """

    label: str | None
    split: str | None
    subdirectory: str | None
    is_repeated: bool = False


@dataclass
class _Contents:
    """The scans below a directory, and the relative path that the user knows each file by."""

    studies: list[StudySource]
    headers: list["DicomHeader"]
    names: dict[Path, str]
    directories: dict[Path, Parts]
    unpaired_mask_count: int = 0


def read_class_directories(
    root: Path, files: Sequence[Path], errors: Sequence[InputError] = ()
) -> Manifest:
    """Label each scan below `root` by its directory.

    Args:
        root: The DATA directory.
        files: All files below it.
        errors: One for each directory below it that could not be listed.
    """
    contents = _Contents([], [], {}, {})
    _add_files(contents, root, files, "", ())
    for error in errors:
        path = Path(error.path)
        _add_error(contents, path, path.relative_to(root).parts, error)
    notes = _add_archives(contents, root, files)
    by_directory = locate_directories(contents.directories.values())
    locations = {path: by_directory[parts] for path, parts in contents.directories.items()}
    studies = contents.studies + _group_dicom(contents, locations)
    rows, unlabeled = _build_rows(studies, locations)
    if studies and not rows:
        raise InputError(
            root,
            "its scans are not in class directories, such as glioma/ and notumor/; "
            "sort them into those, or list them in a manifest",
        )
    repeated = sorted({str(each.label) for each in by_directory.values() if each.is_repeated})
    notes += [
        f"The directory '{name}' repeats the class directories and is left out."
        for name in repeated
    ]
    notes += _list_notes(unlabeled, "is in no class directory and is left out")
    skipped = [s.name for study in contents.studies for s in study.skipped]
    notes += _list_notes(skipped, "is left out, since its study has a more suitable series")
    if count := contents.unpaired_mask_count:
        notes.append(f"{count:,} mask files match no one scan by name; pair them in a manifest.")
    if any(
        row.patient and row.patient == locations[row.source.files[0]].subdirectory for row in rows
    ):
        notes.append("Each subdirectory of a class is taken as one patient.")
    return Manifest(root, sorted(rows, key=lambda row: row.path), notes)


def locate_directories(directories: Iterable[Parts]) -> dict[Parts, Location]:
    """Return the location for each of `directories`, which are paths relative to DATA."""
    levels, splits = {}, {}
    for parts in set(directories):
        names = [normalize_split_name(part) for part in parts]
        levels[parts] = tuple(part for part, split in zip(parts, names, strict=True) if not split)
        splits[parts] = next(filter(None, reversed(names)), None)
    while True:
        wrappers = _find_wrappers(levels.values())
        if not wrappers:
            break
        levels = {
            key: rest[1:] if rest and rest[0] in wrappers else rest for key, rest in levels.items()
        }
    top_names = {rest[0] for rest in levels.values() if rest}
    repeated = {r[0] for r in levels.values() if len(r) > 1 and r[1] in top_names and r[1] != r[0]}
    locations = {}
    for parts, rest in levels.items():
        if not rest or _PATIENT_NAME.fullmatch(rest[0].lower()):
            locations[parts] = Location(None, splits[parts], None)
        else:
            subdirectory = rest[1] if len(rest) > 1 else None
            locations[parts] = Location(rest[0], splits[parts], subdirectory, rest[0] in repeated)
    return locations


def _find_wrappers(levels: Collection[Parts]) -> set[str]:
    """Return the top directories that name no class: `images`, or one that holds everything."""
    top_names = {parts[0] for parts in levels if parts}
    if containers := {name for name in top_names if _CONTAINER_NAME.fullmatch(name.lower())}:
        return containers
    is_class = any(normalize_class_key(n) in (*KNOWN_TUMOR_TYPES, "notumor") for n in top_names)
    is_patient = any(_PATIENT_NAME.fullmatch(name.lower()) for name in top_names)
    is_wrapper = len(top_names) == 1 and any(len(parts) > 1 for parts in levels)
    return top_names if is_wrapper and not is_class and not is_patient else set()


def _add_files(
    contents: _Contents, root: Path, files: Sequence[Path], prefix: str, parents: Parts
) -> None:
    """Add the scans among `files`, as if `root` were the directory `parents` named `prefix`."""
    depth = len(root.parts)
    sources, headers = classify_files(files)
    for path in [source.path for source in sources] + [header.path for header in headers]:
        contents.names[path] = prefix + "/".join(path.parts[depth:])
    sources = [replace(source, name=contents.names[source.path]) for source in sources]
    scan_paths = [header.path for header in headers]
    for study in group_files_into_studies(sources, root):
        if is_mask_path(study.primary.path, root):
            contents.unpaired_mask_count += 1
        else:
            contents.studies.append(study)
            scan_paths += [source.path for source in (*study.series, *study.candidates)]
    contents.headers += headers
    contents.directories |= {path: parents + path.parts[depth:-1] for path in scan_paths}


def _add_error(contents: _Contents, path: Path, parts: Parts, error: InputError) -> None:
    source = SeriesSource("/".join(parts), path, error=error)
    contents.studies.append(StudySource.from_series(source))
    contents.directories[path] = parts[:-1] if path.suffix.lower() == ".zip" else parts


def _add_archives(contents: _Contents, root: Path, files: Sequence[Path]) -> list[str]:
    """Add the content of each zip in a class directory, and return notes on the other zips."""
    archives = {f: f.relative_to(root).parts for f in files if f.name.lower().endswith(".zip")}
    if not archives:
        return []
    directories = [parts[:-1] for parts in archives.values()]
    locations = locate_directories([*contents.directories.values(), *directories])
    archive_counts = Counter(directories)
    notes = []
    for archive, parts in archives.items():
        name = "/".join(parts)
        if locations[parts[:-1]].label is None:
            notes.append(f"{name} is in no class directory and is left out.")
        elif archive.with_suffix("").is_dir():
            notes.append(f"{name} is left out, since it has been extracted beside itself.")
        else:
            # Each of several zips is a subdirectory of its class. A lone zip is the class itself.
            parents = (*parts[:-1], archive.stem) if archive_counts[parts[:-1]] > 1 else parts[:-1]
            try:
                directory = extract_to_cache(archive)
                members = list(walk_files(directory))
            except InputError as error:
                _add_error(contents, archive, parts, error)
                continue
            _add_files(contents, directory, members, f"{name}/", parents)
            inner_names = [f"{name}/{m.name}" for m in members if m.suffix.lower() == ".zip"]
            notes += _list_notes(inner_names, "is a zip inside a zip and is left out")
    return notes


def _group_dicom(contents: _Contents, locations: Mapping[Path, Location]) -> list[StudySource]:
    """Return the DICOM studies, none of which spans two classes or splits."""

    def rename(source: SeriesSource) -> SeriesSource:
        file_names = {file: contents.names[file] for file in source.files}
        first = source.files[0]
        parts = file_names[first].split("/")
        name = "/".join(parts[: len(parts) - len(first.relative_to(source.path).parts)])
        return replace(source, name=name, file_names=file_names)

    by_class = defaultdict(list)
    for header in contents.headers:
        by_class[locations[header.path].label, locations[header.path].split].append(header)
    unreadable_files = [study.primary.path for study in contents.studies if study.primary.error]
    studies = []
    for headers in by_class.values():
        for study in group_dicom_studies(headers, unreadable_files):
            members = study.primary.headers
            if locations[members[0].path].subdirectory or len(members) >= _MIN_STUDY_SLICES:
                series, candidates = (
                    tuple(map(rename, s)) for s in (study.series, study.candidates)
                )
                studies.append(replace(study, series=series, candidates=candidates))
                continue
            # A few files directly in a class directory are slices that were labeled one by one.
            for source in (*study.series, *study.candidates):
                slices = [SeriesSource("", header.path, (header,)) for header in source.headers]
                studies += [StudySource.from_series(rename(each)) for each in slices]
    return studies


def _build_rows(
    studies: Sequence[StudySource], locations: Mapping[Path, Location]
) -> tuple[list[ManifestRow], list[str]]:
    """Return the rows of the labeled studies, and the names of the others."""
    subdirectories = defaultdict(set)
    for location in set(locations.values()):
        subdirectories[location.label].add(location.subdirectory)
    study_counts = Counter(locations[study.primary.files[0]] for study in studies)
    has_classes = any(location.label for location in study_counts)
    rows, unlabeled = [], []
    for study in studies:
        location = locations[study.primary.files[0]]
        label = location.label if has_classes else _infer_label(study)
        if label is None:
            unlabeled.append(study.primary.name)
        elif not location.is_repeated:
            is_small = study.is_volume and study_counts[location] <= _MAX_STUDIES_PER_PATIENT
            is_patient = is_small or len(subdirectories[label]) >= _MIN_PATIENT_DIRECTORIES
            patient = _choose_patient(study, location.subdirectory if is_patient else None)
            rows += build_study_rows(study, label, patient=patient, split=location.split)
    return rows, unlabeled


def _infer_label(study: StudySource) -> str | None:
    """Return the class of an outlined volume in a segmentation data set, which has no classes."""
    if study.mask is None or not study.is_volume:
        return None
    if match := _BRATS_NAME.match(study.primary.path.name):
        return _BRATS_COHORT_LABELS.get((match[1] or "").lower(), "glioma")
    return "tumor"


def _choose_patient(study: StudySource, subdirectory: str | None) -> str | None:
    if study.primary.headers:
        return None  # The PatientID is taken when the files are read.
    has_several_series = len(study.series) + len(study.candidates) > 1
    return study.patient or subdirectory or (study.primary.name if has_several_series else None)


def _list_notes(names: Sequence[str], predicate: str) -> list[str]:
    notes = [f"{name} {predicate}." for name in names[:_MAX_LISTED_FILES]]
    if len(names) > _MAX_LISTED_FILES:
        notes.append(f"The same holds for {len(names) - _MAX_LISTED_FILES:,} more files.")
    return notes
