import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from tumorscope.core.geometry import Geometry
from tumorscope.metrics.segmentation import compute_dice, compute_hd95, compute_volume_agreement


def compute_expected_hd95(first, second, spacing):
    surfaces = [mask & ~ndimage.binary_erosion(mask) for mask in (first, second)]
    distances = [ndimage.distance_transform_edt(~surface, spacing) for surface in surfaces]
    return max(np.percentile(distances[1 - side][surfaces[side]], 95) for side in (0, 1))


@given(st.integers(0, 10**6), st.tuples(*[st.floats(0.5, 5)] * 3))
def test_hd95_agrees_with_a_distance_transform(seed, spacing):
    geometry = Geometry.from_affine(np.diag([*spacing, 1]), (14, 15, 16))
    noise = np.random.default_rng(seed).random((2, *geometry.view_shape))
    first, second = (ndimage.gaussian_filter(field, 2) > field.mean() for field in noise)
    expected = compute_expected_hd95(first, second, geometry.spacing)
    assert compute_hd95(first, second, geometry) == pytest.approx(expected)


def test_a_miss_has_dice_zero_and_no_hd95():
    reference = np.ones((4, 4, 4), bool)
    assert compute_dice(~reference, reference) == 0
    assert compute_hd95(~reference, reference, Geometry.from_affine(np.eye(4), (4, 4, 4))) is None


def test_volume_agreement_follows_bland_altman_and_lin():
    predicted, reference = np.array([12.0, 19, 35]), np.array([10.0, 20, 30])
    agreement = compute_volume_agreement(predicted, reference)
    assert agreement.bias_ml == 2 and agreement.limits_ml == pytest.approx([-3.88, 7.88])
    assert agreement.median_relative_error == pytest.approx(1 / 6)
    covariance = np.cov(predicted, reference, bias=True)
    assert agreement.concordance == pytest.approx(2 * covariance[0, 1] / (covariance.trace() + 4))
    assert compute_volume_agreement(predicted[:1], reference[:1]).limits_ml is None
