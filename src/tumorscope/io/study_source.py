"""A reference to one study that has not been read, and the selection of its series."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tumorscope.core.sequences import MrSequence
from tumorscope.core.series import Series
from tumorscope.core.study import Study
from tumorscope.io.label_detection import check_not_label_map
from tumorscope.io.series_source import SeriesSource
from tumorscope.utils.errors import InputError


@dataclass(frozen=True)
class StudySource:
    """The input of one finding: an image, a volume, or the volumes of one examination.

    Attributes:
        name: The name by which the user knows it, which becomes `Finding.path`.
        series: The series to read, at most one per sequence. The first is the primary one.
        mask: The lesion mask that lies beside the series, if exactly one does.
        candidates: Series that the metadata cannot distinguish from the primary one. Any of them
            may be the contrast T1.
        skipped: The other series, best first. One replaces an unreadable series of its sequence.
        patient: The patient's identifier, from DICOM or from a BIDS or BraTS file name.
        date: The DICOM study date in ISO 8601.
        archive: The zip that its files were extracted from.
        mask_names: The names of all masks beside the series, brain masks included.
    """

    name: str
    series: tuple[SeriesSource, ...]
    mask: Path | None = None
    candidates: tuple[SeriesSource, ...] = ()
    skipped: tuple[SeriesSource, ...] = ()
    patient: str | None = field(default=None, repr=False)
    date: str | None = field(default=None, repr=False)
    archive: SeriesSource | None = None
    mask_names: tuple[str, ...] = ()

    @classmethod
    def from_series(cls, source: SeriesSource) -> "StudySource":
        """Return the study that consists of `source` alone."""
        return cls(source.name, (source,))

    @property
    def primary(self) -> SeriesSource:
        return self.series[0]

    @property
    def is_volume(self) -> bool:
        return self.primary.is_volume

    @property
    def files(self) -> list[Path]:
        """The user's files that its finding depends on. It is empty for Python objects."""
        if self.archive:
            return [self.archive.path]
        sources = (*self.series, *self.candidates, *self.skipped)
        return list(dict.fromkeys(file for source in sources for file in source.files))

    @property
    def key(self) -> str:
        """An identifier that is the same in every run. Unlike `name`, it is unique in an input."""
        if len(self.primary.headers) > 1 or len(self.series) > 1:
            first_file = self.primary.files[0]
            return f"{self.name}#{self.primary.file_names.get(first_file, self.primary.name)}"
        return self.name

    def list_variants(self) -> list["StudySource"]:
        """Return one study per candidate for the primary series, starting with this one."""
        if not self.candidates:
            return [self]
        return [
            replace(self, series=(primary, *self.series[1:]), candidates=())
            for primary in (self.primary, *self.candidates)
        ]

    def read(self) -> Study:
        """Read the series, each in its own frame of reference.

        An unreadable series is replaced or left out, and is named in the result.

        Raises:
            InputError: No series could be read.
        """
        if len(self.series) == 1 and not self.skipped:
            study = Study.from_series(self._read_series(self.primary))
            return replace(study, patient=self.patient or study.patient, date=self.date)
        attempts: dict[int, tuple[SeriesSource, InputError | None]] = {}

        def read_first(sources: Iterable[SeriesSource]) -> list[Series]:
            for source in sources:
                if id(source) in attempts:
                    continue
                try:
                    series = self._read_series(source)
                except InputError as error:
                    attempts[id(source)] = source, error.with_traceback(None)
                else:
                    attempts[id(source)] = source, None
                    return [replace(series, series=source.title)]
            return []

        usable = [source for source in self.skipped if source.sequence != MrSequence.OTHER]
        loaded = []
        for selected in self.series:
            loaded += read_first(
                [selected, *(s for s in usable if s.sequence == selected.sequence)]
            )
        loaded = loaded or read_first(usable)
        failures = [(source, error) for source, error in attempts.values() if error]
        if not loaded:
            raise failures[0][1]
        study = Study.from_series_list(loaded, self.patient, self.date)
        unused = [source for source in self.skipped if id(source) not in attempts]
        skipped = [*study.skipped_series, *_describe_unused(unused, loaded)]
        warnings = []
        for source, error in failures:
            text = f"{source.title} ({source.format_error(error)})"
            if source is self.primary and source.sequence not in study.series:
                warnings.append(f"the most suitable series could not be read: {text}")
            else:
                skipped.append(text)
        return replace(study, skipped_series=tuple(skipped), warnings=tuple(warnings))

    def format_error(self, error: InputError) -> str:
        """Return the text of `error`, with its file named as the user knows it."""
        path = Path(error.path)
        sources = (*self.series, *self.skipped)
        owners = (source for source in sources if path == source.path or path in source.files)
        return next(owners, self.primary).format_error(error)

    def _read_series(self, source: SeriesSource) -> Series:
        series = source.read()
        check_not_label_map(series, str(source.path))
        return series


def select_series(
    name: str, usable: Sequence[SeriesSource], unusable: Sequence[SeriesSource] = ()
) -> StudySource:
    """Return the study that reads the best series of each sequence.

    Args:
        name: The study's name.
        usable: Its MR volumes. Among those of one sequence, the best comes first.
        unusable: Its other series, which are only named.
    """
    by_sequence = {
        sequence: [source for source in usable if source.sequence == sequence]
        for sequence in MrSequence
    }
    candidates = _list_primary_candidates(by_sequence)
    companions = [MrSequence.FLAIR, MrSequence.T2]
    if by_sequence[MrSequence.T1C]:
        companions.insert(0, MrSequence.T1)
    selected = candidates[:1] + [by_sequence[key][0] for key in companions if by_sequence[key]]
    selected = selected or [usable[0]]
    used_ids = {id(source) for source in selected + candidates}
    skipped = [source for source in usable if id(source) not in used_ids]
    # Declaring the sequence as OTHER keeps an unusable series from replacing an unreadable one.
    other = replace(selected[0].guess, other=MrSequence.OTHER.value)
    skipped += [replace(source, declared_guess=other) for source in unusable]
    return StudySource(name, tuple(selected), None, tuple(candidates[1:]), tuple(skipped))


def _list_primary_candidates(
    by_sequence: dict[MrSequence, list[SeriesSource]],
) -> list[SeriesSource]:
    """Return the series that may be the contrast T1, or else the best T1 without contrast."""
    enhanced = by_sequence[MrSequence.T1C]
    certain = [source for source in enhanced if source.guess.is_contrast_certain]
    if enhanced:
        # "AX T1 POST" is preferred to "AX POST", whose weighting is only implied.
        return sorted(certain, key=lambda source: not source.guess.t1)[:1] or enhanced
    t1_series = by_sequence[MrSequence.T1]
    undecided = [source for source in t1_series if source.guess.contrast is None]
    return (undecided or t1_series[:1]) + by_sequence[MrSequence.UNKNOWN]


def _describe_unused(unused: Sequence[SeriesSource], loaded: Sequence[Series]) -> list[str]:
    """Return the titles of `unused`. Those that a series of `loaded` shares are only counted."""
    used_titles = {series.series for series in loaded}
    titles = list(dict.fromkeys(s.title for s in unused if s.title not in used_titles))
    if count := sum(len(source.files) for source in unused if source.title in used_titles):
        titles.append(f"{'another file' if count == 1 else f'{count} other files'} of that name")
    return titles
