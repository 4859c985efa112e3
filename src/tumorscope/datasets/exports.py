"""Data sets as annotation tools export them: Roboflow's `_classes.csv`, YOLO and COCO."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tumorscope.core.class_labels import normalize_class_key, normalize_split_name
from tumorscope.datasets.class_directories import locate_directories
from tumorscope.datasets.manifest_tables import read_path_table, resolve_path
from tumorscope.datasets.rows import Manifest, ManifestRow
from tumorscope.io.annotations import (
    Annotation,
    read_coco_file,
    read_yolo_labels,
    read_yolo_names,
)
from tumorscope.io.file_search import walk_files
from tumorscope.io.formats import IMAGE_SUFFIXES
from tumorscope.io.series_source import SeriesSource
from tumorscope.utils.errors import InputError

EXPORT_SUFFIXES = (".json", ".yaml", ".yml")
_YOLO_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


def read_export(root: Path, files: Sequence[Path]) -> Manifest | None:
    """Return the export among the `files` below `root`, or `None` if they form none.

    Images that are sorted into class directories are no export, whatever lies beside them.
    """
    if tables := [file for file in files if file.name == "_classes.csv"]:
        return _read_class_tables(root, tables)
    images = [file for file in files if file.name.lower().endswith(IMAGE_SUFFIXES)]
    if not images or len(images) == len(files):
        return None
    locations = locate_directories(image.parts[len(root.parts) : -1] for image in images)
    if len({location.label for location in locations.values()} - {None}) > 1:
        return None
    json_files = [file for file in files if file.suffix.lower() == ".json"]
    return _read_coco(root, json_files, images) or _read_yolo(root, files, images)


def read_export_file(path: Path) -> Manifest:
    """Read the export that the COCO file or the YOLO data.yaml at `path` describes."""
    root = path.parent.parent if path.parent.name == "annotations" else path.parent
    files = list(walk_files(root))
    images = [file for file in files if file.name.lower().endswith(IMAGE_SUFFIXES)]
    if path.suffix.lower() == ".json":
        manifest = _read_coco(root, [path], images)
    else:
        manifest = _read_yolo(root, [path, *files], images)
    if manifest is None:
        raise InputError(path, "this is no COCO file, and no YOLO data.yaml with label files")
    return replace(manifest, origin=path)


def _read_class_tables(root: Path, tables: Sequence[Path]) -> Manifest:
    rows, notes = [], []
    for table in tables:
        manifest = read_path_table(table)
        directory = table.parent.relative_to(root)
        notes += manifest.notes
        for row in manifest.rows:
            name = (directory / row.path).as_posix()
            source = replace(row.source, name=name)
            rows.append(replace(row, path=name, source=source, split=_find_split(directory.parts)))
    return Manifest(root, rows, notes)


def _read_coco(root: Path, json_files: Sequence[Path], images: Sequence[Path]) -> Manifest | None:
    by_name = defaultdict(list)
    for image in images:
        by_name[image.name].append(image)
    rows: dict[Path, ManifestRow] = {}
    for path in json_files:
        split = _find_split(path.stem.replace("-", "_").split("_"))
        for name, annotations in (read_coco_file(path) or {}).items():
            image = resolve_path(path.parent, name)
            candidates = by_name[image.name]
            if image not in candidates and len(candidates) > 1:
                candidates = [c for c in candidates if _is_in_split(c, path, root, split)]
            if image not in candidates:
                # A name that matches no file is kept inside the data set, and reported missing.
                image = candidates[0] if len(candidates) == 1 else path.with_name(image.name)
            row = _build_row(root, image, path, annotations)
            rows[image] = replace(row, split=row.split or split)
    return (
        _build_manifest(root, list(rows.values()), len(set(images) - set(rows))) if rows else None
    )


def _is_in_split(image: Path, annotation_file: Path, root: Path, split: str | None) -> bool:
    if split is None:
        return image.is_relative_to(annotation_file.parent)
    return _find_split(image.parts[len(root.parts) : -1]) == split


def _read_yolo(root: Path, files: Sequence[Path], images: Sequence[Path]) -> Manifest | None:
    text_files = {file for file in files if file.suffix == ".txt"}
    label_files = {
        image: found for image in images if (found := _find_label_file(image, text_files))
    }
    if not label_files:
        return None
    names = _find_yolo_names(root, files)
    rows = []
    for image, label_file in label_files.items():
        try:
            rows.append(_build_row(root, image, label_file, read_yolo_labels(label_file, names)))
        except InputError as error:
            rows.append(_build_error_row(root, image, error.cause))
    return _build_manifest(root, rows, len(images) - len(rows))


def _find_label_file(image: Path, text_files: set[Path]) -> Path | None:
    """Return the label file in the `labels` directory that mirrors `images`, or beside `image`."""
    beside = image.with_suffix(".txt")
    mirrored = [
        Path(*beside.parts[:index], "labels", *beside.parts[index + 1 :])
        for index, part in enumerate(beside.parts[:-1])
        if part.lower() == "images"
    ]
    return next((path for path in (*mirrored, beside) if path in text_files), None)


def _find_yolo_names(root: Path, files: Sequence[Path]) -> Mapping[int, str]:
    # One split of an export may be given alone, and then its data.yaml is one level up.
    above = root.absolute().parent / "data.yaml"
    for file in (*files, *filter(Path.is_file, [above])):
        is_candidate = file.suffix.lower() in (".yaml", ".yml") or file.name in _YOLO_NAME_FILES
        if is_candidate and (names := read_yolo_names(file)):
            return names
    raise InputError(root, "it has YOLO label files, but no data.yaml or classes.txt names them")


def _build_row(
    root: Path, image: Path, annotation_file: Path, annotations: Sequence[Annotation]
) -> ManifestRow:
    """An image without a lesion is tumor-free, even if a box is drawn around the healthy head."""
    lesions = [each for each in annotations if normalize_class_key(each[0]) != "notumor"]
    labels = sorted({name for name, _ in lesions or annotations}) or ["notumor"]
    if len(labels) > 1:
        return _build_error_row(root, image, f"it has several classes ({', '.join(labels)})")
    relative = image.relative_to(root)
    return ManifestRow(
        relative.as_posix(),
        SeriesSource(relative.as_posix(), image),
        labels[0],
        mask=annotation_file if lesions else None,
        split=_find_split(relative.parts[:-1]),
        outlines=tuple(outline for _, outline in lesions),
    )


def _build_error_row(root: Path, image: Path, cause: str) -> ManifestRow:
    name = image.relative_to(root).as_posix()
    return ManifestRow(name, SeriesSource(name, image, error=InputError(image, cause)), "tumor")


def _build_manifest(root: Path, rows: list[ManifestRow], unannotated_count: int) -> Manifest:
    notes = []
    if unannotated_count:
        notes.append(f"{unannotated_count:,} images are in no annotation file and are left out.")
    if count := sum(row.label == "notumor" for row in rows):
        notes.append(f"{count:,} images have no annotated lesion and are taken as tumor-free.")
    if count := sum(row.has_weak_mask for row in rows):
        notes.append(f"{count:,} images have a box and no outline, so they get no Dice score.")
    return Manifest(root, sorted(rows, key=lambda row: row.path), notes)


def _find_split(words: Sequence[str]) -> str | None:
    """Return the split that the last of `words` to name one names, as in `train2017`."""
    splits = (normalize_split_name(word.rstrip("0123456789")) for word in reversed(words))
    return next(filter(None, splits), None)
