"""The command-line application and its exit statuses."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

import tumorscope
from tumorscope.cli.commands import data, evaluate, experiments, predict, serve, track, train
from tumorscope.cli.help import PlainHelpCommand
from tumorscope.cli.options import build_option
from tumorscope.utils.errors import TumorscopeError, UsageError
from tumorscope.utils.progress import escape_control_characters
from tumorscope.utils.temporary import remove_stale_directories

app = typer.Typer(
    help="Train, judge and run brain-tumor classifiers on MRI. For research; not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"tumorscope {tumorscope.__version__}")
        raise typer.Exit


@app.callback()
def _declare_options(
    version: Annotated[
        bool,
        build_option("Print the version.", "--version", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    pass


for command in (
    predict.predict,
    track.track,
    train.train,
    evaluate.evaluate,
    evaluate.audit,
    experiments.tune,
    experiments.vote,
    evaluate.compare,
    experiments.reproduce,
    experiments.recipes,
    serve.serve,
    data.fetch,
    data.cache,
):
    # Without `short_help`, the list of commands truncates each description to one line.
    summary = (inspect.getdoc(command) or "").partition("\n\n")[0]
    app.command(cls=PlainHelpCommand, short_help=summary)(command)


@contextmanager
def report_errors() -> Iterator[None]:
    """Turn an expected error in the block into a message and an exit status."""
    try:
        yield
    except (TumorscopeError, OSError, MemoryError) as error:
        text = str(error) or "there is not enough memory"
        if isinstance(error, OSError) and error.filename:
            text = f"{error.filename}: {error.strerror}"
        print(f"error: {escape_control_characters(text)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def main() -> None:
    """Run the command line with `sys.argv`."""
    remove_stale_directories()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with report_errors():
        app(prog_name="tumorscope")
