"""Merge `reproduce` outputs into docs/papers.csv, and generate the tables of docs/papers.md.

    python benchmarks/paper_tables.py [DIRECTORY...]

Each directory is searched for the `table.json` files of `reproduce`, under any name that ends in
`.json`. A newer file's result replaces an older one, and a failed run replaces nothing.
"""

import csv
import json
import re
import sys
from dataclasses import asdict
from pathlib import Path

import tumorscope
from tumorscope.recipes.papers import Column, list_papers, load_paper
from tumorscope.runs.paper_results import CellResult, Status
from tumorscope.runs.paper_table import (
    format_published_figure,
    format_table,
    list_shown_rows,
    parse_cells,
)
from tumorscope.utils.files import write_text

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
KEY_FIELDS = ("paper", "row", "column")
NUMBER_FIELDS = ("score", "training_accuracy", "validation_accuracy")
FIELDS = (*KEY_FIELDS, "status", *NUMBER_FIELDS, "budget", "data_note", "version")
TABLE_PATTERN = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end table -->)", re.DOTALL)
FROZEN_RECIPE, FROZEN_PAPER = "frozen-features", "classifier-optimization"
TOLERANCE_POINTS = 2


def read_results(path):
    """Return the lines of the results file by paper, row and column."""
    with path.open(encoding="utf-8", newline="") as stream:
        return {tuple(line[key] for key in KEY_FIELDS): line for line in csv.DictReader(stream)}


def write_results(path, results):
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, FIELDS, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(results[key] for key in sorted(results))


def collect_results(directory):
    """Return the results of every `reproduce` table below `directory`."""
    results = {}
    for path in sorted(directory.rglob("*.json"), key=lambda path: path.stat().st_mtime):
        state = json.loads(path.read_bytes())
        if not isinstance(state, dict) or not {"paper", "cells"} <= state.keys():
            continue
        for (row_name, column), cell in parse_cells(state).items():
            key = state["paper"], row_name, column.value
            if cell.status is Status.FAILED:
                print(f"{' '.join(key)} failed: {cell.problem}")
                continue
            identity = dict(zip(KEY_FIELDS, key, strict=True))
            results[key] = identity | asdict(cell) | {"version": tumorscope.__version__}
    if not results:
        sys.exit(f"{directory} holds no result of `reproduce`.")
    return results


def select_cells(results, paper_name):
    return {
        (line["row"], Column(line["column"])): CellResult(
            Status(line["status"]),
            budget=line["budget"],
            data_note=line["data_note"],
            **{field: float(line[field]) if line[field] else None for field in NUMBER_FIELDS},
        )
        for line in results.values()
        if line["paper"] == paper_name
    }


def format_frozen_table(results):
    """Return a table of heads by encoder, for the encoders that have a result."""
    cells = select_cells(results, FROZEN_PAPER)
    rows = {row.name: row for row in load_paper(FROZEN_PAPER).rows if row.recipe == FROZEN_RECIPE}
    encoders = sorted({name.partition("-")[0] for name, _ in cells if name in rows})

    def format_entry(name):
        ours = [cells.get((name, column), CellResult(Status.FAILED)) for column in Column]
        texts = [format_published_figure(rows[name]), *(cell.format_text() for cell in ours)]
        return " / ".join(texts)

    lines = [["Head", *encoders], ["---"] * (1 + len(encoders))]
    for head in dict.fromkeys(name.partition("-")[2] for name in rows):
        lines.append([head, *(format_entry(f"{encoder}-{head}") for encoder in encoders)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_named_table(results, name):
    if name == FROZEN_RECIPE:
        return format_frozen_table(results)
    cells = select_cells(results, name)
    rows = [row for row in list_shown_rows(load_paper(name), cells) if row.recipe != FROZEN_RECIPE]
    return format_table(rows, cells)


def render_page(page, results):
    """Return the text `page` with each marked table generated from `results`."""
    return TABLE_PATTERN.sub(
        lambda match: f"{match[1]}\n{format_named_table(results, match[2])}\n\n{match[3]}", page
    )


def print_shortfalls(results):
    """Print the rows that the page has to explain."""
    for paper_name in list_papers():
        cells = select_cells(results, paper_name)
        for row in load_paper(paper_name).rows:
            cell = cells.get((row.name, Column.PROTOCOL))
            if cell and row.figure and (cell.score or 0) < row.figure - TOLERANCE_POINTS:
                print(f"{row.name} is below {row.figure:g}: {cell.format_text('training')}")


def update_docs(docs_directory, output_directories):
    results_path, page_path = docs_directory / "papers.csv", docs_directory / "papers.md"
    results = read_results(results_path)
    for directory in output_directories:
        results |= collect_results(directory)
    write_results(results_path, results)
    results = read_results(results_path)
    write_text(page_path, render_page(page_path.read_text(encoding="utf-8"), results))
    print_shortfalls(results)


if __name__ == "__main__":
    update_docs(DOCS_DIRECTORY, [Path(argument) for argument in sys.argv[1:]])
