"""The rows of a manifest, and reading the series and label map that one names."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tumorscope.core.class_labels import normalize_class_key
from tumorscope.core.label_map import LabelMap
from tumorscope.core.sequences import MrSequence
from tumorscope.core.series import Series
from tumorscope.io.label_detection import check_not_label_map
from tumorscope.io.masks import MaskType, read_label_map
from tumorscope.io.outlines import Outline, rasterize_outlines
from tumorscope.io.series_source import SeriesSource


@dataclass(frozen=True)
class ManifestRow:
    """One labeled series.

    Attributes:
        path: As the manifest gave it, or relative to the DATA directory.
        source: Where to read the series.
        label: The class. It is empty if unknown, and for a figshare file, which holds its own.
        patient: The patient's identifier, where DATA gives one.
        mask: The mask file, or the annotation file that `outlines` came from.
        split: 'train', 'validation' or 'test'.
        sequence: Overrides what the file's name and tags tell.
        date: In ISO 8601 if the cell is an unambiguous date, and otherwise as written.
        mask_type: The one compartment that `mask` outlines.
        extra_columns: The manifest's other cells by heading, without any that identify a patient.
        outlines: The polygons and boxes of a YOLO or COCO export.
        mask_sequence: The sequence that `mask` was drawn on, if the series of a study share it.
    """

    path: str
    source: SeriesSource
    label: str
    patient: str | None = field(default=None, repr=False)
    mask: Path | None = None
    split: str | None = None
    sequence: MrSequence | None = None
    date: str | None = field(default=None, repr=False)
    mask_type: MaskType | None = None
    extra_columns: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    outlines: tuple[Outline, ...] = field(default=(), repr=False)
    mask_sequence: MrSequence | None = None

    @property
    def has_weak_mask(self) -> bool:
        """Whether the mask comes from a bounding box, which is too coarse to score Dice against."""
        return any(outline.is_box for outline in self.outlines)


@dataclass(frozen=True)
class Manifest:
    """The `rows` that were read from `origin`, and `notes` on them for the user."""

    origin: Path
    rows: list[ManifestRow]
    notes: list[str] = field(default_factory=list)


def read_row(
    row: ManifestRow, mask_labels: Sequence[int] = (), negative_labels: Collection[str] = ()
) -> tuple[Series, LabelMap | None]:
    """Read the series of `row`, and its label map if it has one.

    Raises `InputError` if the row is a volume with a tumor and its mask shows none.

    Args:
        row: The manifest row.
        mask_labels: The mask values that count as lesion. By default all non-zero values do.
        negative_labels: The labels that mean no tumor, besides the usual names for that.
    """
    scan = apply_row_sequence(row, row.source.read())
    check_not_label_map(scan, row.source.path)
    return scan, read_row_label_map(row, scan, mask_labels, negative_labels)


def apply_row_sequence(row: ManifestRow, scan: Series) -> Series:
    """Return `scan` with the sequence that `row` states, if it states one."""
    if row.sequence is None or row.sequence == scan.sequence:
        return scan
    names = {MrSequence.T2: "T2", MrSequence.FLAIR: "FLAIR", MrSequence.OTHER: "another sequence"}
    return replace(scan, sequence=row.sequence, other_sequence=names.get(row.sequence))


def read_row_label_map(
    row: ManifestRow,
    scan: Series,
    mask_labels: Sequence[int] = (),
    negative_labels: Collection[str] = (),
) -> LabelMap | None:
    """Read the label map of `row` onto the grid of `scan`. Other arguments are `read_row`'s."""
    if row.mask_sequence is not None:
        scan = replace(scan, sequence=row.mask_sequence)
    if row.mask and not row.outlines:
        negative_keys = {"notumor", *map(normalize_class_key, negative_labels)}
        has_tumor = normalize_class_key(row.label) not in negative_keys if row.label else None
        return read_label_map(row.mask, scan, mask_labels, row.mask_type, has_tumor=has_tumor)
    lesion = rasterize_outlines(row.outlines, scan.slices.shape) if row.outlines else scan.mask
    if lesion is None:
        return None
    if row.mask_type == "whole" or (row.mask_type is None and not scan.sequence.shows_core):
        return LabelMap.from_masks(None, lesion, scan.geometry)
    return LabelMap.from_masks(lesion, None, scan.geometry)
