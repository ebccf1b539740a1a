"""Learns where configs fail and what they cost, as trends in the logarithms of their sizes.

What a kernel needs of a device, and of its compiler, is mostly a product of its sizes. So a linear
model of the logarithms reaches far beyond the trials, where a Gaussian process knows nothing.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.special import betaln, expit, log_expit, ndtr, softmax

from tiletune.sampling.layout import Layout
from tiletune.spaces.dtypes import Array

# Priors on the log-odds of a failure: in the middle of the space, and across a parameter's range.
# The slopes are steep, since a limit is a sharp edge.
_ODDS_MEAN, _ODDS_SIGMA = -2.5, 3.0
_SIZE_SLOPE, _SLOPE_SIGMA = 8.0, 8.0
_NEWTON_STEPS = 8
# The prior on the risk at one value, as counts. They are small, since a value mostly works or not.
_VALUE_FAILS, _VALUE_RUNS = 0.05, 0.2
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
# A few more trials that pass change little, so a forecast is kept until they are this share of all.
_STALE_SHARE = 0.05
# A build this quick came from the cache, and says nothing of what others will cost.
_CACHED_BUILD_MS = 10
# A search that only counted seconds would stay among small configs, which build quickly.
_COST_POWER = 0.5


@dataclass(frozen=True)
class Expense:
    """What a trial cost, and the resources that its build reported."""

    seconds: float | None = None
    resources: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, build_ms: float, measure_ms: float, resources: Mapping[str, int]) -> Self:
        is_cached = 0 < build_ms < _CACHED_BUILD_MS
        return cls(None if is_cached else (build_ms + measure_ms) / 1000, resources)


@dataclass(frozen=True)
class Forecast:
    """For each candidate, the chance that it runs, and what a trial of it is worth.

    The chance leaves out failures that strike at random. The worth is that chance, less for a trial
    that takes long or is likely to spill. `pressure` is the share of trials that have hit a limit.
    """

    chance: Array
    worth: Array
    pressure: float


class LimitModel:
    """`limits` has the most of a resource that the device allows, by the resource's name."""

    def __init__(self, layout: Layout, limits: Mapping[str, int]) -> None:
        self._layout, self._limits = layout, limits
        self._codes: list[Array] = []
        self._failed: list[bool] = []
        self._expenses: list[Expense] = []
        self._candidates = self._places = np.empty(0)
        self._forecast: Forecast | None = None
        self._unused = 0

    def use_candidates(self, codes: Array) -> None:
        self._candidates, self._places, self._forecast = codes, self._layout.places(codes), None

    def add(self, code: Array, *, failed: bool, expense: Expense) -> None:
        self._codes.append(code)
        self._failed.append(failed)
        self._expenses.append(expense)
        for each in (self._codes, self._failed, self._expenses):
            del each[:-_MAX_ROWS]
        self._unused += 1
        if failed or self._unused > _STALE_SHARE * len(self._codes):
            self._forecast = None

    def forecast(self) -> Forecast:
        if self._forecast is None:
            self._forecast, self._unused = self._fit(), 0
        return self._forecast

    def _fit(self) -> Forecast:
        codes = np.array(self._codes, dtype=int).reshape(len(self._codes), len(self._layout.counts))
        rows, candidates = self._layout.places(codes).astype(float), self._places
        failed = np.array(self._failed, dtype=bool)
        risk, belief = self._risk(codes, rows, failed)
        chance = 1 - risk
        for name, limit in self._limits.items():
            chance *= 1 - self._chance_of_excess(rows, name, limit, candidates)
        worth = chance / self._seconds(rows, failed, chance, candidates) ** _COST_POWER
        spills = np.array(
            [bool(each.resources.get("spill_store_bytes")) for each in self._expenses]
        )
        worth *= 1 - (1 - _WORTH_OF_SPILLING) * self._risk(codes, rows, spills)[0]
        return Forecast(
            chance=np.maximum(chance, _LEAST_WORTH),
            worth=np.maximum(worth, _LEAST_WORTH, dtype=float),
            pressure=belief * int(failed.sum()) / max(len(failed), 1),
        )

    def _risk(self, codes: Array, rows: Array, happened: Array) -> tuple[Array, float]:
        """Averages over the causes by their evidence: sizes, a parameter's value, or mere chance.

        Also gives the belief in sizes. Chance strikes all configs alike, and so is no reason to
        avoid any. Nor is there a risk until the first case: where rules keep out all that would
        fail, the largest sizes are often the fastest.
        """
        if not happened.any():
            return np.zeros(len(self._places), dtype=np.float32), 0.0
        centre = np.r_[_ODDS_MEAN, _SIZE_SLOPE * self._layout.is_size]
        weights, of_sizes = _logistic(rows, happened, centre)
        of_chance = _logistic(rows[:, :1], happened, centre[:1])[1]
        pairs = zip(codes.T, self._layout.counts, strict=True)
        by_value = [_by_value(values, happened, count) for values, count in pairs]
        of_values = [evidence - math.log(len(by_value)) for _, evidence in by_value]
        _, in_sizes, *in_values = softmax([of_chance, of_sizes, *of_values]).tolist()
        risk = in_sizes * expit(self._places @ weights.astype(np.float32))
        for belief, (risks, _), column in zip(in_values, by_value, self._candidates.T, strict=True):
            risk += (belief * risks).take(column)
        return risk, in_sizes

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


def _logistic(rows: Array, happened: Array, centre: Array) -> tuple[Array, float]:
    """The likeliest weights, and the logarithm of the model's evidence by Laplace's method."""
    sigmas = np.r_[_ODDS_SIGMA, [_SLOPE_SIGMA] * (len(centre) - 1)]
    precision, weights = np.diag(sigmas**-2.0), centre
    for _ in range(_NEWTON_STEPS):
        risks = expit(rows @ weights)
        slope = rows.T @ (happened - risks) - precision @ (weights - centre)
        # The floor on the curvature keeps a step from overshooting where risks are near 0 or 1.
        curvature = (rows.T * np.maximum(risks * (1 - risks), 0.03)) @ rows + precision
        weights = weights + np.linalg.solve(curvature, slope)
    odds = rows @ weights
    curvature = (rows.T * expit(odds) * expit(-odds)) @ rows + precision
    fit = log_expit(np.where(happened, odds, -odds)).sum()
    surprise = np.square((weights - centre) / sigmas).sum() / 2
    return weights, fit - surprise - np.linalg.slogdet(curvature * sigmas**2)[1] / 2


def _by_value(values: Array, happened: Array, count: int) -> tuple[Array, float]:
    """The risk at each of a parameter's values, and the logarithm of that model's evidence."""
    cases = np.bincount(values[happened], minlength=count) + _VALUE_FAILS
    others = np.bincount(values[~happened], minlength=count) + _VALUE_RUNS
    evidence = (betaln(cases, others) - betaln(_VALUE_FAILS, _VALUE_RUNS)).sum()
    return (cases / (cases + others)).astype(np.float32), evidence


def _ridge(rows: Array, values: Array, slope_sigma: float, noise: float) -> tuple[Array, Array]:
    """The weights, and their covariance in units of the noise. The intercept has no prior."""
    penalty = np.r_[0, [(noise / slope_sigma) ** 2] * (rows.shape[1] - 1)]
    spread = np.linalg.inv(rows.T @ rows + np.diag(penalty))
    return (spread @ rows.T @ values).astype(np.float32), spread.astype(np.float32)
