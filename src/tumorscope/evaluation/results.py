"""The result of `evaluate`, and its metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from tumorscope.evaluation.classes import ClassMapping
from tumorscope.evaluation.cohort import CohortStudy, summarize_cohort
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.metrics.outcomes import Outcomes
from tumorscope.metrics.subgroups import summarize_subgroups
from tumorscope.metrics.summary import WEIGHTINGS, summarize_outcomes
from tumorscope.runs.predictions import Prediction, build_outcomes

_OVERALL_SCORES = ("accuracy", "accuracy_per_picture", "accuracy_per_group", "balanced_accuracy")


class Overlap(StrEnum):
    """What a model has learned from, as `left_out.csv` gives it."""

    IMAGE = "picture"
    PATIENT = "patient"


@dataclass(frozen=True)
class LeftOutRow:
    """A slice or study that is not scored, because the model is not new to it."""

    path: str
    label: str
    model_learned_from: Overlap


@dataclass(frozen=True)
class Evaluation:
    """A model's answers on labeled data.

    Attributes:
        classes: The classes that are scored.
        predictions: One row per scored slice or study, in those classes.
        extra_columns: The manifest's further cells for each prediction.
        left_out: What the model had learned from.
        unreadable: A message for each input that could not be read.
        notes: Remarks on the data.
        mask_labels: The mask values that counted as lesion. If empty, all non-zero values did.
        credits: The credits of the public data sets that were recognized.
        studies: The study behind each prediction, or `None` if they are of slices.
    """

    classes: ClassMapping
    predictions: list[Prediction]
    extra_columns: list[Mapping[str, str]] = field(repr=False)
    left_out: list[LeftOutRow]
    unreadable: list[str]
    notes: list[str]
    mask_labels: Sequence[int]
    credits: list[str] = field(default_factory=list)
    studies: list[CohortStudy] | None = None

    @cached_property
    def outcomes(self) -> Outcomes:
        classes = self.classes
        return build_outcomes(self.predictions, classes.names, classes.negative_class_index)


def get_operating_points(metadata: ModelMetadata) -> dict[str, float | None]:
    """Return the least tumor probability for a tumor label, or `None` where the argmax decides."""
    calibration = metadata.calibration
    return {
        "slices": calibration.slices.operating_point,
        "studies": calibration.volumes.operating_point,
    }


def summarize_evaluation(evaluation: Evaluation, metadata: ModelMetadata) -> dict[str, Any]:
    """Return the metrics of the model with `metadata`, in the form of `metrics.json`."""
    outcomes, left_out = evaluation.outcomes, evaluation.left_out
    emptied_classes = {evaluation.classes.from_data[row.label] for row in left_out}
    emptied_classes &= set(evaluation.classes.names)
    emptied_classes -= {row.label for row in evaluation.predictions}
    image_count = sum(row.model_learned_from is Overlap.IMAGE for row in left_out)
    metrics: dict[str, Any] = summarize_outcomes(outcomes) | {
        "unit": "slices" if evaluation.studies is None else "studies",
        **summarize_cohort(evaluation.studies, outcomes),
        "subgroups": summarize_subgroups(outcomes, evaluation.extra_columns),
        "left_out": {
            "files": len(left_out),
            "same_picture": image_count,
            "emptied_classes": sorted(emptied_classes),
        },
        "exclusions": {
            "unreadable": len(evaluation.unreadable),
            "training_image": image_count,
            "training_patient": len(left_out) - image_count,
        },
        "operating_point": get_operating_points(metadata),
        "mask_labels": list(evaluation.mask_labels),
        "unreadable": evaluation.unreadable,
        "notes": evaluation.notes,
        "credits": evaluation.credits,
    }
    if emptied_classes:
        # A score over the remaining classes would pass for a score over all of them.
        metrics |= dict.fromkeys(_OVERALL_SCORES)
        for estimates in filter(None, map(metrics.get, WEIGHTINGS)):
            estimates |= dict.fromkeys(("accuracy", "balanced_accuracy"))
        if metrics["cohort"]:
            metrics["cohort"]["accuracy_per_patient"] = None
    return metrics
