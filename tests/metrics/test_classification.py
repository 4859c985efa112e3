import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scoring_helpers import create_outcomes, generate_outcomes
from sklearn import metrics as reference

from tumorscope.core.class_labels import ANY_TUMOR
from tumorscope.metrics.classification import (
    compute_confusion_matrix,
    compute_equal_weights,
    compute_weighted_metrics,
)
from tumorscope.metrics.curves import compute_calibration_curve, compute_roc_curves
from tumorscope.metrics.outcomes import REJECTED
from tumorscope.metrics.patients import score_patients
from tumorscope.metrics.summary import summarize_folds, summarize_outcomes, summarize_subset

SEEDS = st.integers(0, 10**6)


def compute_values(outcomes, weights=None):
    weights = np.ones(len(outcomes)) if weights is None else weights
    table = compute_weighted_metrics(outcomes, weights[None])
    return {path: metric.values[0] for path, metric in table.items()}


@pytest.mark.parametrize("seed", range(6))
def test_metrics_agree_with_scikit_learn(seed):
    outcomes = generate_outcomes(seed, class_count=2 + seed % 4)
    truth, predicted, probabilities = outcomes.truth, outcomes.predicted, outcomes.probabilities
    weights = compute_equal_weights(outcomes.duplicate_ids) if seed % 3 else np.ones(len(truth))
    weighted = {"sample_weight": weights}
    expected = {
        ("accuracy",): reference.accuracy_score(truth, predicted, **weighted),
        ("balanced_accuracy",): reference.balanced_accuracy_score(truth, predicted, **weighted),
        ("log_loss",): reference.log_loss(truth, probabilities, **weighted),
        ("tumor", "auc"): reference.roc_auc_score(truth != 0, -probabilities[:, 0], **weighted),
    }
    for index, name in enumerate(outcomes.classes):
        actual, called = truth == index, predicted == index
        for metric, value in {
            "precision": reference.precision_score(actual, called, **weighted),
            "recall": reference.recall_score(actual, called, **weighted),
            "specificity": reference.recall_score(~actual, ~called, **weighted),
            "f1": reference.f1_score(actual, called, **weighted),
            "auc": reference.roc_auc_score(actual, probabilities[:, index], **weighted),
        }.items():
            expected["classes", name, metric] = value
            share = value / len(outcomes.classes)
            expected["macro", metric] = expected.get(("macro", metric), 0) + share
    values = compute_values(outcomes, weights)
    assert {path: values[path] for path in expected} == pytest.approx(expected)
    confusion = compute_confusion_matrix(outcomes)[:, :-1]
    assert (confusion == reference.confusion_matrix(truth, predicted)).all()


@given(SEEDS)
def test_rejected_rows_are_wrong_and_outside_every_metric_of_probabilities(seed):
    outcomes = generate_outcomes(seed, count=80)
    is_rejected = np.random.default_rng(seed).random(80) < 0.3
    answered = outcomes[~is_rejected]
    outcomes.predicted[is_rejected], outcomes.probabilities[is_rejected] = REJECTED, 0.25
    values, expected = compute_values(outcomes), compute_values(answered)
    for path in (("tumor", "auc"), ("classes", "b", "auc"), ("log_loss",), ("ece",)):
        assert values[path] == pytest.approx(expected[path])
    assert values["accuracy",] == pytest.approx(answered.is_correct.sum() / 80)
    curve = compute_roc_curves(outcomes)[0]
    area = np.trapezoid(curve.sensitivities, 1 - curve.specificities)
    assert area == pytest.approx(expected["tumor", "auc"])
    assert sum(item.row_count for item in compute_calibration_curve(outcomes)) == len(answered)


def test_rejected_controls_give_no_auc():
    probabilities = [[0.5, 0.5]] * 6 + [[0.01, 0.99]] * 6
    outcomes = create_outcomes(
        [0] * 6 + [1] * 6, [REJECTED] * 6 + [1] * 6, probabilities=probabilities
    )
    metrics = summarize_outcomes(outcomes)
    assert (metrics["tumor_auc"], metrics["rejected"], metrics["accuracy"]) == (None, 6, 0.5)
    assert metrics["per_file"]["tumor"]["specificity"]["value"] == 0
    assert summarize_subset(outcomes)["tumor_auc"] is None
    assert compute_roc_curves(outcomes) == []


def test_only_rejections_leave_the_metrics_of_probabilities_undefined():
    outcomes = create_outcomes([0, 1], [REJECTED] * 2)
    metrics = summarize_outcomes(outcomes)
    assert (metrics["accuracy"], metrics["ece"], metrics["per_file"]["log_loss"]) == (0, None, None)
    assert compute_calibration_curve(outcomes) == []


def test_a_tumor_of_unknown_type_enters_only_the_metrics_that_need_no_type():
    typed = generate_outcomes(3, class_count=3, count=60)
    truth = [*typed.truth, *[ANY_TUMOR] * 4]
    predicted = [*typed.predicted, 1, 2, 0, REJECTED]
    extra = [[0.1, 0.6, 0.3], [0.2, 0.3, 0.5], [0.7, 0.2, 0.1], [1 / 3] * 3]
    outcomes = create_outcomes(truth, predicted, probabilities=[*typed.probabilities, *extra])
    assert outcomes.is_correct[-4:].tolist() == [True, True, False, False]
    assert outcomes.likelihood[-4:-1] == pytest.approx([0.9, 0.8, 0.3])
    assert outcomes.confidence[-4:-1] == pytest.approx([0.9, 0.8, 0.7])
    values, typed_values = compute_values(outcomes), compute_values(typed)
    for path in values:
        if path[:2] in (("classes", "b"), ("classes", "c")):
            assert values[path] == pytest.approx(typed_values[path])
    flagged_count = (typed.has_tumor & typed.is_flagged).sum() + 2
    assert values["tumor", "sensitivity"] == pytest.approx(flagged_count / outcomes.has_tumor.sum())
    assert (compute_confusion_matrix(outcomes) == compute_confusion_matrix(typed)).all()


def test_folds_get_a_mean_and_a_sample_deviation():
    outcomes, folds = generate_outcomes(1), np.arange(300) % 3
    outcomes.predicted[folds == 0] = REJECTED
    result = summarize_folds(outcomes, folds)
    accuracies = [row["accuracy"] for row in result["each"]]
    assert accuracies[0] == 0 and result["each"][0]["auc"] is None
    assert result["deviation"]["accuracy"] == pytest.approx(np.std(accuracies, ddof=1))


def test_a_patient_is_positive_if_any_study_is_and_wrong_if_all_were_rejected():
    outcomes = create_outcomes(
        truth=[1, 1, 1, 0, 0, 0, 0],
        predicted=[0, 1, 0, 0, REJECTED, REJECTED, 1],
        groups=[0, 0, 1, 2, 2, 3, 4],
    )
    patients = score_patients(outcomes)
    assert (patients["count"], patients["with_tumor"], patients["rejected_studies"]) == (5, 2, 2)
    expected = {"value": 0.5, "low": 0.0945, "high": 0.9055}
    assert patients["sensitivity"] == pytest.approx(expected, abs=1e-4)
    assert patients["specificity"]["value"] == pytest.approx(1 / 3)
