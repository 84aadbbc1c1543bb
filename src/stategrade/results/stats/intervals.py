"""Estimate means over tasks, with standard errors and 95% intervals. docs/measures.md explains the method.

Each function takes an array with a row per task and a column per measure, so a task's attempts are resampled together.
"""

from dataclasses import dataclass, replace
from math import fsum

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

RESAMPLES = 4000
_TAILS = (0.025, 0.975)
_COLUMNS_AT_ONCE = 64  # limits memory: a high k gives thousands of columns, each with RESAMPLES values
_OUTLIER_DISTANCE = 3  # standard deviations from the mean to an outlier


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    standard_error: float | None = None  # None for a single task, which shows no spread between tasks
    interval: tuple[float, float] | None = None


def estimate_rates(values: Values) -> list[Estimate]:
    """Estimate the mean of each column of rates, which range from 0 to 1.

    No lower bound exceeds that of an all-pass run, and no upper bound falls below that of an all-fail run.
    """
    [all_pass] = _estimate_means(np.ones((len(values), 1)), 0.0)
    [all_fail] = _estimate_means(np.zeros((len(values), 1)), 0.0)
    if all_pass.interval is None or all_fail.interval is None:
        return _estimate_means(values, 0.0)
    low, high = all_pass.interval[0], all_fail.interval[1]
    extremes = {1.0: all_pass, 0.0: all_fail}
    return [
        extremes.get(mean.value)
        or replace(mean, interval=mean.interval and (min(mean.interval[0], low), max(mean.interval[1], high)))
        for mean in _estimate_means(values, 0.0)
    ]


def estimate_differences(values: Values) -> list[Estimate]:
    """Estimate the mean of each column of differences between two runs' rates, which range from -1 to 1.

    Two equal runs get the interval of almost half a task that changes completely each way. No interval is narrower,
    since a few small changes say no more about the tasks that the suite lacks. With less weight, intervals cover too
    seldom in benchmarks/calibration.py. With more, a gain of 5 points at each of 40 tasks would include zero.
    """
    means = _estimate_means(values, -1.0)
    if len(values) == 1:
        return means
    _, up, down = np.random.default_rng(0).dirichlet([len(values), 0.45, 0.45], RESAMPLES).T
    reach = float(np.quantile(np.abs(up - down), _TAILS[1] - _TAILS[0]))

    def widen(mean: Estimate, column: Values) -> Estimate:
        low, high = mean.interval if mean.interval and column.any() else (0.0, 0.0)
        centre = min(max(mean.value, reach - 1), 1 - reach)
        return replace(mean, interval=(min(low, centre - reach), max(high, centre + reach)))

    return list(map(widen, means, values.T))


def estimate_ratio(values: Values) -> Estimate | None:
    """Estimate the first column's mean divided by the second's, which must not be smaller. Return None if it is 0."""
    means = values.mean(axis=0)
    if means[1] == 0:
        return None
    value = float(means[0] / means[1])
    if len(values) == 1:
        return Estimate(value)
    resampled = _weighted_means(*_bootstrap(values, np.array([[0.0, means[1]], [1.0, 1.0]])))
    low, high = np.quantile(resampled[:, 0] / resampled[:, 1], _TAILS)
    error = (values[:, 0] - value * values[:, 1]).std(ddof=1) / np.sqrt(len(values)) / means[1]
    return Estimate(value, float(error), (min(float(low), value), max(float(high), value)))


def _estimate_means(values: Values, floor: float) -> list[Estimate]:
    """Estimate the mean of each column, whose values range from `floor` to 1."""
    means = np.array([fsum(column) / len(values) for column in values.T])
    if len(values) == 1:
        return [Estimate(float(mean)) for mean in means]
    varies = values.min(axis=0) < values.max(axis=0)
    spread = np.where(varies, values.std(axis=0, ddof=1), 0.0)
    reach = np.where(varies, _OUTLIER_DISTANCE * spread, np.inf)
    outliers = [np.minimum(means - reach, values.min(axis=0)), np.maximum(means + reach, values.max(axis=0))]
    weights, rows = _bootstrap(values, np.clip(outliers, floor, 1.0))
    blocks = (rows[:, first : first + _COLUMNS_AT_ONCE] for first in range(0, len(means), _COLUMNS_AT_ONCE))
    lows, highs = np.hstack([np.quantile(_weighted_means(weights, block), _TAILS, axis=0) for block in blocks])
    return [
        Estimate(float(mean), float(error), (float(min(low, mean)), float(max(high, mean))))
        for mean, error, low, high in zip(means, spread / np.sqrt(len(values)), lows, highs, strict=True)
    ]


def _bootstrap(values: Values, outliers: Values) -> tuple[Values, Values]:
    """Return the weights and rows of a seeded Bayesian bootstrap, with half a task added at each of two outliers.

    The outliers represent tasks that a small suite happens to lack. Without them, twenty tasks that all passed would
    give the interval 100% to 100%.
    """
    distinct, counts = np.unique(values, axis=0, return_counts=True)
    return np.random.default_rng(0).dirichlet([*counts, 0.5, 0.5], RESAMPLES), np.vstack([distinct, outliers])


def _weighted_means(weights: Values, rows: Values) -> Values:
    resampled: Values = np.einsum("rt,tm->rm", weights, rows)
    return resampled
