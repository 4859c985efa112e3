"""Classification metrics, for many weightings of the rows at once.

Counting per image, counting per group and resampling groups are all row weights.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tumorscope.metrics.intervals import UNIT_BOUNDS, build_estimate, draw_group_weights
from tumorscope.metrics.outcomes import Outcomes

_ECE_BIN_COUNT = 15
_CLASS_METRICS = ("precision", "recall", "specificity", "f1", "auc")


@dataclass(frozen=True)
class WeightedMetric:
    """One metric under each row of a weight matrix.

    Attributes:
        values: One value per row of weights. NaN means undefined.
        group_count: How many groups it depends on, which limits how narrow its interval can be.
        bounds: Its range, or `None` where its interval must come from resampling alone.
    """

    values: np.ndarray
    group_count: int
    bounds: tuple[float, float] | None = UNIT_BOUNDS


MetricTable = dict[tuple[str, ...], WeightedMetric]
"""Metrics by their path in the JSON."""


def compute_equal_weights(units: np.ndarray) -> np.ndarray:
    """Return row weights under which each distinct value of `units` counts once."""
    _, inverse, counts = np.unique(units, return_inverse=True, return_counts=True)
    return 1 / counts[inverse]


def compute_weighted_metrics(outcomes: Outcomes, weights: np.ndarray) -> MetricTable:
    """Return every metric of `outcomes` for each row of `weights`.

    A rejected row is wrong in every metric of labels. It has no probabilities, so it is not part
    of AUC, log loss or ECE.
    """
    is_answered, is_correct = outcomes.is_answered, outcomes.is_correct
    every_row = np.ones(len(outcomes), bool)

    def compute_mean(values: np.ndarray, rows: np.ndarray = every_row) -> WeightedMetric:
        means = _divide(weights @ np.where(rows, values, 0.0), weights @ rows.astype(float))
        return WeightedMetric(means, outcomes.count_groups(rows))

    log_loss = compute_mean(-np.log(np.clip(outcomes.likelihood, 1e-15, 1)), is_answered)
    table: MetricTable = {
        ("accuracy",): compute_mean(is_correct),
        ("log_loss",): WeightedMetric(log_loss.values, log_loss.group_count, bounds=None),
        ("dice",): compute_mean(outcomes.dice, ~np.isnan(outcomes.dice)),
        ("ok_share",): compute_mean(outcomes.confident),
        ("ok_accuracy",): compute_mean(is_correct, outcomes.confident),
        ("rejected_share",): compute_mean(~is_answered),
    }
    present_classes = []
    for index, name in enumerate(outcomes.classes):
        members, others = outcomes.select_class_rows(index)
        called = (outcomes.predicted == index) & (members | others)
        recall, precision = compute_mean(called, members), compute_mean(members, called)
        # A class that occurs and is never called has precision 0, as in scikit-learn.
        precisions = np.where(members.any(), np.nan_to_num(precision.values), np.nan)
        f1 = 2 * precisions * recall.values / np.maximum(precisions + recall.values, 1e-12)
        positives, negatives = members & is_answered, others & is_answered
        class_metrics = (
            WeightedMetric(precisions, precision.group_count),
            recall,
            compute_mean(~called, others),
            WeightedMetric(f1, outcomes.count_groups(members | called)),
            WeightedMetric(
                compute_weighted_auc(
                    outcomes.probabilities[:, index], positives, negatives, weights
                ),
                min(outcomes.count_groups(positives), outcomes.count_groups(negatives)),
            ),
        )
        for metric_name, metric in zip(_CLASS_METRICS, class_metrics, strict=True):
            table["classes", name, metric_name] = metric
        if members.any():
            present_classes.append(name)
    for metric_name in _CLASS_METRICS:
        metrics = [table["classes", name, metric_name] for name in present_classes]
        # The AUCs of the classes share their rows, so their mean is no surer than one of them.
        class_count = 1 if metric_name == "auc" else len(metrics)
        group_count = class_count * max(1, min((m.group_count for m in metrics), default=1))
        values = np.mean([m.values for m in metrics] or [np.full(len(weights), np.nan)], 0)
        table["macro", metric_name] = WeightedMetric(
            values, min(group_count, table["accuracy",].group_count)
        )
    table["balanced_accuracy",] = table["macro", "recall"]
    if outcomes.negative_class_index is not None:
        tumors, cleared, flagged = outcomes.has_tumor, outcomes.is_cleared, outcomes.is_flagged
        negative_class = outcomes.classes[outcomes.negative_class_index]
        table |= {
            ("tumor", "auc"): table["classes", negative_class, "auc"],
            ("tumor", "accuracy"): compute_mean(np.where(tumors, flagged, cleared)),
            ("tumor", "sensitivity"): compute_mean(flagged, tumors),
            ("tumor", "specificity"): compute_mean(cleared, ~tumors),
            ("tumor", "false_alarms"): compute_mean(flagged, ~tumors),
            ("tumor", "missed"): compute_mean(cleared, tumors),
            ("tumor", "missed_with_ok"): compute_mean(cleared & outcomes.confident, tumors),
        }
    table["ece",] = WeightedMetric(
        _compute_calibration_error(outcomes, weights), log_loss.group_count, bounds=None
    )
    return table


def compute_weighted_auc(
    scores: np.ndarray, positives: np.ndarray, negatives: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the probability that a positive outscores a negative, with ties as half.

    Args:
        scores: One score per row.
        positives: The boolean selection of positive rows.
        negatives: The boolean selection of negative rows.
        weights: A matrix of row weights. The result has one value for each of its rows.
    """
    order = np.flatnonzero(negatives)
    order = order[np.argsort(scores[order])]
    weight_below = np.zeros((len(weights), len(order) + 1))
    np.cumsum(weights.take(order, 1), 1, out=weight_below[:, 1:])
    first = np.searchsorted(scores[order], scores[positives], "left")
    last = np.searchsorted(scores[order], scores[positives], "right")
    positive_weights = weights.compress(positives, 1)
    outscored = weight_below.take(first, 1) + weight_below.take(last, 1)
    wins = np.einsum("ij,ij->i", positive_weights, outscored) / 2
    return _divide(wins, positive_weights.sum(1) * weight_below[:, -1])


def compute_confusion_matrix(outcomes: Outcomes) -> np.ndarray:
    """Count true classes (rows) by predicted ones (columns), with a last column for rejections.

    Tumors of unknown type have no row.
    """
    class_count = len(outcomes.classes)
    counts = np.zeros((class_count, class_count + 1), int)
    is_typed = outcomes.is_typed
    np.add.at(counts, (outcomes.truth[is_typed], outcomes.predicted[is_typed]), 1)
    return counts


def estimate_metrics(outcomes: Outcomes, weights: np.ndarray) -> dict[str, Any]:
    """Return every metric under the row `weights` as an `Estimate`, nested as in the JSON."""
    resampled = [
        compute_weighted_metrics(outcomes, weights * block)
        for block in draw_group_weights(outcomes.groups)
    ]
    nested: dict[str, Any] = {}
    for path, metric in compute_weighted_metrics(outcomes, weights[None]).items():
        branch = nested
        for key in path[:-1]:
            branch = branch.setdefault(key, {})
        draws = np.concatenate([table[path].values for table in resampled])
        branch[path[-1]] = build_estimate(
            metric.values[0], draws, metric.group_count, metric.bounds
        )
    return nested


def split_confidence_bins(outcomes: Outcomes, bin_count: int) -> list[np.ndarray]:
    """Split the indices of answered rows into `bin_count` equal bins of rising confidence."""
    rows = np.flatnonzero(outcomes.is_answered)
    return np.array_split(rows[np.argsort(outcomes.confidence[rows], kind="stable")], bin_count)


def _compute_calibration_error(outcomes: Outcomes, weights: np.ndarray) -> np.ndarray:
    errors = outcomes.confidence - outcomes.is_correct
    errors_by_bin = np.zeros((len(outcomes), _ECE_BIN_COUNT))
    for index, rows in enumerate(split_confidence_bins(outcomes, _ECE_BIN_COUNT)):
        errors_by_bin[rows, index] = errors[rows]
    total_weights = weights @ outcomes.is_answered.astype(float)
    return _divide(np.abs(weights @ errors_by_bin).sum(1), total_weights)


def _divide(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    undefined = np.full(len(numerators), np.nan)
    return np.divide(numerators, denominators, out=undefined, where=denominators > 0)
