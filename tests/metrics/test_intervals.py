import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from scoring_helpers import create_outcomes, generate_outcomes

from tumorscope.metrics.intervals import estimate_mean
from tumorscope.metrics.summary import WEIGHTINGS, summarize_outcomes


def list_estimates(branch):
    if branch is None:
        return []
    if "value" in branch:
        return [branch]
    return [estimate for child in branch.values() for estimate in list_estimates(child)]


@pytest.mark.parametrize(("correct_count", "count"), [(3, 3), (0, 5), (7, 10), (95, 100)])
def test_independent_rows_get_the_clopper_pearson_interval(correct_count, count):
    estimate = estimate_mean((np.arange(count) < correct_count) * 1.0, np.arange(count))
    expected = binomtest(correct_count, count).proportion_ci()
    assert (estimate["low"], estimate["high"]) == pytest.approx(tuple(expected), abs=0.02)


def test_one_patient_says_almost_nothing_about_others():
    estimate = estimate_mean((np.arange(133) < 52) * 1.0, np.zeros(133))
    assert estimate["value"] == pytest.approx(0.391, abs=1e-3)
    assert estimate["low"] < 0.02 and estimate["high"] > 0.98


@pytest.mark.parametrize("group_count", [2, 5, 30])
def test_intervals_cover_the_truth_for_unequal_correlated_groups(group_count):
    rng, covered_count = np.random.default_rng(group_count), 0
    for _ in range(200):
        groups = np.repeat(np.arange(group_count), rng.integers(1, 30, group_count))
        accuracies = rng.beta(0.9, 0.1, group_count)
        estimate = estimate_mean((rng.random(len(groups)) < accuracies[groups]) * 1.0, groups)
        covered_count += estimate["low"] <= 0.9 <= estimate["high"]
    assert covered_count >= 186


def test_many_groups_get_about_the_normal_interval():
    values = np.random.default_rng(0).beta(8, 2, 2000)
    estimate = estimate_mean(values, np.arange(2000))
    expected_width = 2 * 1.96 * values.std() / 2000**0.5
    assert estimate["high"] - estimate["low"] == pytest.approx(expected_width, rel=0.15)


@settings(max_examples=15)
@given(st.lists(st.tuples(*map(st.integers, (0, -1, 0), (2, 2, 3))), min_size=1, max_size=12))
def test_no_metric_has_an_interval_of_zero_width(rows):
    truth, predicted, groups = zip(*rows, strict=True)
    metrics = summarize_outcomes(create_outcomes(truth, predicted, groups=groups, class_count=3))
    for weighting in WEIGHTINGS:
        assert metrics[weighting]["accuracy"]["low"] is not None
        for estimate in list_estimates(metrics[weighting]):
            if estimate["low"] is not None:
                assert estimate["low"] <= estimate["value"] <= estimate["high"]
                assert estimate["high"] - estimate["low"] > 0.2


def test_a_perfect_auc_is_as_uncertain_as_its_smaller_side():
    estimates = summarize_outcomes(create_outcomes([0] * 3 + [1] * 200))["per_file"]
    assert estimates["tumor"]["auc"] == pytest.approx(
        {"value": 1, "low": 0.29, "high": 1}, abs=0.01
    )
    assert estimates["accuracy"]["low"] > 0.98 and estimates["balanced_accuracy"]["low"] < 0.65


def test_unbounded_metrics_get_an_interval_only_from_enough_groups():
    outcomes = generate_outcomes(0)
    few, many = (
        summarize_outcomes(o)["per_file"] for o in (outcomes[outcomes.groups < 9], outcomes)
    )
    for name in ("log_loss", "ece"):
        assert few[name]["low"] is None and few[name]["high"] is None
        assert many[name]["low"] <= many[name]["value"] < many[name]["high"]


def test_copies_do_not_narrow_an_interval():
    outcomes = generate_outcomes(0)
    once, repeated = map(summarize_outcomes, (outcomes, outcomes[np.tile(range(300), 6)]))
    assert repeated["per_file"]["accuracy"] == pytest.approx(once["per_file"]["accuracy"])
