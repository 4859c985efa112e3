"""The `predict` command."""

import json
from contextlib import closing
from typing import Annotated

import typer

import tumorscope
from tumorscope.cli.options import Json, ModelOption, OptionalOut, Resume
from tumorscope.cli.printing import print_lines


def predict(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...", help="Images, DICOM, NIfTI or NRRD files, directories or zips."
        ),
    ],
    model: ModelOption = None,
    as_json: Json = False,
    out: OptionalOut = None,
    resume: Resume = False,
) -> None:
    """Say whether each image or study shows a tumor, which kind, and where."""
    from tumorscope.api.predict import stream_findings
    from tumorscope.reporting.descriptions import describe_finding, describe_scope

    loaded_model = tumorscope.load(model)
    has_errors = False
    with closing(stream_findings(inputs, loaded_model, out, resume=resume)) as findings:
        for finding in findings:
            text = json.dumps(finding.to_dict()) if as_json else describe_finding(finding)
            print(text, flush=True)
            has_errors |= finding.status == "error"
    if not as_json:
        print_lines(describe_scope(loaded_model.metadata))
        if out is not None:
            print_lines(f"Report: {out / 'report.html'}")
    raise typer.Exit(int(has_errors))
