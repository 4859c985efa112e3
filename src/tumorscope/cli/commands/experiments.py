"""The `tune`, `vote`, `reproduce` and `recipes` commands."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import tumorscope
from tumorscope.cli import printing
from tumorscope.cli.options import (
    Data,
    Fold,
    FoldsFrom,
    Out,
    RecipeOption,
    Resume,
    Runs,
    Settings,
    SplitOption,
    build_option,
)


def tune(
    data: Annotated[
        list[Path], typer.Argument(metavar="DATA...", help="One or several sources, as for train.")
    ],
    out: Out,
    recipe: RecipeOption = None,
    settings: Settings = None,
    method: Annotated[
        Literal["tpe", "grid"], build_option("TPE with pruning (default), or the whole grid.")
    ] = "tpe",
    trials: Annotated[
        int | None,
        build_option("Trials for TPE. Default: half the grid, at most 30.", metavar="N", min=1),
    ] = None,
    split: SplitOption = None,
    fold: Fold = None,
    folds_from: FoldsFrom = None,
    resume: Resume = False,
) -> None:
    """Search recipe keys on validation data, then train and test the best once."""
    run = tumorscope.tune(
        data,
        out=out,
        recipe=recipe,
        settings=settings or (),
        method=method,
        trials=trials,
        split=split,
        fold=fold,
        folds_from=folds_from,
        resume=resume,
    )
    printing.print_run_summary(run)


def vote(
    data: Data,
    runs: Runs,
    out: Annotated[Path, build_option("A new directory for the ensemble's run.", metavar="RUN")],
    method: Annotated[
        Literal["soft", "hard"], build_option("Average probabilities (default), or count labels.")
    ] = "soft",
) -> None:
    """Join runs that share a split into one voting model."""
    printing.print_run_summary(tumorscope.vote(data, runs, out=out, method=method))


def reproduce(
    paper: Annotated[
        str, typer.Argument(help="One of the papers that `tumorscope recipes` lists.")
    ],
    data: Data,
    out: Out,
    rows: Annotated[
        list[str] | None,
        build_option("Run only this row; * matches anything. Repeatable.", "--row", metavar="NAME"),
    ] = None,
    column: Annotated[
        Literal["protocol", "grouped"] | None,
        build_option("Run only the paper's split, or only the grouped one."),
    ] = None,
    epochs: Annotated[
        int | None, build_option("At most this many epochs.", metavar="N", min=1)
    ] = None,
    folds: Annotated[
        int | None, build_option("At most this many folds.", metavar="N", min=1)
    ] = None,
    size: Annotated[
        int | None, build_option("At most this resolution.", metavar="PIXELS", min=32)
    ] = None,
    settings: Settings = None,
    estimate: Annotated[bool, build_option("Only estimate the time.", "--estimate")] = False,
    resume: Resume = False,
) -> None:
    """Run a paper's experiments under its own protocol and on grouped data."""
    table = tumorscope.reproduce(
        paper,
        data,
        out=out,
        rows=rows or (),
        column=column,
        epochs=epochs,
        folds=folds,
        size=size,
        settings=settings or (),
        estimate=estimate,
        resume=resume,
    )
    if not estimate:
        printing.print_lines(*(out / "table.md").read_text(encoding="utf-8").splitlines())
    raise typer.Exit(int(any(row["problem"] for row in table)))


def recipes(
    name: Annotated[str | None, typer.Argument(help="Print this recipe in full.")] = None,
) -> None:
    """List the built-in recipes and papers."""
    printing.print_recipes(name)
