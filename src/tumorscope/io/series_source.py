"""A reference to one image or volume that has not been read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tumorscope.core.sequences import MrSequence
from tumorscope.core.series import Series
from tumorscope.io.formats import VOLUME_SUFFIXES
from tumorscope.io.readers import read_file
from tumorscope.io.sequences import SequenceGuess
from tumorscope.io.sidecars import infer_volume_sequence
from tumorscope.utils.errors import InputError

if TYPE_CHECKING:
    from tumorscope.io.dicom_headers import DicomHeader


@dataclass(frozen=True)
class SeriesSource:
    """The files of one image or volume.

    Attributes:
        name: The name by which the user knows it.
        path: Its file, or the directory that contains all files of a DICOM series.
        headers: The files of a DICOM series.
        error: The error that `read` raises, for a source that is already known to be unreadable.
        channel: Its index along the fourth axis of a file that holds several sequences.
        declared_guess: Its sequence, where the layout of the data set states it.
        warnings: Defects found during the search, which `read` adds to `Series.warnings`.
        file_names: The name by which the user knows each file of a DICOM series.
    """

    name: str
    path: Path
    headers: tuple["DicomHeader", ...] = ()
    error: InputError | None = None
    channel: int | None = None
    declared_guess: SequenceGuess | None = None
    warnings: tuple[str, ...] = ()
    file_names: Mapping[Path, str] = field(default_factory=dict, repr=False, compare=False)

    @property
    def is_volume(self) -> bool:
        if self.headers:
            return len(self.headers) > 1 or self.headers[0].frames > 1
        return self.path.name.lower().endswith(VOLUME_SUFFIXES)

    @property
    def files(self) -> list[Path]:
        return [header.path for header in self.headers] or [self.path]

    @cached_property
    def guess(self) -> SequenceGuess:
        """What the layout, DICOM tags, file name or sidecar state about the sequence."""
        if self.declared_guess is not None:
            return self.declared_guess
        if self.headers:
            return self.headers[0].guess
        return infer_volume_sequence(self.path) if self.is_volume else SequenceGuess()

    @property
    def sequence(self) -> MrSequence:
        return self.guess.sequence

    @property
    def title(self) -> str:
        """The name that distinguishes this series from the others of its study."""
        if self.headers:
            header = self.headers[0]
            is_mr = header.modality in ("MR", "")
            return header.name if is_mr else f"{header.name} ({header.modality})"
        file_name = Path(self.name).name
        return file_name if self.channel is None else f"{file_name} channel {self.channel}"

    def read(self) -> Series:
        """Read the pixels. Raises `InputError`, which names the file and the cause."""
        if self.error:
            raise self.error
        if self.headers:
            from tumorscope.io.dicom import read_series

            series = read_series(self.headers)
        else:
            series = read_file(self.path, self.channel)
        if self.is_volume and not series.frames:
            series = replace(series, sequence=self.sequence, other_sequence=self.guess.other)
        return replace(series, warnings=series.warnings + self.warnings)

    def format_error(self, error: InputError) -> str:
        """Return the text of `error`, with its file named as the user knows it."""
        path = Path(error.path)
        name = self.file_names.get(path, self.name)
        if not self.file_names and self.path in path.parents:
            name = str(Path(self.name, path.relative_to(self.path)))
        return f"{name}: {error.cause}"
