"""Scored rows, and `predictions.csv`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tumorscope.core.class_labels import ANY_TUMOR
from tumorscope.metrics.outcomes import REJECTED, Outcomes
from tumorscope.utils.files import write_csv


@dataclass(frozen=True)
class Prediction:
    """The model's answer for one labeled slice or study."""

    path: str
    slice: int | None
    label: str
    """A class name. Any other name stands for a tumor of unknown type."""
    predicted: str | None
    """`None` for a rejected input. Its probabilities are placeholders that no metric uses."""
    status: str
    fold: int | None
    probabilities: list[float]
    duplicate_id: int
    group: int
    dice: float | None = None


def build_outcomes(
    predictions: Sequence[Prediction], classes: list[str], negative_class_index: int | None
) -> Outcomes:
    """Convert `predictions`, whose probabilities are in the order of `classes`, to arrays."""
    indices: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
    probabilities = np.array([row.probabilities for row in predictions], float)
    return Outcomes(
        truth=np.array([indices.get(row.label, ANY_TUMOR) for row in predictions], int),
        predicted=np.array([indices.get(row.predicted, REJECTED) for row in predictions], int),
        probabilities=probabilities.reshape(-1, len(classes)),
        confident=np.array([row.status == "ok" for row in predictions], bool),
        dice=np.array([row.dice for row in predictions], float),
        duplicate_ids=np.array([row.duplicate_id for row in predictions], int),
        groups=np.array([row.group for row in predictions], int),
        classes=classes,
        negative_class_index=negative_class_index,
    )


def write_predictions(path: Path, predictions: Sequence[Prediction], classes: list[str]) -> None:
    """Write `predictions` to the CSV file `path`, with a probability column per class."""
    probability_columns = [f"p_{name}" for name in classes]
    columns = ["path", "slice", "label", "predicted", "status", "fold"]
    rows = (
        vars(row) | dict(zip(probability_columns, row.probabilities, strict=True))
        for row in predictions
    )
    write_csv(path, rows, [*columns, *probability_columns, "dice"])
