"""The `evaluate`, `audit` and `compare` commands."""

import json
from pathlib import Path
from typing import Annotated

import typer

import tumorscope
from tumorscope.cli import printing
from tumorscope.cli.options import (
    Data,
    Json,
    Mappings,
    ModelOption,
    OptionalOut,
    Out,
    Runs,
    build_option,
    parse_class_map,
)


def evaluate(
    data: Data,
    model: ModelOption = None,
    as_json: Json = False,
    out: OptionalOut = None,
    mappings: Mappings = None,
    mask_label: Annotated[
        list[int] | None,
        build_option("A label-map value that counts as lesion. Repeatable.", metavar="N"),
    ] = None,
    studies: Annotated[
        Path | None, build_option("DICOM studies to join to DATA by PatientID.", metavar="DIR")
    ] = None,
) -> None:
    """Score a model on labeled data that it has not learned from."""
    metrics = tumorscope.evaluate(
        data,
        model=model,
        out=out,
        class_map=parse_class_map(mappings),
        mask_labels=mask_label or (),
        studies=studies,
    )
    if as_json:
        print(json.dumps(metrics))
    else:
        printing.print_evaluation_summary(metrics)
        if out is not None:
            printing.print_lines(f"Report: {out / 'report.html'}")
    raise typer.Exit(int(bool(metrics["unreadable"])))


def audit(
    data: Data,
    out: Out,
    against: Annotated[
        Path | None, build_option("Count the images shared with another set.", metavar="DATA")
    ] = None,
    link: Annotated[
        Path | None, build_option("Take patients and masks from a reference set.", metavar="DATA")
    ] = None,
) -> None:
    """Find copies, shared patients and shortcuts in a data set."""
    summary = tumorscope.audit(data, out=out, against=against, link=link)
    printing.print_lines(
        summary["headline"],
        *(f"- {line}" for line in summary["verdict"]),
        f"Report: {out / 'report.html'}",
    )
    raise typer.Exit(int(bool(summary["unreadable"])))


def compare(runs: Runs, out: Out) -> None:
    """Rank runs, or other tools' predictions.csv files, with paired differences."""
    printing.print_leaderboard(tumorscope.compare(runs, out=out))
    printing.print_lines(f"Report: {out / 'report.html'}")
