"""Reading a run's `splits.csv`."""

from dataclasses import dataclass
from pathlib import Path

from tumorscope.datasets.manifest import normalize_path_key
from tumorscope.io.tables import read_sheet
from tumorscope.runs.directory import Run

SliceKey = tuple[str, int | None]
_COLUMNS = ("path", "slice", "group", "fold", "picture", "validates")


@dataclass(frozen=True)
class SplitAssignment:
    duplicate_id: int
    group: int
    fold: int
    validates: list[str]
    """The folds for which the slice is validation data."""


def build_slice_key(path: str, index: str | int | None) -> SliceKey:
    """Return the key of slice `index` of `path`, however a table spells the two."""
    return normalize_path_key(path), None if index in ("", None) else int(float(str(index)))


def read_splits(directory: Path) -> dict[SliceKey, SplitAssignment]:
    """Read `splits.csv` in the run `directory`."""
    return {
        build_slice_key(cells["path"], cells["slice"]): SplitAssignment(
            int(cells["picture"]),
            int(cells["group"]),
            int(cells["fold"]),
            cells["validates"].split(),
        )
        for _, cells in read_sheet(directory / "splits.csv", _COLUMNS)
    }


def read_learned_paths(directory: Path) -> set[str]:
    """Return the paths that the model in `directory` learned from, if that is a finished run."""
    run = Run(directory)
    if not run.finished or not (directory / "splits.csv").exists():
        return set()
    metrics = run.metrics
    held_out = [] if metrics["model"]["trained_on_all_folds"] else metrics["split"]["tested_folds"]
    return {
        path
        for (path, _), assignment in read_splits(directory).items()
        if assignment.fold not in held_out or assignment.validates
    }
