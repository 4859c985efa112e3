"""ROC and calibration curves, over the rows that got an answer."""

from dataclasses import dataclass

import numpy as np

from tumorscope.metrics.classification import split_confidence_bins
from tumorscope.metrics.intervals import Estimate, estimate_mean
from tumorscope.metrics.outcomes import Outcomes

TUMOR_CURVE_NAME = "tumor or not"
_MAX_BIN_COUNT = 10
_MIN_BIN_SIZE = 10


@dataclass(frozen=True)
class RocCurve:
    """The rates when a probability of at least each of `thresholds` is called positive."""

    name: str
    thresholds: np.ndarray
    sensitivities: np.ndarray
    specificities: np.ndarray


@dataclass(frozen=True)
class CalibrationBin:
    row_count: int
    confidence: float
    accuracy: Estimate


def compute_roc_curves(outcomes: Outcomes) -> list[RocCurve]:
    """Return the curve for tumor or not, then one per tumor type, where both sides occur."""
    from sklearn.metrics import roc_curve

    answered = outcomes[outcomes.is_answered]
    negative_class_index = answered.negative_class_index
    tasks = []
    if negative_class_index is not None:
        tumors = answered.has_tumor
        tasks.append((TUMOR_CURVE_NAME, answered.tumor_probability, tumors, ~tumors))
    if negative_class_index is None or len(answered.classes) > 2:
        tasks += [
            (name, answered.probabilities[:, index], *answered.select_class_rows(index))
            for index, name in enumerate(answered.classes)
            if index != negative_class_index
        ]
    curves = []
    for name, scores, positives, negatives in tasks:
        if positives.any() and negatives.any():
            rows = positives | negatives
            false_rates, true_rates, thresholds = roc_curve(
                positives[rows], scores[rows].round(6), drop_intermediate=False
            )
            curves.append(RocCurve(name, thresholds, true_rates, 1 - false_rates))
    return curves


def compute_calibration_curve(outcomes: Outcomes) -> list[CalibrationBin]:
    """Return the mean confidence and the accuracy in bins of equal size."""
    bin_count = int(np.clip(outcomes.is_answered.sum() // _MIN_BIN_SIZE, 1, _MAX_BIN_COUNT))
    confidence, is_correct = outcomes.confidence, outcomes.is_correct.astype(float)
    return [
        CalibrationBin(len(rows), float(confidence[rows].mean()), accuracy)
        for rows in split_confidence_bins(outcomes, bin_count)
        if (accuracy := estimate_mean(is_correct[rows], outcomes.groups[rows]))
    ]
