"""Learns where configs fail and what they cost, as trends in the logarithms of their sizes.

What a kernel needs of a device, and of its compiler, is mostly a product of its sizes. So a linear
model of the logarithms reaches far beyond the trials, where a Gaussian process knows nothing.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, ndtr

from tiletune.sampling.features import Trends
from tiletune.spaces.dtypes import Array

# Priors on the log-odds of a failure: in the middle of the space, and across a parameter's range.
_ODDS_MEAN, _ODDS_SIGMA = -2.5, 2.0
_SIZE_SLOPE, _SLOPE_SIGMA = 4.0, 4.0
_NEWTON_STEPS = 8
# Priors on the logarithm of a trial's seconds.
_SECONDS_SLOPE_SIGMA, _SECONDS_NOISE = 1.0, 0.5
# A compiler that gives up has often tried for long. This is believed until failures are timed.
_FAILURE_COST_FACTOR = 3.0
# Starting a trial costs about this much, however quick its build and its launches are.
_OVERHEAD_SECONDS = 0.02
_USAGE_SLOPE_SIGMA, _USAGE_NOISE = 5.0, 0.15
# A config that spills registers still runs, and is now and then the fastest.
_WORTH_OF_SPILLING = 0.5
_LEAST_WORTH = 1e-6
_MAX_ROWS = 512
# A search that only counted seconds would stay among small configs, which build quickly.
_COST_POWER = 0.5


@dataclass(frozen=True)
class Expense:
    """What a trial cost, and the resources that its build reported."""

    seconds: float | None = None
    resources: Mapping[str, int] = field(default_factory=dict)


class LimitModel:
    """`limits` has the most of a resource that the device allows, by the resource's name."""

    def __init__(self, trends: Trends, limits: Mapping[str, int]) -> None:
        self._trends, self._limits = trends, limits
        self._rows: list[Array] = []
        self._failed: list[bool] = []
        self._expenses: list[Expense] = []

    def add(self, code: Array, *, failed: bool, expense: Expense) -> None:
        self._rows.append(self._trends.of(code[None])[0])
        self._failed.append(failed)
        self._expenses.append(expense)
        for each in (self._rows, self._failed, self._expenses):
            del each[:-_MAX_ROWS]

    def worth(self, candidates: Array) -> Array:
        """For each row of trends, the chance of a good run, less for a trial that takes long."""
        rows = np.array(self._rows).reshape(-1, candidates.shape[1])
        failed = np.array(self._failed, dtype=bool)
        chance = 1 - self._risk(rows, failed, candidates)
        for name, limit in self._limits.items():
            chance *= 1 - self._chance_of_excess(rows, name, limit, candidates)
        worth = chance / self._seconds(rows, failed, chance, candidates) ** _COST_POWER
        spills = np.array(
            [bool(each.resources.get("spill_store_bytes")) for each in self._expenses]
        )
        if spills.any():
            worth *= 1 - (1 - _WORTH_OF_SPILLING) * self._risk(rows, spills, candidates)
        return np.asarray(np.maximum(worth, _LEAST_WORTH), dtype=float)

    def _risk(self, rows: Array, happened: Array, candidates: Array) -> Array:
        """Logistic regression, which expects larger sizes to be riskier until it sees otherwise."""
        centre = np.r_[_ODDS_MEAN, _SIZE_SLOPE * self._trends.is_size]
        precision = np.diag(np.r_[_ODDS_SIGMA, [_SLOPE_SIGMA] * (len(centre) - 1)] ** -2.0)
        weights = centre
        for _ in range(_NEWTON_STEPS):
            risks = expit(rows @ weights)
            slope = rows.T @ (happened - risks) - precision @ (weights - centre)
            # The floor on the curvature keeps a step from overshooting where risks are near 0 or 1.
            curvature = (rows.T * np.maximum(risks * (1 - risks), 0.03)) @ rows + precision
            weights = weights + np.linalg.solve(curvature, slope)
        return np.asarray(expit(candidates @ weights.astype(np.float32)))

    def _seconds(self, rows: Array, failed: Array, chance: Array, candidates: Array) -> Array:
        seconds = (
            np.array([each.seconds or math.nan for each in self._expenses]) + _OVERHEAD_SECONDS
        )
        is_known = ~np.isnan(seconds)
        passes, failures = is_known & ~failed, seconds[is_known & failed]
        if not passes.any():
            return np.asarray(chance + (1 - chance) * _FAILURE_COST_FACTOR)
        logs = np.log(seconds[passes])
        weights, _ = _ridge(rows[passes], logs, _SECONDS_SLOPE_SIGMA, _SECONDS_NOISE)
        of_failure = np.r_[failures, _FAILURE_COST_FACTOR * np.exp(logs.mean())].mean()
        return np.asarray(chance * np.exp(candidates @ weights) + (1 - chance) * of_failure)

    def _chance_of_excess(self, rows: Array, name: str, limit: int, candidates: Array) -> Array:
        """Every build shows how usage grows, so a limit is known before any config has hit it."""
        used = np.array([each.resources.get(name, 0) for each in self._expenses])
        if np.count_nonzero(used) < rows.shape[1]:
            return np.zeros(1)
        rows, logs = rows[used > 0], np.log(used[used > 0])
        weights, spread = _ridge(rows, logs, _USAGE_SLOPE_SIGMA, _USAGE_NOISE)
        misfit = np.mean(np.square(rows @ weights - logs)) + _USAGE_NOISE**2
        variance = misfit * (1 + np.einsum("ij,ij->i", candidates @ spread, candidates))
        return np.asarray(ndtr((candidates @ weights - math.log(limit)) / np.sqrt(variance)))


def _ridge(rows: Array, values: Array, slope_sigma: float, noise: float) -> tuple[Array, Array]:
    """The weights, and their covariance in units of the noise. The intercept has no prior."""
    penalty = np.r_[0, [(noise / slope_sigma) ** 2] * (rows.shape[1] - 1)]
    spread = np.linalg.inv(rows.T @ rows + np.diag(penalty))
    return (spread @ rows.T @ values).astype(np.float32), spread.astype(np.float32)
