"""One patient's series from one date."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tumorscope.core.sequences import MrSequence
from tumorscope.core.series import Series

PRIMARY_ORDER = (
    MrSequence.T1C,
    MrSequence.T1,
    MrSequence.UNKNOWN,
    MrSequence.FLAIR,
    MrSequence.T2,
    MrSequence.OTHER,
)


@dataclass(frozen=True)
class Study:
    """The series of one examination, each on its own grid.

    Attributes:
        series: At most one series per sequence, and at least one in all.
        patient: The patient's identifier, where the input gives one.
        date: The date in ISO 8601, where the input gives one.
        skipped_series: The names of the examination's series that are not used.
        warnings: Defects of the examination as a whole, like `Series.warnings`.
    """

    series: Mapping[MrSequence, Series]
    patient: str | None = field(default=None, repr=False)
    date: str | None = field(default=None, repr=False)
    skipped_series: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @classmethod
    def from_series(cls, series: Series) -> "Study":
        """Return the study that holds `series` alone."""
        return cls({series.sequence: series}, series.patient)

    @classmethod
    def from_series_list(
        cls, series_list: Sequence[Series], patient: str | None = None, date: str | None = None
    ) -> "Study":
        """Return the study of `series_list`, with the first volume of each sequence.

        Single slices cannot be fused, so they are skipped, except the first if there is no volume.
        """
        volumes = [series for series in series_list if series.kind == "volume"]
        by_sequence: dict[MrSequence, Series] = {}
        for series in volumes or series_list[:1]:
            by_sequence.setdefault(series.sequence, series)
        skipped = tuple(
            series.series or series.sequence.value
            for series in series_list
            if by_sequence.get(series.sequence) is not series
        )
        return cls(by_sequence, patient or series_list[0].patient, date, skipped)

    @property
    def primary(self) -> Series:
        """The series on whose grid results are given: contrast T1 where there is one."""
        return next(self.series[sequence] for sequence in PRIMARY_ORDER if sequence in self.series)

    def list_warnings(self) -> list[str]:
        """Return the distinct warnings of the study and of its series."""
        series_warnings = [text for series in self.series.values() for text in series.warnings]
        return list(dict.fromkeys([*self.warnings, *series_warnings]))


def parse_date(text: str) -> str | None:
    """Return `text` as a `Study.date`, or `None` if it is no date in ISO 8601 or DICOM form."""
    try:
        return datetime.date.fromisoformat(text.replace(".", "")).isoformat()
    except ValueError:
        return None
