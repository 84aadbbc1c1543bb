"""Means over tasks, with standard errors and 95% intervals. docs/measures.md gives the reasons.

Each function takes a row for each task and a column for each measure, so a task's attempts stay together.
"""

from dataclasses import dataclass, replace
from math import fsum

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

RESAMPLES = 4000
_TAILS = (0.025, 0.975)
_COLUMNS_AT_ONCE = 64  # a run with a high k has thousands, each of RESAMPLES values
_REACH = 3  # standard deviations from the mean to an outlier


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    standard_error: float | None = None  # None with one task, which says nothing of the spread between tasks
    interval: tuple[float, float] | None = None


def rates(values: Values) -> list[Estimate]:
    """For values from 0 to 1. No lower bound is above that of a perfect score, and no upper one below that of none."""
    [perfect], [none] = (_means(np.full((len(values), 1), value), 0.0) for value in (1.0, 0.0))
    if perfect.interval is None or none.interval is None:
        return _means(values, 0.0)
    low, high, extremes = perfect.interval[0], none.interval[1], {1.0: perfect, 0.0: none}
    return [
        extremes.get(found.value)
        or replace(found, interval=found.interval and (min(found.interval[0], low), max(found.interval[1], high)))
        for found in _means(values, 0.0)
    ]


def differences(values: Values) -> list[Estimate]:
    """For one run's rates less another's."""
    return _means(values, -1.0)


def ratio(values: Values) -> Estimate | None:
    """The mean rate of the first column over that of the second, which is never the smaller."""
    means = values.mean(axis=0)
    if means[1] == 0:
        return None
    value = float(means[0] / means[1])
    if len(values) == 1:
        return Estimate(value)
    resampled = _mixed(*_resampling(values, np.array([[0.0, means[1]], [1.0, 1.0]])))
    low, high = np.quantile(resampled[:, 0] / resampled[:, 1], _TAILS)
    error = (values[:, 0] - value * values[:, 1]).std(ddof=1) / np.sqrt(len(values)) / means[1]
    return Estimate(value, float(error), (min(float(low), value), max(float(high), value)))


def _means(values: Values, floor: float) -> list[Estimate]:
    means = np.array([fsum(column) / len(values) for column in values.T])
    if len(values) == 1:
        return [Estimate(float(mean)) for mean in means]
    varies = values.min(axis=0) < values.max(axis=0)
    spread = np.where(varies, values.std(axis=0, ddof=1), 0.0)
    reach = np.where(varies, _REACH * spread, np.inf)
    outliers = [np.minimum(means - reach, values.min(axis=0)), np.maximum(means + reach, values.max(axis=0))]
    weights, rows = _resampling(values, np.clip(outliers, floor, 1.0))
    blocks = (rows[:, first : first + _COLUMNS_AT_ONCE] for first in range(0, len(means), _COLUMNS_AT_ONCE))
    lows, highs = np.hstack([np.quantile(_mixed(weights, block), _TAILS, axis=0) for block in blocks])
    return [
        Estimate(float(mean), float(error), (float(min(low, mean)), float(max(high, mean))))
        for mean, error, low, high in zip(means, spread / np.sqrt(len(values)), lows, highs, strict=True)
    ]


def _resampling(values: Values, outliers: Values) -> tuple[Values, Values]:
    """The weights and the rows of a seeded Bayesian bootstrap, with half a task added at each of two outliers.

    They stand for the tasks that a small suite happens to lack. Without them, twenty tasks that all passed would give
    the interval 100% to 100%.
    """
    distinct, counts = np.unique(values, axis=0, return_counts=True)
    return np.random.default_rng(0).dirichlet([*counts, 0.5, 0.5], RESAMPLES), np.vstack([distinct, outliers])


def _mixed(weights: Values, rows: Values) -> Values:
    resampled: Values = np.einsum("rt,tm->rm", weights, rows)
    return resampled
