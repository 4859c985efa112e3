"""95% intervals that treat groups as the independent units, and stay valid for few groups.

Groups are reweighted by the Bayesian bootstrap. A bootstrap alone sees no variation in one group,
or in groups that are all correct. So each draw of a bounded metric gets one more group of average
size, with the worst value for the lower end and the best for the upper end. For equal groups this
is Gaffke's bound, and for independent right-or-wrong rows it is the Clopper-Pearson interval.
"""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np

RESAMPLE_COUNT = 1000
MIN_GROUPS_WITHOUT_BOUNDS = 20
"""An unbounded metric, such as log loss, gets no interval from fewer groups."""
UNIT_BOUNDS = (0.0, 1.0)
_MAX_WEIGHT_CELLS = 2**21


class Estimate(TypedDict):
    """A metric as JSON gives it. `low` and `high` are `None` where no interval is valid."""

    value: float
    low: float | None
    high: float | None


def draw_group_weights(groups: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `RESAMPLE_COUNT` rows of sample weights, in blocks of bounded size.

    Args:
        groups: The group ID of each sample. The samples of a group share one weight per row.
    """
    group_indices = np.unique(groups, return_inverse=True)[1]
    rng = np.random.default_rng(0)
    block_size = max(1, _MAX_WEIGHT_CELLS // len(groups))
    for start in range(0, RESAMPLE_COUNT, block_size):
        shape = min(block_size, RESAMPLE_COUNT - start), group_indices.max() + 1
        yield rng.standard_exponential(shape).take(group_indices, axis=1)


def build_estimate(
    value: float,
    draws: np.ndarray,
    group_count: int,
    bounds: tuple[float, float] | None = UNIT_BOUNDS,
) -> Estimate | None:
    """Return `value` with its interval, or `None` if `value` is NaN.

    Args:
        value: The metric on the data as it is.
        draws: The metric under each row of `draw_group_weights`.
        group_count: How many groups the metric depends on.
        bounds: The range of the metric, or `None` if it has none.
    """
    if np.isnan(value):
        return None
    value = float(value)
    if bounds is None:
        low, high = np.percentile(draws, [2.5, 97.5])
        is_valid = group_count >= MIN_GROUPS_WITHOUT_BOUNDS and high - low > 1e-9
    else:
        # The added group's share of the total weight follows Beta(1, group_count).
        quantiles = (np.arange(len(draws)) + 0.5) / len(draws)
        shares = 1 - quantiles ** (1 / max(group_count, 1))
        low = np.percentile(draws + shares * (bounds[0] - draws), 2.5)
        high = np.percentile(draws + shares * (bounds[1] - draws), 97.5)
        is_valid = group_count > 0
    if not is_valid:
        return Estimate(value=value, low=None, high=None)
    return Estimate(value=value, low=min(float(low), value), high=max(float(high), value))


def estimate_mean(
    values: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray | None = None,
    bounds: tuple[float, float] | None = UNIT_BOUNDS,
) -> Estimate | None:
    """Return the weighted mean of `values` with its interval, or `None` if all are NaN.

    Args:
        values: One number per sample, with NaN for samples to skip. For a paired comparison,
            pass the differences.
        groups: The group ID of each sample.
        weights: The weight of each sample. By default all are equal.
        bounds: The range of `values`, or `None` if they have none.
    """
    is_defined = ~np.isnan(values)
    if not is_defined.any():
        return None
    # Skipped samples keep their groups, so that every metric of a report gets the same draws.
    weights = np.where(is_defined, 1.0 if weights is None else weights, 0.0)
    group_ids, group_indices = np.unique(groups, return_inverse=True)
    sums = np.bincount(group_indices, np.nan_to_num(values) * weights)
    sizes = np.bincount(group_indices, weights)
    draws = [block @ sums / (block @ sizes) for block in draw_group_weights(group_ids)]
    group_count = int(np.count_nonzero(sizes))
    return build_estimate(sums.sum() / sizes.sum(), np.concatenate(draws), group_count, bounds)


def estimate_proportion(successes: np.ndarray) -> Estimate | None:
    """Return the mean of independent boolean `successes` with Wilson's interval."""
    from scipy.stats import binomtest

    if not len(successes):
        return None
    result = binomtest(int(successes.sum()), len(successes))
    low, high = result.proportion_ci(method="wilson")
    return Estimate(value=float(result.statistic), low=float(low), high=float(high))
