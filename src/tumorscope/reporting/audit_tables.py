"""The manifests, masks and lists that `audit` writes."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import cache
from pathlib import Path

import numpy as np

from tumorscope.datasets.linking import transfer_mask
from tumorscope.datasets.rows import ManifestRow
from tumorscope.evaluation.audit import Audit
from tumorscope.io.images import encode_png
from tumorscope.io.outlines import rasterize_outlines
from tumorscope.utils.concurrency import map_items_threaded
from tumorscope.utils.files import write_bytes, write_csv

_REQUIRED_COLUMNS = ("path", "label", "patient", "mask")
ManifestLine = dict[str, str | None]


class RemovalReason(StrEnum):
    """Why `cleaned.csv` leaves a file out, as `removed.csv` gives it."""

    COPY = "copy"
    TWO_LABELS = "two labels"
    BLANK = "blank"
    DISPUTED = "the reference gives another label"
    UNREADABLE = "unreadable"


def write_audit_tables(directory: Path, audit: Audit) -> None:
    """Write `groups.csv`, `cleaned.csv` and `removed.csv`, and what `--link` adds."""
    dataset = audit.dataset
    _write_groups(directory / "groups.csv", audit)
    format_path = _create_path_formatter(directory)

    def build_line(row: ManifestRow, label: str, patient: str | None) -> ManifestLine:
        return {
            "path": format_path(row.source.path),
            "label": row.label or label,
            "patient": patient,
            "mask": format_path(row.mask) if row.mask and not row.outlines else None,
            "sequence": row.sequence,
            "date": row.date,
            "mask_type": row.mask_type,
            **row.extra_columns,
            "split": row.split,
        }

    masks = _write_masks(directory, audit)
    patients = _name_patients(audit)
    reasons = _find_faulty_slices(audit)
    all_lines: dict[Hashable, ManifestLine] = {}
    kept_lines: dict[Hashable, ManifestLine] = {}
    removed = []
    kept_duplicate_ids = set()
    for index, entry in enumerate(dataset.slices):
        line = build_line(entry.row, entry.label, patients.get(audit.grouping.patients[index]))
        line["mask"] = line["mask"] or masks.get(index)
        all_lines[_get_line_key(entry.row)] = line
        duplicate_id, reason = audit.grouping.duplicate_ids[index], reasons.get(index)
        if not reason and duplicate_id in kept_duplicate_ids:
            reason = RemovalReason.COPY
        if reason and entry.index is None:
            removed.append({"path": entry.row.path, "reason": reason})
        else:
            kept_lines[_get_line_key(entry.row)] = line
            kept_duplicate_ids.add(duplicate_id)
    for study in dataset.studies:
        line = build_line(study.row, study.label, study.row.patient)
        all_lines[_get_line_key(study.row)] = kept_lines[_get_line_key(study.row)] = line
    removed += [{"path": path, "reason": RemovalReason.UNREADABLE} for path in dataset.unreadable]
    columns = _list_columns(all_lines.values())
    # The given split is what leaks, so the cleaned manifest does not have it.
    write_csv(directory / "cleaned.csv", kept_lines.values(), columns)
    write_csv(directory / "removed.csv", removed, ("path", "reason"))
    if audit.linked:
        write_csv(directory / "linked.csv", all_lines.values(), [*columns, "split"])


def _write_groups(path: Path, audit: Audit) -> None:
    slices, grouping = audit.dataset.slices, audit.grouping
    columns = ["path", "picture", "group"]
    if any(entry.index is not None for entry in slices):
        columns.append("slice")
    rows = (
        {"path": entry.row.path, "picture": duplicate_id, "group": group, "slice": entry.index}
        for entry, duplicate_id, group in zip(
            slices, grouping.duplicate_ids, grouping.groups, strict=True
        )
    )
    write_csv(path, rows, columns)


def _find_faulty_slices(audit: Audit) -> dict[int, RemovalReason]:
    conflicts = (index for members in audit.inspection.label_conflicts for index in members)
    reasons = dict.fromkeys(conflicts, RemovalReason.TWO_LABELS)
    reasons |= dict.fromkeys(audit.inspection.blank_slices, RemovalReason.BLANK)
    if audit.linked:
        reasons |= {index: RemovalReason.DISPUTED for index, _ in audit.linked.disputed}
    return reasons


def _name_patients(audit: Audit) -> dict[int, str]:
    """Return an ID for each patient number: the manifest's own, or else one made from pixels.

    Plain numbers would coincide between data sets, and pass for training patients in `evaluate`.
    """
    given_ids, digests = defaultdict(list), defaultdict(list)
    for entry, number in zip(audit.dataset.slices, audit.grouping.patients.tolist(), strict=True):
        if number >= 0:
            digests[number].append(entry.file_metadata["digest"])
            if entry.row.patient and entry.patient:
                given_ids[number].append(entry.row.patient)
    return {
        number: min(given_ids[number], default=f"p-{min(patient_digests)[:12]}")
        for number, patient_digests in digests.items()
    }


def _get_line_key(row: ManifestRow) -> Hashable:
    """Rows that were expanded from one multi-channel file or DICOM directory share a line."""
    is_expanded = row.source.channel is not None or len(row.source.headers) > 1
    return (row.source.path, row.label) if is_expanded else id(row)


def _list_columns(lines: Iterable[ManifestLine]) -> Sequence[str]:
    filled = (key for line in lines for key, cell in line.items() if cell and key != "split")
    return list(dict.fromkeys([*_REQUIRED_COLUMNS, *filled]))


def _create_path_formatter(directory: Path) -> Callable[[Path], str]:
    """Return a function that gives a path relative to `directory`, with forward slashes."""

    @cache
    def format_parent(parent: Path) -> str:
        with suppress(ValueError):  # Windows has no relative path to another drive.
            return os.path.relpath(parent.resolve(), directory.resolve())
        return str(parent.resolve())

    return lambda path: f"{format_parent(path.parent)}/{path.name}".replace(os.sep, "/")


def _write_masks(directory: Path, audit: Audit) -> dict[int, str | None]:
    """Write the masks that have no file of their own, and return their paths by slice index.

    They are the polygons of an annotation export, and the reference's masks for linked slices.
    """
    slices, linked = audit.dataset.slices, audit.linked
    outlined = {
        index
        for index, entry in enumerate(slices)
        if entry.row.outlines and not entry.row.has_weak_mask
    }

    def write_mask(index: int) -> str | None:
        mask = None
        if index in outlined:
            file = slices[index].file_metadata
            shape = 1, file["height"], file["width"]
            mask = rasterize_outlines(slices[index].row.outlines, shape)[0].astype(np.uint8) * 255
        elif linked:
            mask = transfer_mask(audit.dataset, index, linked.reference, linked.links[index])
        if mask is None:
            return None
        name = f"masks/{_build_mask_name(slices[index].row.path)}"
        write_bytes(directory / name, encode_png(mask))
        return name

    indices = sorted(outlined.union(linked.links if linked else ()))
    return dict(zip(indices, map_items_threaded(write_mask, indices, chunk=16), strict=True))


def _build_mask_name(path: str) -> str:
    """Return a file name that is unique to `path`, and starts with its stem."""
    stem = path.replace("\\", "/").rpartition("/")[2].rpartition(".")[0][:60]
    return f"{stem}-{hashlib.sha256(path.encode(errors='replace')).hexdigest()[:8]}.png"
