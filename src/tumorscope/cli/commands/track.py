"""The `track` command."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

import tumorscope
from tumorscope.cli.options import Json, ModelOption, OptionalOut, build_option
from tumorscope.cli.printing import print_lines
from tumorscope.utils.progress import log


def track(
    studies: Annotated[
        list[str],
        typer.Argument(
            metavar="STUDY...",
            help="One patient's studies, or a manifest with path, patient and date.",
        ),
    ],
    out: OptionalOut = None,
    model: ModelOption = None,
    masks: Annotated[
        list[Path] | None,
        build_option("Use this mask, not a prediction. Once per study.", "--mask", metavar="FILE"),
    ] = None,
    mask_labels: Annotated[
        list[int] | None,
        build_option("A mask value that is lesion. Repeatable.", "--mask-label", metavar="N"),
    ] = None,
    mask_type: Annotated[
        Literal["core", "whole"] | None, build_option("What the masks outline.")
    ] = None,
    ignore_masks: Annotated[
        bool, build_option("Predict even where a study has a mask.", "--ignore-masks")
    ] = False,
    compartment: Annotated[
        Literal["core", "whole"] | None, build_option("What to follow. Default: the core.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Follow a patient's lesions over several dates."""
    from tumorscope.reporting.follow_up_text import describe_follow_up

    content = tumorscope.track(
        studies,
        out=out,
        model=model,
        masks=masks or (),
        mask_labels=mask_labels or (),
        mask_type=mask_type,
        ignore_masks=ignore_masks,
        compartment=compartment,
    )
    if as_json:
        print(json.dumps(content))
    elif content["patients"]:
        for patient in content["patients"]:
            print_lines(*describe_follow_up(patient))
        print_lines(f"These are sizes, not a response category. {content['notice']}")
        if out is not None:
            print_lines(f"Report: {out / 'report.html'}")
    for path in content["skipped"]:
        log.warning(f"{path} is left out, since it is not one of a patient's several volumes.")
    for error in content["errors"]:
        log.error(f"error: patient {error['patient']}: {error['message']}")
    raise typer.Exit(int(bool(content["errors"])))
