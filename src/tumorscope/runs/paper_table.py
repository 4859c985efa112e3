"""The table of `reproduce`: its state in `table.json`, shown in `table.csv` and `table.md`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tumorscope.recipes.papers import Column, Paper, PaperRow, load_paper
from tumorscope.runs.paper_results import CellResult, Status
from tumorscope.utils.errors import UsageError
from tumorscope.utils.files import read_json, write_csv, write_json, write_text

STATE_FILE = "table.json"

Cells = dict[tuple[str, Column], CellResult]
"""Results by row name and column."""


class PaperTable:
    """The results in one output directory. The caller holds the directory's lock."""

    def __init__(self, directory: Path, paper_name: str, digest: str) -> None:
        """Open the table in `directory`, or start one.

        Args:
            directory: The output directory.
            paper_name: The name of the built-in paper.
            digest: Identifies the paper and the data. A stored table must have the same.
        """
        self.directory = directory
        self.paper = load_paper(paper_name)
        self.cells: Cells = {}
        self._identity = {"paper": paper_name, "digest": digest}
        if (directory / STATE_FILE).exists():
            state = read_json(directory / STATE_FILE)
            if state["digest"] != digest:
                raise UsageError(f"{directory} began with another paper or other data.")
            self.cells = parse_cells(state)
        self.write_files()

    def build_records(self, rows: Sequence[PaperRow]) -> list[dict[str, Any]]:
        """Return the lines of `table.csv` for `rows`."""
        records = []
        for row in rows:
            cells = {
                column: self.cells[key]
                for column in Column
                if (key := (row.name, column)) in self.cells
            }
            results = cells.values()
            records.append(
                {"row": row.name, "metric": row.metric, "paper_data": row.data, "paper": row.figure}
                | {
                    column.value: cells[column].score if column in cells else None
                    for column in Column
                }
                | {
                    "budget": _join_distinct([cell.budget for cell in results]) if cells else None,
                    "problem": _join_distinct([cell.problem for cell in results]) or None,
                    "data_note": _join_distinct([cell.data_note for cell in results]),
                }
                | {
                    f"{column}_status": cells[column].status.value if column in cells else None
                    for column in Column
                }
            )
        return records

    def write_files(self) -> None:
        """Write the state and both views of it."""
        stored = [
            {"row": name, "column": column, **asdict(cell)}
            for (name, column), cell in self.cells.items()
        ]
        write_json(self.directory / STATE_FILE, self._identity | {"cells": stored})
        rows = list_shown_rows(self.paper, self.cells)
        write_csv(self.directory / "table.csv", self.build_records(rows))
        sections = [f"## {self.paper.title}", self.paper.remarks, format_table(rows, self.cells)]
        write_text(self.directory / "table.md", "\n\n".join(sections) + "\n")


def parse_cells(state: Mapping[str, Any]) -> Cells:
    """Return the results in `state`, the content of a `table.json`."""
    cells: Cells = {}
    for stored in state.get("cells", ()):
        fields: dict[str, Any] = dict(stored, status=Status(stored["status"]))
        key = fields.pop("row"), Column(fields.pop("column"))
        cells[key] = CellResult(**fields)
    # Version 0.4 stored one entry per row, with a bare score per column.
    for name, stored in state.get("rows", {}).items():
        for column in Column:
            if column in stored:
                cells[name, column] = CellResult(Status.MEASURED, stored[column], stored["budget"])
    return cells


def list_shown_rows(paper: Paper, cells: Cells) -> list[PaperRow]:
    """Return the rows of `paper`, without the optional ones that have no entry in `cells`."""
    names = {name for name, _ in cells}
    return [row for row in paper.rows if not row.optional or row.name in names]


def format_published_figure(row: PaperRow) -> str:
    """Return the paper's figure for `row`, and what it was measured on unless that is test data."""
    if row.figure is None:
        return "none given"
    if row.figure_on == "test":
        return f"{row.figure:g}"
    return f"{row.figure:g} (on {row.figure_on} data)"


def format_table(rows: Sequence[PaperRow], cells: Cells) -> str:
    """Return a Markdown table of `rows`, with each published figure beside the two in `cells`."""
    lines = [["Row", "Paper", "Ours, its protocol", "Ours, grouped"], ["---"] * 4]
    for row in rows:
        name = f"{row.name}, macro F1" if row.metric == "f1" else row.name
        results = [cells.get((row.name, column), CellResult(Status.FAILED)) for column in Column]
        texts = [result.format_text(row.figure_on).replace("|", "\\|") for result in results]
        lines.append([name, format_published_figure(row), *texts])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _join_distinct(texts: Sequence[str | None]) -> str:
    return "; ".join(dict.fromkeys(text for text in texts if text))
