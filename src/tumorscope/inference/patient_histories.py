"""Finding the dated studies of each patient, from paths or from a manifest."""

import datetime
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tumorscope.core.label_map import LabelMap
from tumorscope.core.study import Study
from tumorscope.datasets.manifest import read_manifest
from tumorscope.datasets.rows import ManifestRow
from tumorscope.datasets.studies import group_rows_into_studies, read_study
from tumorscope.inference.finding import PredictionResult
from tumorscope.inference.model import Model
from tumorscope.io.masks import MaskType, read_label_map
from tumorscope.io.sources import StudySource
from tumorscope.utils.errors import InputError, TumorscopeError, UsageError
from tumorscope.utils.files import PathArg

MANIFEST_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm")
_MIN_YEAR = 1900


@dataclass(frozen=True)
class MaskOptions:
    """How masks are found and read.

    Attributes:
        paths: One mask per study, in the order of the studies.
        labels: The mask values that count as lesion. By default all non-zero values do.
        mask_type: The one compartment that the masks outline.
        ignore: Predict even where there is a mask.
    """

    paths: Sequence[PathArg] = ()
    labels: Sequence[int] = ()
    mask_type: MaskType | None = None
    ignore: bool = False


@dataclass(frozen=True)
class DatedStudy:
    """A study that has not been read.

    Attributes:
        name: The name by which the user knows it.
        date: As the input gives it, which need not be ISO 8601.
        mask: Its mask. Without one, `predict` gives the outlines.
        read_with_mask: Reads the study and `mask`.
        predict: Reads the study and runs a model on it.
    """

    name: str
    date: str | None
    mask: Path | None
    read_with_mask: Callable[[], tuple[Study, LabelMap | None]]
    predict: Callable[[Model], PredictionResult]

    @property
    def calendar_date(self) -> datetime.date | None:
        """`date`, if it is in ISO 8601."""
        try:
            return datetime.date.fromisoformat(self.date or "")
        except ValueError:
            return None


@dataclass(frozen=True)
class PatientHistory:
    """One patient's studies, earliest first. `patient` comes only from a manifest."""

    patient: str | None = field(repr=False)
    studies: list[DatedStudy]

    @classmethod
    def from_unordered(cls, patient: str | None, studies: list[DatedStudy]) -> "PatientHistory":
        """Sort `studies` by date if all have one. Otherwise their order is kept."""
        if all(study.calendar_date for study in studies):
            studies = sorted(studies, key=lambda study: study.calendar_date or datetime.date.min)
        return cls(patient, studies)


def build_history(
    sources: Sequence[StudySource], masks: MaskOptions, *, is_user_ordered: bool
) -> PatientHistory:
    """Return the history of one patient.

    Args:
        sources: The patient's studies.
        masks: How their masks are found and read.
        is_user_ordered: Whether the user named each study, rather than a directory of several.
    """
    for source in sources:
        if source.primary.error:
            raise TumorscopeError(source.format_error(source.primary.error))
    if len(sources) < 2:
        raise UsageError(f"track needs two or more studies, but the inputs hold {len(sources)}.")
    if masks.paths and len(masks.paths) != len(sources):
        raise UsageError(
            f"There are {len(sources)} studies and {len(masks.paths)} masks. "
            "Give --mask once for each study, in the same order."
        )
    identified = [source for source in sources if source.patient]
    for source in identified:
        if source.patient != identified[0].patient:
            raise UsageError(
                f"{identified[0].name} and {source.name} have different patient IDs. To compare "
                "them, or to follow several patients, give a manifest with a patient column."
            )
    if not is_user_ordered and not all(source.date for source in sources):
        sources = _sort_by_numbers(sources)
    studies = []
    for index, source in enumerate(sources):
        mask = Path(masks.paths[index]) if masks.paths else source.mask
        studies.append(
            DatedStudy(
                source.name,
                source.date,
                None if masks.ignore else mask,
                partial(_read_source, source, mask, masks),
                partial(Model.read, source=source),
            )
        )
    return PatientHistory.from_unordered(None, studies)


def read_histories(path: Path, masks: MaskOptions) -> tuple[list[PatientHistory], list[str]]:
    """Read the manifest at `path`.

    Returns:
        The history of each patient with two or more studies, and the paths of the other rows.
    """
    if masks.paths:
        raise UsageError("With a manifest, masks come from its mask column and not from --mask.")
    # Without its label, a row may have an empty mask, as after a complete resection.
    rows = [
        replace(
            row,
            label="",
            split=None,
            mask=None if masks.ignore else row.mask,
            mask_type=masks.mask_type or row.mask_type,
        )
        for row in read_manifest(path, require_label=False).rows
    ]
    studies = defaultdict(list)
    skipped = []
    for members in group_rows_into_studies(rows):
        source = members[0].source
        if members[0].patient is None or not (source.is_volume or source.error):
            skipped.append(members[0].path)
            continue
        studies[members[0].patient].append(
            DatedStudy(
                members[0].path,
                members[0].date,
                next((row.mask for row in members if row.mask), None),
                partial(read_study, members, masks.labels),
                partial(_predict_rows, members),
            )
        )
    skipped += [items[0].name for items in studies.values() if len(items) == 1]
    histories = [
        PatientHistory.from_unordered(patient, items)
        for patient, items in studies.items()
        if len(items) > 1
    ]
    if not histories:
        raise InputError(
            path, "no patient has volumes of two dates; check its patient and date columns"
        )
    return histories, skipped


def _sort_by_numbers(sources: Sequence[StudySource]) -> list[StudySource]:
    """Sort undated `sources` whose names differ only by a session number or a year-first date."""
    patterns = {re.sub(r"\d+", "0", source.name) for source in sources}
    numbers = [[int(text) for text in re.findall(r"\d+", source.name)] for source in sources]
    if len(patterns) == 1:
        varying = [column for column in zip(*numbers, strict=True) if len(set(column)) > 1]
        # Several numbers that vary separately may be a date with its day or month first.
        if len(set(varying)) == 1 or (varying and min(varying[0]) >= _MIN_YEAR):
            return [
                sources[index] for index in sorted(range(len(sources)), key=numbers.__getitem__)
            ]
    raise UsageError(
        f"The order of {', '.join(source.name for source in sources)} is unknown, since they have "
        "no dates. Name each study, earliest first, or give a manifest with dates."
    )


def _read_source(
    source: StudySource, mask: Path | None, options: MaskOptions
) -> tuple[Study, LabelMap | None]:
    try:
        study = source.read()
    except InputError as error:
        raise TumorscopeError(source.format_error(error)) from error
    if mask is None:
        return study, None
    return study, read_label_map(mask, study.primary, options.labels, options.mask_type)


def _predict_rows(rows: Sequence[ManifestRow], model: Model) -> PredictionResult:
    return model.predict_study(rows[0].path, read_study(rows)[0])
