"""What the Gaussian process believes of a fixed set of candidates, one observation at a time."""

import math

import numpy as np
from scipy.special import ndtri

from tiletune.sampling.covariance import Covariance
from tiletune.sampling.features import Points
from tiletune.spaces.dtypes import Array

# The most observations that the model holds, which bounds the cost of a proposal.
CAPACITY = 320


def scores_of(costs: Array) -> Array:
    """Standardised, and higher is better. NaN, a failure, stays NaN.

    Half is from the normal quantiles of the ranks, which keep a few very slow configs from deciding
    the fit. Half is from the speeds, which show when the leaders are all but level.
    """
    is_timed = ~np.isnan(costs)
    timed = costs[is_timed]
    ordered = np.sort(timed)
    ranks = (ordered.searchsorted(timed) + ordered.searchsorted(timed, side="right")) / 2
    total = _standardised(ndtri(1 - ranks / len(ordered)))
    # An objective that is maximised has negative costs. With both signs, ratios mean nothing.
    if ordered[0] > 0:
        total += _standardised(ordered[0] / timed)
    elif ordered[-1] < 0:
        total += _standardised(timed / ordered[0])
    scores = np.full(len(costs), np.nan)
    scores[is_timed] = _standardised(total)
    return scores


def _standardised(values: Array) -> Array:
    centred = values - values.sum() / len(values)
    return np.asarray(centred / max(math.sqrt(centred @ centred / len(values)), 1e-9))


def representatives(scores: Array, count: int, rng: np.random.Generator) -> Array:
    """At most `count` positions: half for the best scores, half for a sample of the others."""
    if len(scores) <= count:
        return np.arange(len(scores))
    best, others = np.split(np.argsort(-scores, kind="stable"), [count // 2])
    return np.concatenate([best, rng.choice(others, count - len(best), replace=False)])


class Posterior:
    """`rows` are the candidates that have been measured or are in flight.

    Only their places are kept. Their scores are given afresh to each call, because each new time
    changes every rank.
    """

    def __init__(self, covariance: Covariance, candidates: Points, rows: list[int]) -> None:
        self._covariance, self._candidates, self._rows = covariance, candidates, list(rows)
        self._whitening = np.zeros((CAPACITY, CAPACITY))
        self._whitened = np.empty((CAPACITY, len(candidates)), dtype=np.float32)
        whitening = covariance.whitening(candidates[rows])
        self._whitening[: len(rows), : len(rows)] = whitening
        cross = covariance.between(candidates[rows], candidates)
        whitened = np.matmul(whitening.astype(np.float32), cross, out=self._whitened[: len(rows)])
        self._variance = covariance.variance(candidates) - np.einsum("ij,ij->j", whitened, whitened)

    def add(self, row: int) -> None:
        """Extends the factorisation by one row, at the cost of a product of matrix and vector."""
        n = len(self._rows)
        known = self._whitened[:n, row].copy()
        pivot = float(np.sqrt(max(self._variance[row], 0) + self._covariance.noise))
        cross = self._covariance.between(self._candidates[[row]], self._candidates)[0]
        self._whitened[n] = (cross - known @ self._whitened[:n]) / pivot
        self._variance -= np.square(self._whitened[n])
        self._whitening[n, :n] = -(known @ self._whitening[:n, :n]) / pivot
        self._whitening[n, n] = 1 / pivot
        self._rows.append(row)

    def predict(self, scores: Array, failed: Array, expected: Array) -> tuple[Array, Array]:
        """For each candidate, its score less the best so far, and the deviation of that.

        `scores` and `failed` are by row so far. `expected` is each candidate's score beforehand.

        A score is NaN in flight and after a failure. Such a config is taken to score as predicted.
        That leaves nothing to learn next to it, so the next proposal goes elsewhere. A failure is
        no bad score, since the fastest configs often lie next to ones that exceed a limit.
        """
        whitening = self._whitening[: len(self._rows), : len(self._rows)]
        unknown = np.isnan(scores)
        expected = expected - expected[self._rows].mean()
        surprises = np.where(unknown, 0, scores - expected[self._rows])
        if unknown.any():
            part = whitening[:, unknown]
            surprises[unknown] = -np.linalg.solve(part.T @ part, part.T @ (whitening @ surprises))
        mean = (whitening @ surprises).astype(np.float32) @ self._whitened[: len(self._rows)]
        best = float((surprises + expected[self._rows])[~failed].max())
        return mean + expected - best, np.sqrt(np.maximum(self._variance, 1e-6))


def expected_improvement(gain: Array, deviation: Array) -> Array:
    """E[max(N(gain, deviation), 0)] to within a few per cent, at a tenth of the usual cost."""
    z = gain / deviation
    size = np.minimum(np.abs(z), 12)
    tail = 1 + size * (1.2533 + size * (0.6 + 0.35 * size) / (1 + 0.35 * size))
    return np.asarray(np.maximum(gain, 0) + 0.39894 * deviation * np.exp(-0.5 * size**2) / tail)
