"""The result of one cell of a paper's table, and whether its network learned."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean

from tumorscope.recipes.experiments import Experiment
from tumorscope.runs.directory import Run

# As fractions of the way from the majority class's share to an accuracy of 1. A network has
# learned if its training or validation accuracy reaches the first, and the latter the second.
_MIN_FIT_PROGRESS = 0.5
_MIN_VALIDATION_PROGRESS = 0.2


class Status(StrEnum):
    MEASURED = "measured"
    NOT_LEARNED = "not_learned"
    """The paper's own settings ran at full size and did not learn. The score stands."""
    BUDGET_TOO_SMALL = "budget_too_small"
    """A reduced run did not learn. That says nothing about the paper, so there is no score."""
    DIVERGED = "diverged"
    FAILED = "failed"


@dataclass(frozen=True)
class CellResult:
    """Scores and accuracies are in percent, and are means over the finished folds."""

    status: Status
    score: float | None = None
    budget: str = ""
    """How the run differs from the paper's settings. Empty at full size."""
    data_note: str = ""
    """How the data differs from the paper's. Empty for the release itself."""
    training_accuracy: float | None = None
    validation_accuracy: float | None = None
    problem: str | None = None
    """The error that stopped the run."""

    def format_text(self, figure_on: str = "test") -> str:
        """Return the score or the reason for its absence, with every qualification.

        Args:
            figure_on: The data that the paper measured on. For "training" or "validation", the
                accuracy on that data follows the test score.
        """
        text = "not run" if self.score is None else f"{self.score:.1f}"
        notes = [self.budget, self.data_note]
        accuracies = {"training": self.training_accuracy, "validation": self.validation_accuracy}
        if self.score is not None and (accuracy := accuracies.get(figure_on)) is not None:
            notes.insert(0, f"{accuracy:.1f} on {figure_on} data")
        match self.status:
            case Status.FAILED:
                notes = []
            case Status.DIVERGED:
                text = "diverged"
            case Status.BUDGET_TOO_SMALL:
                notes.insert(0, "budget too small to learn")
            case Status.NOT_LEARNED:
                notes.insert(0, "did not learn with the paper's settings")
        note = "; ".join(filter(None, notes))
        return f"{text} ({note})" if note else text


@dataclass(frozen=True)
class DataSummary:
    """What a result needs to know about the data that it was measured on."""

    note: str
    is_subset: bool
    majority_share: float


def has_learned(training: float, validation: float, majority_share: float) -> bool:
    """Return whether accuracies are clearly above always answering the largest class.

    Args:
        training: The accuracy on training data, from 0 to 1.
        validation: The accuracy on validation data, from 0 to 1.
        majority_share: The largest class's share of the files.
    """
    headroom = 1 - majority_share
    return (
        max(training, validation) >= majority_share + _MIN_FIT_PROGRESS * headroom
        and validation >= majority_share + _MIN_VALIDATION_PROGRESS * headroom
    )


def summarize_runs(experiment: Experiment, runs: Sequence[Run], data: DataSummary) -> CellResult:
    """Return the cell's result. Its status depends on training and validation figures only.

    Args:
        experiment: What was run.
        runs: One finished run per fold, at least one.
        data: The data that they were trained on.
    """
    keep_best = experiment.recipe.training.keep == "best"
    accuracies = [pair for run in runs if (pair := _read_accuracies(run, keep_best))]
    status = Status.MEASURED
    if not all(has_learned(*pair, data.majority_share) for pair in accuracies):
        is_reduced = bool(experiment.departures) or data.is_subset
        status = Status.BUDGET_TOO_SMALL if is_reduced else Status.NOT_LEARNED
    scores = [_read_score(run, experiment.row.metric) for run in runs]
    return CellResult(
        status,
        score=None if status is Status.BUDGET_TOO_SMALL else _compute_percent(scores),
        budget=experiment.describe_budget(len(runs)),
        data_note=data.note,
        training_accuracy=_compute_percent([training for training, _ in accuracies]),
        validation_accuracy=_compute_percent([validation for _, validation in accuracies]),
    )


def _read_accuracies(run: Run, keep_best: bool) -> tuple[float, float] | None:
    """Return the kept epoch's two accuracies, or `None` for a vote or a shallow head."""
    with (run.folder / "history.csv").open(encoding="utf-8-sig", newline="") as stream:
        epochs = [
            (float(row["train_accuracy"]), float(row["validation_accuracy"]))
            for row in csv.DictReader(stream)
            if row.get("train_accuracy")
        ]
    if not epochs:
        return None
    return max(epochs, key=lambda pair: pair[1]) if keep_best else epochs[-1]


def _read_score(run: Run, metric: str) -> float:
    per_file = run.metrics["per_file"]
    return (per_file["macro"]["f1"] if metric == "f1" else per_file["accuracy"])["value"]


def _compute_percent(fractions: Sequence[float]) -> float | None:
    return round(100 * fmean(fractions), 2) if fractions else None
