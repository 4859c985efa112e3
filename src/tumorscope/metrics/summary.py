"""The form that `metrics.json` and `evaluate --json` share."""

from typing import Any

import numpy as np

from tumorscope.metrics.classification import (
    compute_confusion_matrix,
    compute_equal_weights,
    compute_weighted_auc,
    compute_weighted_metrics,
    estimate_metrics,
)
from tumorscope.metrics.intervals import estimate_mean
from tumorscope.metrics.outcomes import Outcomes

SCHEMA_VERSION = 1
NOTICE = "Research software, not a medical device. This is not a diagnosis."
WEIGHTINGS = ("per_picture", "per_file", "per_group")
_FOLD_METRICS = {
    "accuracy": ("accuracy",),
    "balanced_accuracy": ("balanced_accuracy",),
    **{name: ("macro", name) for name in ("precision", "recall", "specificity", "f1", "auc")},
    "log_loss": ("log_loss",),
    "dice": ("dice",),
}


def summarize_outcomes(outcomes: Outcomes) -> dict[str, Any]:
    """Return plain numbers at the top, and every metric with its interval under each weighting."""
    weightings = {
        "per_file": np.ones(len(outcomes)),
        "per_picture": compute_equal_weights(outcomes.duplicate_ids),
        "per_group": compute_equal_weights(outcomes.groups),
    }
    estimates = {
        name: estimate_metrics(outcomes, weights) if len(outcomes) else None
        for name, weights in weightings.items()
    }

    def get_value(weighting: str, *keys: str) -> float | None:
        branch: Any = estimates[weighting]
        for key in (*keys, "value"):
            branch = branch and branch.get(key)
        return branch

    negative_class = missed_count = None
    if outcomes.negative_class_index is not None:
        negative_class = outcomes.classes[outcomes.negative_class_index]
        missed_count = int((outcomes.has_tumor & outcomes.is_cleared).sum())
    return {
        "schema_version": SCHEMA_VERSION,
        "files": len(outcomes),
        "pictures": len(np.unique(outcomes.duplicate_ids)),
        "groups": len(np.unique(outcomes.groups)),
        "accuracy": get_value("per_file", "accuracy"),
        "accuracy_per_picture": get_value("per_picture", "accuracy"),
        "accuracy_per_group": get_value("per_group", "accuracy"),
        "balanced_accuracy": get_value("per_file", "balanced_accuracy"),
        "dice": get_value("per_file", "dice"),
        "ece": get_value("per_file", "ece"),
        "tumor_auc": get_value("per_file", "tumor", "auc"),
        "missed_tumors": missed_count,
        "rejected": int((~outcomes.is_answered).sum()),
        "untyped_tumors": int((~outcomes.is_typed).sum()),
        "classes": outcomes.classes,
        "negative_class": negative_class,
        "recall": {
            name: get_value("per_file", "classes", name, "recall") for name in outcomes.classes
        },
        "confusion": compute_confusion_matrix(outcomes).tolist(),
        **estimates,
        "notice": NOTICE,
    }


def summarize_subset(outcomes: Outcomes) -> dict[str, Any]:
    """Return the main metrics of a source or subgroup, in which each image counts once."""
    weights = compute_equal_weights(outcomes.duplicate_ids)
    values = {"accuracy": outcomes.is_correct.astype(float), "dice": outcomes.dice}
    auc = np.nan
    if outcomes.negative_class_index is not None:
        tumors, is_answered = outcomes.has_tumor, outcomes.is_answered
        values["sensitivity"] = np.where(tumors, outcomes.is_flagged, np.nan)
        values["specificity"] = np.where(tumors, np.nan, outcomes.is_cleared)
        (auc,) = compute_weighted_auc(
            outcomes.tumor_probability, tumors & is_answered, ~tumors & is_answered, weights[None]
        )
    return {
        "files": len(outcomes),
        "groups": len(np.unique(outcomes.groups)),
        **{
            name: estimate_mean(values[name], outcomes.groups, weights) if name in values else None
            for name in ("accuracy", "sensitivity", "specificity", "dice")
        },
        "tumor_auc": _replace_nan(auc),
    }


def summarize_folds(outcomes: Outcomes, folds: np.ndarray) -> dict[str, Any]:
    """Return per-file metrics for each value of `folds`, with their mean and sample deviation."""
    rows: list[dict[str, Any]] = []
    for fold in np.unique(folds).tolist():
        subset = outcomes[folds == fold]
        table = compute_weighted_metrics(subset, np.ones((1, len(subset))))
        rows.append(
            {
                "fold": fold,
                "files": len(subset),
                **{name: _replace_nan(table[key].values[0]) for name, key in _FOLD_METRICS.items()},
                "confusion": compute_confusion_matrix(subset).tolist(),
            }
        )
    means, deviations = {}, {}
    for name in _FOLD_METRICS:
        values = [row[name] for row in rows if row[name] is not None]
        means[name] = float(np.mean(values)) if values else None
        deviations[name] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {"each": rows, "mean": means, "deviation": deviations}


def _replace_nan(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
