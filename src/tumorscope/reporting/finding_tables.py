"""Findings and their lesions as table rows, for CSV files and notebooks."""

import html
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tumorscope.inference.finding import Finding
from tumorscope.metrics.summary import NOTICE
from tumorscope.utils.files import PathArg, write_csv

_MAX_DISPLAYED_ROWS = 60
_MEASURE_COLUMNS = (
    *("detection", "tumor_probability", "sequences", "core_volume_ml", "whole_volume_ml"),
    *("bidimensional_product_mm2", "side"),
)
LESION_COLUMNS = (
    *("path", "lesion", "x0", "y0", "x1", "y1", "area_px", "area_mm2", "long_px", "short_px"),
    *("long_mm", "short_mm", "position", "side", "key_slice", "volume_ml"),
    *("axial_long_mm", "axial_short_mm", "bidimensional_product_mm2"),
)


class Table(list[dict[str, Any]]):
    """Rows with the same keys. A notebook displays it, and `pandas.DataFrame(table)` takes it."""

    def __init__(self, rows: Iterable[dict[str, Any]], columns: Sequence[str]) -> None:
        super().__init__({column: row.get(column) for column in columns} for row in rows)
        self.columns = list(columns)

    def to_csv(self, path: PathArg) -> None:
        """Write the table to `path`, with text that a spreadsheet does not run as a formula."""
        write_csv(Path(path), self, self.columns)

    def _repr_html_(self) -> str:
        header = _format_html_row("th", self.columns)
        body = "".join(_format_html_row("td", row.values()) for row in self[:_MAX_DISPLAYED_ROWS])
        caption = f"{min(len(self), _MAX_DISPLAYED_ROWS):,} of {len(self):,} rows"
        return f"<table><thead>{header}</thead><tbody>{body}</tbody></table><p>{caption}</p>"


def to_table(findings: Iterable[Finding] | Finding, *, per_lesion: bool = False) -> Table:
    """Return `findings` as a table with the columns of findings.csv or of lesions.csv.

    Args:
        findings: What `predict` or `Model.predict_many` returned.
        per_lesion: Give one row per lesion, instead of one per finding.
    """
    findings = [findings] if isinstance(findings, Finding) else list(findings)
    if per_lesion:
        return Table(_build_lesion_rows(findings), LESION_COLUMNS)
    classes = dict.fromkeys(name for finding in findings for name in finding.probabilities or ())
    columns = [*_list_leading_columns(classes), *_MEASURE_COLUMNS]
    return Table(map(_build_finding_row, findings), columns)


def write_finding_tables(
    directory: Path, findings: Sequence[Finding], stems: Sequence[str], classes: Sequence[str]
) -> None:
    """Write findings.csv and lesions.csv.

    Args:
        directory: The output directory.
        findings: One per row.
        stems: The start of each finding's file names.
        classes: The model's classes, each of which gets a probability column.
    """
    rows = (
        _build_finding_row(finding) | {"files": stem if finding.label else "", "notice": NOTICE}
        for finding, stem in zip(findings, stems, strict=True)
    )
    columns = [*_list_leading_columns(classes), "files", "notice", *_MEASURE_COLUMNS]
    write_csv(directory / "findings.csv", rows, columns)
    write_csv(directory / "lesions.csv", _build_lesion_rows(findings), LESION_COLUMNS)


def get_largest_product(finding: Finding) -> float | None:
    """Return the largest bidimensional product among the lesions of `finding`, in mm²."""
    products = (lesion.bidimensional_product_mm2 for lesion in finding.lesions or ())
    return max(filter(None, products), default=None)


def _list_leading_columns(classes: Iterable[str]) -> list[str]:
    probability_columns = [f"p_{name}" for name in classes]
    return ["path", "kind", "status", "label", *probability_columns, "lesions", "message"]


def _build_finding_row(finding: Finding) -> dict[str, Any]:
    return {
        **vars(finding),
        **{f"p_{name}": value for name, value in (finding.probabilities or {}).items()},
        "lesions": None if finding.lesions is None else len(finding.lesions),
        "sequences": " ".join(finding.sequences),
        "bidimensional_product_mm2": get_largest_product(finding),
        "side": finding.lesions[0].side if finding.lesions else None,
    }


def _build_lesion_rows(findings: Iterable[Finding]) -> Iterator[dict[str, Any]]:
    for finding in findings:
        for lesion_id, lesion in enumerate(finding.lesions or (), 1):
            row = {**vars(lesion), "path": finding.path, "lesion": lesion_id}
            for columns, values in (
                (("x0", "y0", "x1", "y1"), lesion.bbox),
                (("long_px", "short_px"), lesion.diameters_px),
                (("long_mm", "short_mm"), lesion.diameters_mm),
                (("axial_long_mm", "axial_short_mm"), lesion.axial_diameters_mm),
            ):
                row.update(zip(columns, values or (), strict=False))
            yield row


def _format_html_row(tag: str, cells: Iterable[Any]) -> str:
    texts = ("" if cell is None else html.escape(str(cell)) for cell in cells)
    return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"
