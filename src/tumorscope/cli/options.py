"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tumorscope.utils.errors import UsageError


def build_option(text: str, *names: str, metavar: str | None = None, **limits: Any) -> Any:
    """Return a Typer option with the help `text`, and `limits` such as `min=1`."""
    return typer.Option(*names, help=text, metavar=metavar, show_default=False, **limits)


Data = Annotated[
    Path,
    typer.Argument(
        help="Class directories, a zip, a figshare directory, or a CSV or Excel manifest."
    ),
]
Out = Annotated[Path, build_option("A new directory for the results.", metavar="DIR")]
OptionalOut = Annotated[
    Path | None, build_option("Also write results to this new directory.", metavar="DIR")
]
ModelOption = Annotated[
    str | None,
    build_option("A model file or a run. Default: the shipped model.", metavar="FILE|RUN"),
]
Json = Annotated[bool, build_option("Print JSON, and nothing else, on stdout.", "--json")]
RecipeOption = Annotated[
    str | None, build_option("A built-in recipe or a TOML file.", metavar="NAME|FILE")
]
Settings = Annotated[
    list[str] | None, build_option("Change a recipe key. Repeatable.", "--set", metavar="KEY=VALUE")
]
Mappings = Annotated[
    list[str] | None,
    build_option("Rename a class, as in GBM=glioma. Repeatable.", "--map", metavar="OLD=NEW"),
]
SplitOption = Annotated[
    Literal["grouped", "released", "random"] | None,
    build_option("Default: grouped by patient and duplicate image."),
]
Fold = Annotated[int | None, build_option("The test fold. Default: 0.", metavar="N", min=0)]
FoldsFrom = Annotated[
    Path | None, build_option("Take folds from a table with path,fold.", metavar="CSV")
]
Resume = Annotated[
    bool, build_option("Continue from where an interrupted command stopped.", "--resume")
]
Runs = Annotated[list[Path], typer.Argument(metavar="RUN...")]


def parse_class_map(mappings: list[str] | None) -> dict[str, str]:
    """Return new class names by old ones, from `mappings` of the form OLD=NEW."""
    pairs = [[side.strip() for side in mapping.split("=")] for mapping in mappings or ()]
    if not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise UsageError("--map takes OLD=NEW, such as GBM=glioma.")
    return dict(pairs)
