"""Atomic file writes, CSV escaping, and the location of the cache."""

import csv
import io
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tumorscope.utils.errors import InputError

PathArg = str | os.PathLike[str]

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def get_cache_directory() -> Path:
    """Return the cache of decoded images and extracted zips, which `TUMORSCOPE_CACHE` overrides."""
    import platformdirs

    return Path(os.environ.get("TUMORSCOPE_CACHE") or platformdirs.user_cache_path("tumorscope"))


def create_cache_subdirectory(name: str) -> Path:
    """Create the cache subdirectory `name`. It holds scans, so only this user can open it."""
    directory = get_cache_directory() / name
    directory.mkdir(parents=True, exist_ok=True, mode=0o700)
    return directory


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{uuid.uuid4().hex[:8]}{''.join(path.suffixes[-2:])}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    write_bytes(path, text.encode("utf-8", "replace"))


def write_json(path: Path, content: Any) -> None:
    """Write `content` to `path` atomically, as JSON without NaN."""
    write_text(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Return the JSON value in `path`. Raises `InputError` if it is invalid."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(path, f"the file is damaged ({error})") from error


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    """Write `rows` to `path`, with formulas escaped. `columns` defaults to the first row's keys."""
    rows = list(rows)
    columns = columns or list(rows[0])
    with (
        write_file_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="replace", newline="") as stream,
    ):
        writer = csv.writer(stream)
        writer.writerow(map(_escape_formula, columns))
        writer.writerows([_escape_formula(row.get(column)) for column in columns] for row in rows)


def format_csv_line(cells: Iterable[Any]) -> str:
    """Return `cells` as the line, with its CRLF, that `write_csv` would write."""
    stream = io.StringIO(newline="")
    csv.writer(stream).writerow(map(_escape_formula, cells))
    return stream.getvalue()


def unescape_formula(cell: str) -> str:
    """Undo the apostrophe that `write_csv` puts before formula-like text."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def read_text(path: Path) -> str:
    """Return the text of `path`, which must be UTF-8 with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(path, "this is not UTF-8 text; save it again as UTF-8") from error
