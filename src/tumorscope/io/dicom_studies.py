"""Grouping DICOM files into studies."""

import os
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tumorscope.core.study import PRIMARY_ORDER
from tumorscope.io.dicom_stacks import (
    MIN_VOLUME_FRAMES,
    Stack,
    group_by,
    group_into_stacks,
    has_repeated_positions,
)
from tumorscope.io.series_source import SeriesSource
from tumorscope.io.study_source import StudySource, select_series

if TYPE_CHECKING:
    from tumorscope.io.dicom_headers import DicomHeader

# A stack that is thinner than this does not cover the brain.
_FULL_COVERAGE_MM = 100.0


def group_dicom_studies(
    headers: Iterable["DicomHeader"], unreadable_files: Iterable[Path] = ()
) -> list[StudySource]:
    """Return one source per study that has an MR volume, and otherwise one per image.

    Args:
        headers: The DICOM images.
        unreadable_files: Files that may be slices. A series in the same directory gets a warning.
    """
    unreadable_counts = Counter(path.parent for path in unreadable_files)
    studies = []
    for stacks in group_by(group_into_stacks(headers), lambda stack: stack[0].study):
        sources = [_build_source(stack, unreadable_counts) for stack in stacks]
        sources = _flag_split_series(sources)
        first = stacks[0][0]
        studies += [
            replace(study, patient=first.patient, date=first.date)
            for study in _select_studies(sources)
        ]
    return studies


def _build_source(stack: Stack, unreadable_counts: Counter[Path]) -> SeriesSource:
    path = Path(os.path.commonpath([header.path for header in stack]))
    warnings: tuple[str, ...] = ()
    if unreadable_counts and len(stack) > 1:
        directories = {header.path.parent for header in stack}
        count = sum(unreadable_counts[directory] for directory in directories)
        if count:
            noun = "file" if count == 1 else "files"
            warnings = (f"its directory has {count} unreadable {noun}, so slices may be missing",)
    return SeriesSource(str(path), path, tuple(stack), warnings=warnings)


def _flag_split_series(sources: list[SeriesSource]) -> list[SeriesSource]:
    """Add a warning to each volume whose series continues at another angle or image size."""

    def get_slab_key(source: SeriesSource) -> Hashable:
        header = source.headers[0]
        if len(source.headers) < MIN_VOLUME_FRAMES:
            return id(source)
        return header.series_uid, header.tags, _get_normal_axis(header)

    flagged = []
    for slabs in group_by(sources, get_slab_key):
        warning = "the slices of its series differ in angle or size, so only some were read"
        extra_warnings = (warning,) if len(slabs) > 1 else ()
        flagged += [replace(slab, warnings=slab.warnings + extra_warnings) for slab in slabs]
    return flagged


def _get_normal_axis(header: "DicomHeader") -> int | None:
    directions = header.plane.directions
    return None if directions is None else int(np.abs(np.cross(*directions)).argmax())


def _select_studies(sources: list[SeriesSource]) -> list[StudySource]:
    ranks = [_rank_usability(source) for source in sources]
    best_rank = max(ranks)
    best = [source for source, rank in zip(sources, ranks, strict=True) if rank == best_rank]
    others = [source for source, rank in zip(sources, ranks, strict=True) if rank < best_rank]
    if _count_frames(best[0]) >= MIN_VOLUME_FRAMES:
        best.sort(key=_rank_quality, reverse=True)
        return [select_series(best[0].name, best, others)]
    # Single images are not fused. Those of the most suitable sequence each get a finding.
    sequence = min((source.sequence for source in best), key=PRIMARY_ORDER.index)
    others += [source for source in best if source.sequence != sequence]
    titles = {source.title for source in best if source.sequence == sequence}
    titled_others = list({s.title: s for s in others if s.title not in titles}.values())
    return [select_series(s.name, [s], titled_others) for s in best if s.sequence == sequence]


def _count_frames(source: SeriesSource) -> int:
    return sum(header.frames for header in source.headers)


def _rank_usability(source: SeriesSource) -> tuple[bool, bool, bool]:
    is_mr = source.headers[0].modality in ("MR", "")
    is_volume = _count_frames(source) >= MIN_VOLUME_FRAMES
    return is_mr, is_volume, not has_repeated_positions(source.headers)


def _rank_quality(source: SeriesSource) -> tuple[bool, float, bool, float, bool]:
    """Prefer complete, then original, then thin-sliced, then axial series."""
    header = source.headers[0]
    step_mm = header.plane.thickness or 5.0
    if len(source.headers) > 1:
        positions = np.array([member.plane.position for member in source.headers])
        step_mm = float(np.linalg.norm(np.ptp(positions, axis=0))) / (len(positions) - 1)
    coverage = round(min(step_mm * _count_frames(source) / _FULL_COVERAGE_MM, 1.0), 1)
    is_original = header.tags.image_type[:1] != ("DERIVED",)
    is_axial = _get_normal_axis(header) == 2
    return not source.warnings, coverage, is_original, -round(step_mm / 2.5), is_axial
