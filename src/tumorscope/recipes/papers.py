"""The five papers: each one's protocol, and the rows of its tables."""

from collections.abc import Sequence
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Any, Literal

from pydantic import Field

from tumorscope.recipes.loading import BUILTIN, read_toml
from tumorscope.recipes.schema import Section
from tumorscope.utils.errors import UsageError, format_suggestion

_PAPERS_DIRECTORY = BUILTIN.with_name("papers")


class Column(StrEnum):
    """The two splits under which each row runs."""

    PROTOCOL = "protocol"
    GROUPED = "grouped"


class PaperRow(Section):
    name: str
    aliases: tuple[str, ...] = ()
    """Other names that `--row` accepts."""
    recipe: str = "plain"
    settings: dict[str, Any] = Field(default_factory=dict)
    data: str = "nickparvar"
    figure: float | None = None
    """As published, in percent. `None` where the paper describes the method but gives no figure."""
    figure_on: Literal["test", "validation", "training"] = "test"
    """The data that the published figure was measured on."""
    metric: Literal["accuracy", "f1"] = "accuracy"
    folds: int = 1
    vote: tuple[str, ...] = ()
    """For an ensemble, the names of its member rows."""
    optional: bool = False
    """A second reading of the paper. A pattern selects it only if it matches no other kind."""


class Paper(Section):
    title: str
    remarks: str
    protocol: dict[str, Any]
    """The recipe keys that give the paper's own split."""
    rows: list[PaperRow]

    def get_row(self, name: str) -> PaperRow:
        """Return the row called `name`, which must exist."""
        return next(row for row in self.rows if row.name == name)

    def select_rows(self, patterns: Sequence[str], dataset_name: str) -> list[PaperRow]:
        """Return the matching rows and the members of their votes, in the paper's order.

        Args:
            patterns: Row names or aliases, where `*` matches anything. With none, every row on
                `dataset_name` that is not optional.
            dataset_name: The catalog name of the data. A pattern that matches rows on several
                data sets selects those on this one.
        """
        selected = [row for pattern in patterns for row in self._match_rows(pattern, dataset_name)]
        if not patterns:
            selected = [row for row in self.rows if row.data == dataset_name and not row.optional]
        names = {name for row in selected for name in (row.name, *row.vote)}
        return [row for row in self.rows if row.name in names]

    def _match_rows(self, pattern: str, dataset_name: str) -> list[PaperRow]:
        matches = [
            row
            for row in self.rows
            if any(fnmatchcase(name, pattern.lower()) for name in (row.name, *row.aliases))
        ]
        if not matches:
            names = ", ".join(row.name for row in self.rows)
            raise UsageError(f"No row is called '{pattern}'. The rows are {names}.")
        matches = [row for row in matches if not row.optional] or matches
        return [row for row in matches if row.data == dataset_name] or matches


def list_papers() -> list[str]:
    """Return the names that `load_paper` accepts."""
    return sorted(file.stem for file in _PAPERS_DIRECTORY.glob("*.toml"))


def load_paper(name: str) -> Paper:
    """Return the built-in paper called `name`, or raise `UsageError` with the valid names."""
    if name not in (names := list_papers()):
        raise UsageError(
            f"The papers are {', '.join(names)}, not '{name}'.{format_suggestion(name, names)}"
        )
    return Paper.model_validate(read_toml(_PAPERS_DIRECTORY / f"{name}.toml"))
