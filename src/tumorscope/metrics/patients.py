"""Tumor or not for each patient, from the findings of their studies."""

from typing import Any

import numpy as np

from tumorscope.metrics.intervals import estimate_proportion
from tumorscope.metrics.outcomes import Outcomes

RULE = (
    "A patient is called positive if any of their studies is. An uncertain study counts by its "
    "label, and a patient whose studies were all rejected counts as wrong."
)


def score_patients(outcomes: Outcomes) -> dict[str, Any] | None:
    """Return sensitivity and specificity per patient, or `None` without a tumor-free class.

    Args:
        outcomes: One row per study, grouped by patient.
    """
    if outcomes.negative_class_index is None:
        return None
    patient_indices = np.unique(outcomes.groups, return_inverse=True)[1]

    def reduce_by_patient(rows: np.ndarray) -> np.ndarray:
        return np.bincount(patient_indices, rows) > 0

    has_tumor = reduce_by_patient(outcomes.has_tumor)
    is_flagged = reduce_by_patient(outcomes.is_flagged)
    is_cleared = reduce_by_patient(outcomes.is_answered) & ~is_flagged
    return {
        "count": len(has_tumor),
        "with_tumor": int(has_tumor.sum()),
        "sensitivity": estimate_proportion(is_flagged[has_tumor]),
        "specificity": estimate_proportion(is_cleared[~has_tumor]),
        "uncertain_studies": int((outcomes.is_answered & ~outcomes.confident).sum()),
        "rejected_studies": int((~outcomes.is_answered).sum()),
        "rule": RULE,
    }
