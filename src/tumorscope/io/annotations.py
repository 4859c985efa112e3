"""Parsing YOLO and COCO annotation files."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tumorscope.io.limits import MAX_ANNOTATION_BYTES, check_size
from tumorscope.io.outlines import Outline
from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.utils.errors import InputError
from tumorscope.utils.files import read_text

Annotation = tuple[str, Outline]
"""A class name and its outline."""

_MAX_NAME_FILE_BYTES = 2**20
# Exports clip coordinates loosely. Anything further outside the image is in another unit.
_COORDINATE_RANGE = (-0.5, 1.5)


def read_yolo_names(path: Path) -> dict[int, str]:
    """Return the class names by index from a data.yaml, or from a file with one name a line."""
    with wrap_read_errors(path, "YOLO"):
        text = _read_limited(path, _MAX_NAME_FILE_BYTES)
        if path.suffix.lower() not in (".yaml", ".yml"):
            return dict(enumerate(filter(None, map(str.strip, text.splitlines()))))
        import yaml

        # The base loader leaves every scalar as text, so the classes yes and no stay names.
        content = yaml.load(text, yaml.BaseLoader)
        names = content.get("names", []) if isinstance(content, dict) else []
        items = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(index): name for index, name in items if isinstance(name, str)}


def read_yolo_labels(path: Path, names: Mapping[int, str]) -> list[Annotation]:
    """Return the boxes and polygons in the label file at `path`, whose classes are `names`."""
    with wrap_read_errors(path, "YOLO"):
        lines = _read_limited(path, MAX_ANNOTATION_BYTES).splitlines()
    annotations = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                annotations.append(_parse_yolo_line(line, names))
        except ValueError as error:
            raise InputError(path, f"line {number} of {path.name}: {error}") from error
    return annotations


def read_coco_file(path: Path) -> dict[str, list[Annotation]] | None:
    """Return the annotations of each image by file name, or `None` if `path` is other JSON."""
    with wrap_read_errors(path, "COCO"):
        if path.stat().st_size > MAX_ANNOTATION_BYTES:
            raise _build_size_error(path, MAX_ANNOTATION_BYTES)
        content = path.read_bytes()
        if not all(key in content for key in (b'"images"', b'"annotations"', b'"categories"')):
            return None
        document = json.loads(content)
        names = {category["id"]: str(category["name"]) for category in document["categories"]}
        by_image = defaultdict(list)
        for annotation in document["annotations"]:
            by_image[annotation["image_id"]].append(annotation)
        return {
            str(image["file_name"]): [
                (names[annotation["category_id"]], outline)
                for annotation in by_image[image["id"]]
                for outline in _parse_coco_annotation(path, annotation, image)
            ]
            for image in document["images"]
        }


def _read_limited(path: Path, max_bytes: int) -> str:
    if path.stat().st_size > max_bytes:
        raise _build_size_error(path, max_bytes)
    return read_text(path)


def _build_size_error(path: Path, max_bytes: int) -> InputError:
    return InputError(path, f"it is past the limit of {max_bytes >> 20} MB for annotations")


def _parse_yolo_line(line: str, names: Mapping[int, str]) -> Annotation:
    try:
        index, *values = map(float, line.split())
    except ValueError:
        raise ValueError("it holds something other than numbers") from None
    if not index.is_integer() or int(index) not in names:
        raise ValueError(f"class {index:g} is not among the {len(names)} names of the data set")
    if len(values) in (4, 5):  # A fifth value is a confidence.
        x, y, width, height = values[:4]
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return names[int(index)], _build_outline(corners, is_box=True)
    return names[int(index)], _build_outline(values, is_box=False)


def _parse_coco_annotation(path: Path, annotation: Any, image: Any) -> list[Outline]:
    def normalize(pixels: Sequence[float]) -> list[float]:
        return [value / image["height" if i % 2 else "width"] for i, value in enumerate(pixels)]

    segmentation = annotation.get("segmentation")
    if isinstance(segmentation, dict):
        row_count, column_count = map(int, segmentation["size"])
        check_size(path, (column_count, row_count))
        counts = segmentation["counts"]
        runs = tuple(map(int, _decode_run_lengths(counts) if isinstance(counts, str) else counts))
        if sum(runs) != row_count * column_count or min(runs) < 0:
            raise ValueError("the counts of a run-length mask do not add up to its size")
        return [Outline(run_lengths=runs, run_shape=(row_count, column_count))]
    polygons = [polygon for polygon in segmentation or () if len(polygon) >= 6]
    if polygons:
        return [_build_outline(normalize(polygon), is_box=False) for polygon in polygons]
    x, y, width, height = map(float, annotation["bbox"])
    return [_build_outline(normalize([x, y, x + width, y + height]), is_box=True)]


def _build_outline(coordinates: Sequence[float], *, is_box: bool) -> Outline:
    if not is_box and (len(coordinates) < 6 or len(coordinates) % 2):
        raise ValueError(f"{len(coordinates)} coordinates are neither a box nor a polygon")
    low, high = _COORDINATE_RANGE
    if not all(math.isfinite(value) and low <= value <= high for value in coordinates):
        raise ValueError("its coordinates lie outside the image")
    # Some exports write a box as a polygon of its four corners.
    x_values, y_values = set(coordinates[::2]), set(coordinates[1::2])
    if len(x_values) == len(y_values) == 2 and len(coordinates) >= 8:
        return Outline((min(x_values), min(y_values), max(x_values), max(y_values)), is_box=True)
    return Outline(tuple(coordinates), is_box)


def _decode_run_lengths(text: str) -> list[int]:
    """Decode COCO's compressed counts: signed 5-bit groups, most as differences."""
    runs: list[int] = []
    value = shift = 0
    for character in text:
        group = ord(character) - 48
        value |= (group & 0x1F) << shift
        shift += 5
        if shift > 64:
            raise ValueError("a count of a run-length mask is too large")
        if not group & 0x20:
            if group & 0x10:
                value -= 1 << shift
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
