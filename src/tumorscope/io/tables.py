"""Reading CSV and Excel tables as text."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.utils.errors import InputError
from tumorscope.utils.files import read_text, unescape_formula

_HEADER_SEARCH_LINES = 50
_SEPARATOR_SEARCH_LENGTH = 20_000
_MAX_BYTES = 200 * 2**20
_MAX_WORKSHEET_COLUMNS = 256
_MAX_WORKSHEET_ROWS = 2**20

Line = tuple[int, list[str]]
"""A 1-based line number, and the cells of that line."""
Aliases = Mapping[str, Sequence[str]]


class MissingHeaderError(InputError):
    """A table in which no line has the required columns."""


@dataclass(frozen=True)
class Table:
    """The header and the non-empty rows of a table.

    Attributes:
        headings: Each column's heading as the file spells it.
        columns: Each column's normalized name, with aliases resolved.
        lines: The rows, each with one cell per column.
    """

    headings: list[str]
    columns: list[str]
    lines: list[Line]


def read_table(path: Path, required: Sequence[str], aliases: Aliases | None = None) -> Table:
    """Read the table below the first line that has the `required` columns.

    Args:
        path: A CSV file with commas, semicolons, tabs or bars, or an Excel workbook.
        required: Column names, in lower case and without spaces, dots, hyphens or underscores.
        aliases: Other headings for a column, best first. They count only where the column's
            own name is absent.
    """
    aliases = aliases or {}
    with wrap_read_errors(path, "table"):
        _check_table_size(path, path.stat().st_size)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            lines = _read_workbook_lines(path, required, aliases)
        else:
            lines = _read_csv_lines(path, required, aliases)
    if not lines:
        requested = " and ".join(f"'{name}'" for name in required)
        raise MissingHeaderError(path, f"no header row with the columns {requested} was found")
    headings = lines[0][1]
    columns = _resolve_columns(headings, aliases)
    for name in (*required, *aliases):
        if columns.count(name) > 1:
            raise InputError(path, f"it has more than one '{name}' column")
    column_count = len(columns)
    rows = []
    for number, cells in islice(lines, 1, None):
        if len(cells) != column_count:
            if any(cells[column_count:]):
                raise InputError(
                    path,
                    f"line {number} has more cells than the header; quote values with separators",
                )
            cells = (cells + [""] * column_count)[:column_count]
        if any(cells) and cells != headings:
            rows.append((number, cells))
    return Table(headings, columns, rows)


def read_sheet(
    path: Path, required: Sequence[str], aliases: Aliases | None = None
) -> list[tuple[int, dict[str, str]]]:
    """Return each row's line number and its cells by column. The arguments are `read_table`'s."""
    table = read_table(path, required, aliases)
    return [(number, dict(zip(table.columns, cells, strict=True))) for number, cells in table.lines]


def normalize_heading(heading: str) -> str:
    """Return the letters and digits of `heading` in lower case, as aliases are spelled."""
    return re.sub(r"[\W_]", "", heading.lower())


def _check_table_size(path: Path, byte_count: int) -> None:
    if byte_count > _MAX_BYTES:
        raise InputError(path, f"it is past the limit of {_MAX_BYTES >> 20} MB for a table")


def _resolve_columns(headings: Sequence[str], aliases: Aliases) -> list[str]:
    columns = [re.sub(r"[\s_.-]", "", heading.lower()) for heading in headings]
    indices = {normalize_heading(heading): index for index, heading in enumerate(headings)}
    for name, alternatives in aliases.items():
        if name not in columns:
            for alternative in (name, *alternatives):
                if alternative in indices:
                    columns[indices.pop(alternative)] = name
                    break
    return columns


def _skip_to_header(lines: Iterator[Line], required: Sequence[str], aliases: Aliases) -> list[Line]:
    """Return `lines` from the header on, or an empty list if there is no header near the top."""
    for line in islice(lines, _HEADER_SEARCH_LINES):
        if set(required) <= set(_resolve_columns(line[1], aliases)):
            return [line, *lines]
    return []


def _read_csv_lines(path: Path, required: Sequence[str], aliases: Aliases) -> list[Line]:
    """Split the text by the first separator that yields a header."""
    text = read_text(path)
    for separator in ",;\t|":
        if separator != "," and separator not in text[:_SEPARATOR_SEARCH_LENGTH]:
            continue
        if lines := _skip_to_header(_split_lines(text, separator), required, aliases):
            return lines
    return []


def _split_lines(text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    has_apostrophe = "'" in text
    for cells in reader:
        stripped = map(str.strip, cells)
        yield reader.line_num, list(map(unescape_formula, stripped) if has_apostrophe else stripped)


def _read_workbook_lines(path: Path, required: Sequence[str], aliases: Aliases) -> list[Line]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        _check_table_size(path, sum(entry.file_size for entry in archive.infolist()))
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
        tables = [
            lines
            for sheet in workbook.worksheets
            if sheet.sheet_state == "visible"
            and (lines := _skip_to_header(_read_worksheet(sheet), required, aliases))
        ]
    if len(tables) > 1:
        raise InputError(path, "several of its sheets hold such a table; keep one")
    return tables[0] if tables else []


def _read_worksheet(sheet: Any) -> Iterator[Line]:
    """Yield the non-empty rows of a read-only worksheet."""
    # The declared dimensions include cells that hold only formatting.
    sheet.reset_dimensions()
    rows = {}
    for number, row in enumerate(islice(sheet.iter_rows(), _MAX_WORKSHEET_ROWS), 1):
        if row and any(cells := [_format_cell(cell) for cell in row[:_MAX_WORKSHEET_COLUMNS]]):
            rows[number] = cells
    last_number = max(rows, default=0)
    # Excel stores the value of a merged range in its first cell only.
    for column, first_number, end_number in _read_merged_ranges(sheet):
        with suppress(KeyError, IndexError):
            value = rows[first_number][column]
            for number in range(first_number + 1, min(end_number, last_number) + 1):
                if number in rows:
                    rows[number] += [""] * (column + 1 - len(rows[number]))
                    rows[number][column] = value
    yield from rows.items()


def _read_merged_ranges(sheet: Any) -> Iterator[tuple[int, int, int]]:
    """Yield the first column index, first row number and last row number of each merged range."""
    from openpyxl.utils import range_boundaries

    # openpyxl exposes merged ranges only in a mode that allocates every cell within them.
    with sheet._get_source() as stream:
        for _, element in ElementTree.iterparse(stream):
            if element.tag.endswith("}mergeCell"):
                column_number, first_number, _, last_number = range_boundaries(element.get("ref"))
                yield column_number - 1, first_number, last_number
            element.clear()


def _format_cell(cell: Any) -> str:
    """Return a cell as Excel displays it: the number 7 with the format 000 is '007'."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        is_padded = set(cell.number_format) == {"0"}
        return str(int(value)).zfill(len(cell.number_format) if is_padded else 0)
    return "" if value is None else str(value).strip()
