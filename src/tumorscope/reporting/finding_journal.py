"""The hidden file from which `predict --resume` learns what is done, and with what."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from tumorscope.inference.finding import Finding
from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.reporting.finding_files import WrittenFinding
from tumorscope.utils.errors import InputError
from tumorscope.utils.files import write_file_atomically

JOURNAL_FILE = ".journal.jsonl"


@dataclass(frozen=True)
class JournalHeader:
    """The first line of a journal.

    Attributes:
        version: The version of tumorscope.
        model_sha256: The hash of the model file.
        working_directory: What relative values of `Finding.path` are relative to.
    """

    version: str
    model_sha256: str
    working_directory: str


@dataclass(frozen=True)
class InputState:
    """An input's files at the time that they were read.

    Attributes:
        first_file: The absolute path of the first of them.
        digest: A hash of every file's name, size and modification times.
    """

    first_file: str
    digest: str

    @classmethod
    def from_files(cls, files: Iterable[Path]) -> "InputState | None":
        """Return the state of `files`, or `None` if there are none or one cannot be accessed."""
        paths = sorted(map(os.path.abspath, files))
        try:
            stats = [os.stat(path) for path in paths]
        except (OSError, ValueError):
            return None
        # The change time reveals a replacement that keeps the size and the modification time.
        content = [
            (os.path.basename(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            for path, stat in zip(paths, stats, strict=True)
        ]
        digest = hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]
        return cls(paths[0], digest) if paths else None


@dataclass(frozen=True)
class JournalRecord:
    """One finished input, by its `StudySource.key`. `state` is `None` if it was not a file."""

    key: str
    written: WrittenFinding
    state: InputState | None


def read_journal(directory: Path) -> tuple[JournalHeader, list[JournalRecord]]:
    """Read the journal in `directory`, without a last line that an interruption truncated."""
    path = directory / JOURNAL_FILE
    with wrap_read_errors(path, "journal"), path.open("rb") as stream:
        header = JournalHeader(**json.loads(stream.readline()))
        records = [_decode_record(line) for line in stream if line.endswith(b"\n")]
    for record in records:
        for name in record.written.files:
            if Path(name).anchor or ".." in Path(name).parts:
                raise InputError(path, f"it lists the file {name}, which is outside {directory}")
    return header, records


def write_journal(directory: Path, header: JournalHeader, records: Iterable[JournalRecord]) -> None:
    """Replace the journal in `directory` with `header` and `records`."""
    with (
        write_file_atomically(directory / JOURNAL_FILE) as temporary_path,
        temporary_path.open("wb") as stream,
    ):
        stream.write(json.dumps(asdict(header)).encode() + b"\n")
        stream.writelines(map(_encode_record, records))


def append_to_journal(directory: Path, record: JournalRecord) -> None:
    """Append `record` to the journal in `directory`."""
    with (directory / JOURNAL_FILE).open("ab") as stream:
        stream.write(_encode_record(record))


def _encode_record(record: JournalRecord) -> bytes:
    # Unlike `asdict`, this does not copy every point of every outline.
    return json.dumps(record, default=_get_public_attributes).encode() + b"\n"


def _get_public_attributes(instance: object) -> dict[str, object]:
    return {name: value for name, value in vars(instance).items() if not name.startswith("_")}


def _decode_record(line: bytes) -> JournalRecord:
    content = json.loads(line)
    written = content["written"]
    return JournalRecord(
        content["key"],
        WrittenFinding(Finding.from_dict(written["finding"]), written["stem"], written["files"]),
        content["state"] and InputState(**content["state"]),
    )
