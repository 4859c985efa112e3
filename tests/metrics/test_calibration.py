import numpy as np
import pytest

from tumorscope.core.class_labels import ANY_TUMOR
from tumorscope.metrics.calibration import (
    DetectionCalibration,
    ThresholdTargets,
    fit_calibration,
    fit_volume_calibration,
)

NEGATIVE = 2


@pytest.fixture(scope="module")
def overconfident():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.3] * 4, 6000) * 0.99 + 0.0025
    labels = (rng.random((6000, 1)) > probabilities.cumsum(1)).sum(1)
    return 3 * np.log(probabilities), labels


@pytest.mark.parametrize("two_level", [False, True])
def test_calibration_undoes_overconfidence(overconfident, two_level):
    scores, labels = overconfident
    calibrated = fit_calibration(scores, labels, NEGATIVE, two_level=two_level).apply(
        scores, NEGATIVE
    )
    accuracy = (calibrated.argmax(1) == labels).mean()
    assert calibrated.max(1).mean() == pytest.approx(accuracy, abs=0.02)


def test_the_clearing_threshold_holds_in_the_hardest_source(overconfident):
    scores, labels = overconfident
    scores = scores.copy()
    sources = (np.arange(len(labels)) < 600).astype(int)
    scores[sources == 1, NEGATIVE] += 12
    targets = ThresholdTargets(min_confidence=0.5, tolerated_error=0.02)
    fitted = fit_calibration(
        scores, labels, NEGATIVE, two_level=True, source_indices=sources, targets=targets
    )
    is_cleared = fitted.apply(scores, NEGATIVE)[:, NEGATIVE] >= fitted.slices.clear_above
    assert is_cleared[(labels != NEGATIVE) & (sources == 1)].mean() == pytest.approx(
        0.02, abs=0.005
    )


@pytest.mark.parametrize("sensitivity", [0.8, 0.95, 1.0])
def test_the_operating_point_reaches_its_sensitivity(overconfident, sensitivity):
    scores, labels = overconfident
    targets = ThresholdTargets(target_sensitivity=sensitivity)
    fitted = fit_calibration(scores, labels, NEGATIVE, two_level=True, targets=targets)
    tumor_probabilities = 1 - fitted.apply(scores, NEGATIVE)[labels != NEGATIVE, NEGATIVE]
    achieved = (tumor_probabilities >= fitted.slices.operating_point).mean()
    assert sensitivity <= achieved < sensitivity + 0.001


def test_a_target_sensitivity_loses_no_tumors_without_gaining_specificity():
    logits = np.array([-9.0, -8.0, 8.0, 9.0])
    targets = ThresholdTargets(target_sensitivity=0.95)
    fitted = fit_volume_calibration(logits, logits > 0, DetectionCalibration(), targets)
    assert fitted.operating_point == 0.5


def test_tumors_of_unknown_type_calibrate_detection_only(overconfident):
    scores, labels = overconfident
    untyped = np.where(labels == NEGATIVE, NEGATIVE, ANY_TUMOR)
    fitted = fit_calibration(scores, untyped, NEGATIVE, two_level=True)
    assert fitted.type_scale == pytest.approx(1, abs=1e-3)
    assert fitted.slices.scale == pytest.approx(1 / 3, abs=0.1)


def test_volumes_are_calibrated_between_their_classes():
    logits = np.r_[np.linspace(0, 2.5, 20), np.linspace(5, 7, 10)]
    is_tumor = logits > 4
    fitted = fit_volume_calibration(
        logits, is_tumor, DetectionCalibration(shift=-2), ThresholdTargets()
    )
    assert ((fitted.apply(logits) >= fitted.operating_point) == is_tumor).all()


def test_volumes_of_one_class_keep_the_starting_calibration():
    start = DetectionCalibration(shift=-2)
    fitted = fit_volume_calibration(np.full(5, 6.0), np.ones(5, bool), start, ThresholdTargets())
    assert (fitted.scale, fitted.shift) == (start.scale, start.shift)
