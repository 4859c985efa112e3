"""The `fetch` and `cache` commands."""

from pathlib import Path
from typing import Annotated

import typer

import tumorscope
from tumorscope.cli import printing
from tumorscope.cli.options import (
    build_option,
)


def fetch(
    name: Annotated[
        str,
        typer.Argument(
            help="nickparvar, sartaj, br35h, navoneel, figshare, brisc, ixi or decathlon."
        ),
    ],
    out: Annotated[Path, build_option("Where to put it. Default: data.", metavar="DIR")] = Path(
        "data"
    ),
    version: Annotated[
        int | None, build_option("For nickparvar: 1 (default) or 2.", metavar="N")
    ] = None,
) -> None:
    """Download a public data set from its publisher, and print the path to train on."""
    printing.print_lines(str(tumorscope.fetch(name, out=out, version=version)))


def cache(clear: Annotated[bool, build_option("Empty it.", "--clear")] = False) -> None:
    """Show where decoded images are cached, and the size of the cache."""
    from tumorscope.datasets.cache import clear_cache, compute_cache_size
    from tumorscope.utils.files import get_cache_directory

    if clear:
        clear_cache()
    printing.print_lines(f"{get_cache_directory()} ({compute_cache_size() / 1e6:,.0f} MB)")
