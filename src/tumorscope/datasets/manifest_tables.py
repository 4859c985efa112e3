"""Manifests that are tables: of paths, or of patients' diagnoses."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tumorscope.core.class_labels import normalize_split_name
from tumorscope.datasets.columns import (
    COLUMN_ALIASES,
    PERSONAL_HEADINGS,
    is_missing,
    parse_dates,
    parse_mask_type,
    parse_sequence,
)
from tumorscope.datasets.rows import Manifest, ManifestRow
from tumorscope.datasets.study_rows import build_study_rows
from tumorscope.datasets.zip_cache import extract_to_cache
from tumorscope.io.formats import IMAGE_SUFFIXES
from tumorscope.io.series_source import SeriesSource
from tumorscope.io.sources import find_studies
from tumorscope.io.tables import MissingHeaderError, Table, normalize_heading, read_table
from tumorscope.utils.errors import InputError

_MAX_QUOTED_CELLS = 3
_ROBOFLOW_UNLABELED = "Unlabeled"
_NUMERIC_DATE = re.compile(r"\d+[/.-]\d+[/.-]\d+")


def read_path_table(path: Path, *, require_label: bool = True) -> Manifest:
    """Read the manifest at `path`, whose rows each name a file or a study directory.

    Unless `require_label` is true, labels may be missing, and are then empty.
    """
    if require_label:
        table = _read_labeled_table(path)
    else:
        table = read_table(path, ("path",), COLUMN_ALIASES)
    names, labels = _get_column(table, "path"), _get_column(table, "label")
    for column, cells in (("path", names), ("label", labels)):
        if "" in cells and (require_label or column == "path"):
            raise InputError(path, f"line {table.lines[cells.index('')][0]} has no {column}")
    splits = _parse_column(path, table, "split", normalize_split_name, "train, val or test")
    mask_types = _parse_column(path, table, "masktype", parse_mask_type, "core or whole")
    sequence_cells = _get_column(table, "sequence")
    sequences = {cell: parse_sequence(cell) for cell in set(sequence_cells)}
    dates, date_notes = _read_dates(table)
    patients, masks = _get_column(table, "patient"), _get_column(table, "mask")
    extra_cells = _read_extra_columns(table)
    directory = path.parent
    rows = []
    for index, name in enumerate(names):
        file = resolve_path(directory, name)
        fields: dict[str, Any] = {
            "patient": patients[index] or None,
            "mask": None if is_missing(masks[index]) else resolve_path(directory, masks[index]),
            "split": splits[index],
            "sequence": sequences[sequence_cells[index]],
            "date": dates[index],
            "mask_type": mask_types[index],
            "extra_columns": extra_cells[index],
        }
        if name.lower().endswith(IMAGE_SUFFIXES):
            rows.append(ManifestRow(name, SeriesSource(name, file), labels[index], **fields))
        else:
            rows += _expand_row(name, file, labels[index], fields)
    notes = _describe_unused_columns(path, table) + date_notes
    if path.name == "_classes.csv" and (count := labels.count(_ROBOFLOW_UNLABELED)):
        rows = [row for row in rows if row.label != _ROBOFLOW_UNLABELED]
        notes.append(f"{count:,} images are marked '{_ROBOFLOW_UNLABELED}' and are left out.")
    unknown = [cell for cell, parsed in sequences.items() if not (parsed or is_missing(cell))]
    if unknown:
        notes.append(f"These sequences are not known, and are ignored: {_quote(unknown)}.")
    return Manifest(path, rows, notes)


def read_patient_table(path: Path, directory: Path) -> Manifest:
    """Join the diagnoses at `path` to the DICOM studies in `directory` by PatientID."""
    aliases = {column: COLUMN_ALIASES[column] for column in ("patient", "label")}
    table = read_table(path, ("patient", "label"), aliases)
    patients, labels = _get_column(table, "patient"), _get_column(table, "label")
    extra_cells = _read_extra_columns(table)
    first_indices: dict[str, int] = {}
    for index, (line, _) in enumerate(table.lines):
        if not patients[index] or not labels[index]:
            raise InputError(path, f"line {line} lacks a patient or a label")
        first = first_indices.setdefault(patients[index], index)
        if labels[first].lower() != labels[index].lower():
            first_line = table.lines[first][0]
            raise InputError(path, f"lines {first_line} and {line} give one patient two diagnoses")
    rows, notes = [], _describe_unused_columns(path, table)
    for study in find_studies(directory, name=""):
        if study.patient in first_indices:
            index = first_indices[study.patient]
            fields = {"patient": study.patient, "extra_columns": extra_cells[index]}
            for row in build_study_rows(study, labels[index], **fields):
                rows.append(replace(row, path=Path(row.path).as_posix()))
        elif error := study.primary.error:
            notes.append(f"{error}.")
        else:
            notes.append(f"{study.primary.path}: no line of {path.name} has this scan's PatientID.")
    matched = {row.patient for row in rows}
    notes += [
        f"{path.name}, line {table.lines[index][0]}: no study has this PatientID."
        for patient, index in first_indices.items()
        if patient not in matched
    ]
    return Manifest(path, rows, notes)


def resolve_path(directory: Path, cell: str) -> Path:
    """Return the path that `cell`, with either separator, names relative to `directory`."""
    text = cell.replace("\\", "/")
    return directory / (os.path.expanduser(text) if text.startswith("~") else text)


def _read_labeled_table(path: Path) -> Table:
    """Read a table with a `label` column, or else with one 0/1 column per class."""
    try:
        return read_table(path, ("path", "label"), COLUMN_ALIASES)
    except MissingHeaderError:
        with suppress(MissingHeaderError):
            if table := _decode_one_hot(path, read_table(path, ("path",), COLUMN_ALIASES)):
                return table
        raise


def _decode_one_hot(path: Path, table: Table) -> Table | None:
    """Return `table` with a `label` column in place of its 0/1 columns, if it has such."""
    indices = [
        index
        for index in _list_unused_indices(table)
        if table.headings[index] and all(cells[index] in ("0", "1") for _, cells in table.lines)
    ]
    labels = [[table.headings[i] for i in indices if cells[i] == "1"] for _, cells in table.lines]
    if len(indices) < 2 or sum(len(each) == 1 for each in labels) <= len(labels) / 2:
        return None
    kept = [index for index in range(len(table.columns)) if index not in indices]
    lines = []
    for (number, cells), names in zip(table.lines, labels, strict=True):
        if len(names) != 1:
            raise InputError(path, f"line {number} marks {len(names)} classes with 1, not one")
        lines.append((number, [*(cells[index] for index in kept), names[0]]))
    headings, columns = ([each[i] for i in kept] for each in (table.headings, table.columns))
    return Table([*headings, "label"], [*columns, "label"], lines)


def _expand_row(name: str, file: Path, label: str, fields: dict[str, Any]) -> list[ManifestRow]:
    """Return the rows for `file`, which may be a directory, a zip or a file of several series."""
    try:
        location = extract_to_cache(file) if file.suffix.lower() == ".zip" else file
    except InputError as error:
        return [ManifestRow(name, SeriesSource(name, file, error=error), label, **fields)]
    studies = find_studies(location, name=name)
    rows = [row for study in studies for row in build_study_rows(study, label, **fields)]
    is_dicom_study = len(studies) == 1 and studies[0].primary.headers
    if len(rows) > 1 and not fields["patient"] and not is_dicom_study:
        # The files of one row show one patient, so they must stay in one fold.
        return [replace(row, patient=f"directory {file}") for row in rows]
    return rows


def _get_column(table: Table, column: str) -> list[str]:
    if column not in table.columns:
        return [""] * len(table.lines)
    index = table.columns.index(column)
    return [cells[index] for _, cells in table.lines]


def _parse_column[T](
    path: Path, table: Table, column: str, parse: Callable[[str], T | None], expected: str
) -> list[T | None]:
    """Return `parse` of each cell. A cell that is neither missing nor `expected` is an error."""
    cells = _get_column(table, column)
    values = {cell: parse(cell) for cell in dict.fromkeys(cells)}
    for cell, value in values.items():
        if value is None and not is_missing(cell):
            line = table.lines[cells.index(cell)][0]
            name = column.replace("masktype", "mask_type")
            raise InputError(path, f"line {line}: the {name} '{cell}' is not {expected}")
    return [values[cell] for cell in cells]


def _read_dates(table: Table) -> tuple[list[str | None], list[str]]:
    cells = _get_column(table, "date")
    written = {cell for cell in set(cells) if not is_missing(cell)}
    parsed = parse_dates(written)
    notes = []
    if ambiguous := {cell for cell in written - parsed.keys() if _NUMERIC_DATE.match(cell)}:
        line = next(table.lines[index][0] for index, cell in enumerate(cells) if cell in ambiguous)
        notes.append(
            f"Dates such as that of line {line} are ambiguous or invalid. They tell studies apart "
            "but give no order; write them as YYYY-MM-DD."
        )
    return [parsed.get(cell, cell) if cell in written else None for cell in cells], notes


def _list_unused_indices(table: Table) -> list[int]:
    return [index for index, column in enumerate(table.columns) if column not in COLUMN_ALIASES]


def _read_extra_columns(table: Table) -> list[Mapping[str, str]]:
    indices = {
        heading: index
        for index in _list_unused_indices(table)
        if (heading := table.headings[index])
        and normalize_heading(heading) not in PERSONAL_HEADINGS
    }
    if not indices:
        return [{}] * len(table.lines)
    return [{name: cells[index] for name, index in indices.items()} for _, cells in table.lines]


def _describe_unused_columns(path: Path, table: Table) -> list[str]:
    headings = [
        f"'{table.headings[index]}'" if table.headings[index] else f"column {index + 1}"
        for index in _list_unused_indices(table)
        if table.headings[index] or any(cells[index] for _, cells in table.lines)
    ]
    if not headings:
        return []
    note = f"{path.name}: these columns do not affect labels or splits: {', '.join(headings)}."
    if "patient" not in table.columns:
        note += " If one of them identifies the patient, rename it to 'patient'."
    return [note]


def _quote(cells: list[str]) -> str:
    quoted = ", ".join(f"'{cell}'" for cell in sorted(cells)[:_MAX_QUOTED_CELLS])
    return quoted if len(cells) <= _MAX_QUOTED_CELLS else f"{quoted} and others"
