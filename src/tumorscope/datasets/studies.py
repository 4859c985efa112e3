"""Grouping the rows of a manifest into studies, and reading a study with its label map."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from tumorscope.core.label_map import LabelMap
from tumorscope.core.resampling import resample_volume
from tumorscope.core.sequences import MrSequence
from tumorscope.core.series import Series
from tumorscope.core.study import PRIMARY_ORDER, Study
from tumorscope.datasets.rows import ManifestRow, read_row
from tumorscope.io.dicom_stacks import group_by
from tumorscope.io.file_names import parse_file_name
from tumorscope.transforms.registration import align_study


def get_row_sequence(row: ManifestRow) -> MrSequence:
    """Return the sequence of `row`, from its column or else from its file, without any pixels."""
    return row.sequence or row.source.sequence


def group_rows_into_studies(rows: Iterable[ManifestRow]) -> list[list[ManifestRow]]:
    """Return `rows` in lists that each form a study, with the primary series first.

    Volume rows form a study if they share a patient, a date, a label and a split. Without a date,
    they must also share their DICOM study or BIDS session. Where a sequence then occurs twice,
    the rows are split by file name or by directory. No row is dropped.
    """
    groups = group_by(rows, _get_study_key)
    return [_sort_rows(study) for group in groups for study in _split_repeated(group)]


def read_study(
    rows: Sequence[ManifestRow],
    mask_labels: Sequence[int] = (),
    negative_labels: Collection[str] = (),
) -> tuple[Study, LabelMap | None]:
    """Read one study in one frame of reference, and its label map on the primary series' grid.

    If a sequence occurs twice, its first row is used and the other is named as skipped.

    Args:
        rows: One list from `group_rows_into_studies`.
        mask_labels: The mask values that count as lesion. By default all non-zero values do.
        negative_labels: Further names of tumor-free classes, whose masks may be empty.

    Raises:
        InputError: A series or a mask cannot be read.
    """
    series_list: list[Series] = []
    label_maps: dict[MrSequence, LabelMap] = {}
    masks_read = set()
    for row in _sort_rows(rows):
        # A mask that several rows share is read once, with the most suitable of their series.
        series, label_map = read_row(
            replace(row, mask=None) if row.mask in masks_read else row, mask_labels, negative_labels
        )
        masks_read.add(row.mask)
        if len(rows) > 1 and series.series is None:
            series = replace(series, series=row.source.title)
        is_repeated = any(other.sequence == series.sequence for other in series_list)
        if label_map is not None and not is_repeated:
            label_maps[series.sequence] = label_map
        series_list.append(series)
    study = align_study(Study.from_series_list(series_list, rows[0].patient, rows[0].date))
    resampled = [
        _resample_label_map(label_map, study.series[sequence], study.primary)
        for sequence, label_map in label_maps.items()
        if sequence in study.series
    ]
    return study, _merge_label_maps(resampled)


def _get_study_key(row: ManifestRow) -> Hashable:
    if not row.source.is_volume:
        return id(row)
    examination: Hashable = None
    if row.source.headers:
        examination = row.source.headers[0].study
    elif row.source.channel is not None:
        examination = row.source.path
    elif (name := parse_file_name(row.source.path.name)).is_bids:
        examination = name.identifier
    if row.patient is None:
        is_one_examination = bool(row.source.headers) or row.source.channel is not None
        return (examination, row.label, row.split) if is_one_examination else id(row)
    return row.patient, row.date or examination, row.label, row.split


def _get_name_key(row: ManifestRow) -> Hashable:
    if row.source.headers:
        return row.source.headers[0].study
    return row.source.path.parent, parse_file_name(row.source.path.name).identifier


def _get_directory_key(row: ManifestRow) -> Hashable:
    return row.source.path.parent


def _has_repeated_sequence(rows: Sequence[ManifestRow]) -> bool:
    return len(rows) > 1 and len(set(map(get_row_sequence, rows))) < len(rows)


def _split_repeated(rows: list[ManifestRow]) -> list[list[ManifestRow]]:
    """Split `rows` by file name or by directory, whichever gives fewer studies."""
    if not _has_repeated_sequence(rows):
        return [rows]
    by_name = [
        study for group in group_by(rows, _get_name_key) for study in _split_candidates(group)
    ]
    by_directory = group_by(rows, _get_directory_key)
    if any(map(_has_repeated_sequence, by_directory)):
        return by_name
    return min(by_name, by_directory, key=len)


def _split_candidates(rows: list[ManifestRow]) -> list[list[ManifestRow]]:
    """Give a study of its own to each further row that may equally be the contrast T1."""
    primary, *others = _sort_rows(rows)
    sequence = get_row_sequence(primary)
    is_certain = primary.sequence is not None or primary.source.guess.is_contrast_certain
    if not sequence.shows_core or (sequence == MrSequence.T1C and is_certain):
        return [rows]
    companions = [row for row in others if get_row_sequence(row) != sequence]
    return [[primary, *companions], *([r] for r in others if get_row_sequence(r) == sequence)]


def _sort_rows(rows: Iterable[ManifestRow]) -> list[ManifestRow]:
    return sorted(rows, key=lambda row: PRIMARY_ORDER.index(get_row_sequence(row)))


def _resample_label_map(label_map: LabelMap, series: Series, primary: Series) -> LabelMap:
    if series is primary or series.geometry is None or primary.geometry is None:
        return label_map
    values = resample_volume(label_map.values, series.geometry, primary.geometry, nearest=True)
    return replace(label_map, values=values, geometry=primary.geometry)


def _merge_label_maps(label_maps: Sequence[LabelMap]) -> LabelMap | None:
    """Take each compartment from the first of `label_maps` that outlines it."""
    if len(label_maps) < 2:
        return label_maps[0] if label_maps else None
    core: np.ndarray | None = next((item.core for item in label_maps if item.has_core), None)
    whole: np.ndarray | None = next((item.whole for item in label_maps if item.has_whole), None)
    return LabelMap.from_masks(core, whole, label_maps[0].geometry)
