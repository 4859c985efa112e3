"""The `train` command."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

import tumorscope
from tumorscope.cli import printing
from tumorscope.cli.options import (
    Fold,
    FoldsFrom,
    Mappings,
    RecipeOption,
    Resume,
    Settings,
    SplitOption,
    build_option,
    parse_class_map,
)


def train(
    data: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATA...",
            help="One or several sources: class directories, a zip, or a CSV or Excel manifest.",
        ),
    ],
    out: Annotated[Path, build_option("A new directory for the run.", metavar="RUN")],
    recipe: RecipeOption = None,
    settings: Settings = None,
    seed: Annotated[
        int | None, build_option("Seeds training; the split stays the same.", metavar="N")
    ] = None,
    split: SplitOption = None,
    cv: Annotated[
        int | None, build_option("Test on each of K folds, then train on all.", metavar="K", min=2)
    ] = None,
    fold: Fold = None,
    folds_from: FoldsFrom = None,
    init: Annotated[
        str | None, build_option("Fine-tune a run or the shipped model.", metavar="RUN|shipped")
    ] = None,
    time_limit: Annotated[
        str | None, build_option("Fit the whole command into a time, such as 10m.", metavar="TIME")
    ] = None,
    mappings: Mappings = None,
    resume: Resume = False,
) -> None:
    """Train a model and score it on unseen patients."""
    renamed = [
        f"data.class_map.{old}={json.dumps(new)}" for old, new in parse_class_map(mappings).items()
    ]
    run = tumorscope.train(
        data,
        out=out,
        recipe=recipe,
        settings=[*(settings or ()), *renamed],
        seed=seed,
        split=split,
        cv=cv,
        fold=fold,
        folds_from=folds_from,
        init=init,
        time_limit=time_limit,
        resume=resume,
    )
    if os.environ.get("RANK", "0") == "0":
        printing.print_run_summary(run)
        raise typer.Exit(int(bool(run.metrics["unreadable"])))
