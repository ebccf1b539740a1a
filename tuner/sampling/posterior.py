"""What the Gaussian process believes of a fixed set of candidates, one observation at a time."""

import numpy as np
from scipy.special import ndtri

from tiletune.sampling.covariance import Covariance
from tiletune.sampling.features import Points
from tiletune.spaces.dtypes import Array

# The most observations that the model holds, which bounds the cost of a proposal.
CAPACITY = 320
# Lets a config that is likely to fail be tried once nothing else is promising.
_MIN_CHANCE = 0.01


def rank_scores(costs: Array) -> Array:
    """Standardised normal quantiles of the ranks; higher is better. NaN, a failure, stays NaN.

    Ranks keep a few very slow configs, or an outlier in a noisy timing, from deciding the fit.
    """
    failed = np.isnan(costs)
    ordered = np.sort(costs[~failed])
    ranks = (ordered.searchsorted(costs) + ordered.searchsorted(costs, side="right")) / 2
    scores = np.where(failed, np.nan, ndtri(1 - ranks / len(ordered)))
    return np.asarray((scores - scores[~failed].mean()) / max(scores[~failed].std(), 1e-9))


def speed_scores(costs: Array) -> Array:
    """Standardised speeds. Unlike ranks, they show when the leaders are all but level."""
    if (least := np.nanmin(costs)) <= 0:
        return rank_scores(costs)
    speeds = least / costs
    return np.asarray((speeds - np.nanmean(speeds)) / max(float(np.nanstd(speeds)), 1e-9))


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
        self._covariance, self._candidates, self._count = covariance, candidates, len(rows)
        self._whitening = np.zeros((CAPACITY, CAPACITY))
        self._whitened = np.empty((CAPACITY, len(candidates)), dtype=np.float32)
        whitening = covariance.whitening(candidates[rows])
        self._whitening[: len(rows), : len(rows)] = whitening
        cross = covariance.between(candidates[rows], candidates)
        whitened = np.matmul(whitening.astype(np.float32), cross, out=self._whitened[: len(rows)])
        self._variance = covariance.variance(candidates) - np.einsum("ij,ij->j", whitened, whitened)

    def add(self, row: int) -> None:
        """Extends the factorisation by one row, at the cost of a product of matrix and vector."""
        n = self._count
        known = self._whitened[:n, row].copy()
        pivot = float(np.sqrt(max(self._variance[row], 0) + self._covariance.noise))
        cross = self._covariance.between(self._candidates[[row]], self._candidates)[0]
        self._whitened[n] = (cross - known @ self._whitened[:n]) / pivot
        self._variance -= np.square(self._whitened[n])
        self._whitening[n, :n] = -(known @ self._whitening[:n, :n]) / pivot
        self._whitening[n, n] = 1 / pivot
        self._count += 1

    def expected_improvement(self, scores: Array, failed: Array, pessimism: float = 0) -> Array:
        """Both have an entry for each row so far. A score is NaN in flight and after a failure.

        Such a config is taken to score as predicted. That leaves nothing to learn next to it, so
        the next proposal goes elsewhere. The fastest configs often lie next to ones that exceed a
        limit, so a failure is no bad score: it lowers the chance that its neighbours run at all.

        `pessimism` lowers the score that is expected far from any trial.
        """
        whitening = self._whitening[: self._count, : self._count]
        whitened = self._whitened[: self._count]
        unknown = np.isnan(scores)
        scores = np.where(unknown, 0, scores)
        if unknown.any():
            part = whitening[:, unknown]
            scores[unknown] = -np.linalg.solve(part.T @ part, part.T @ (whitening @ scores))
        mean = (whitening @ scores).astype(np.float32) @ whitened
        mean -= pessimism * self._variance
        deviation = np.sqrt(np.maximum(self._variance, 1e-6))
        best = float(scores[~failed].max())
        gains: Array = deviation * _expected_excess((mean - best) / deviation)
        if failed.any():
            risk = (whitening @ failed).astype(np.float32) @ whitened
            gains *= np.clip(1 - risk, _MIN_CHANCE, 1)
        return gains


def _expected_excess(z: Array) -> Array:
    """E[max(z + N(0, 1), 0)] to within a few per cent, at a tenth of the cost of the normal CDF."""
    size = np.minimum(np.abs(z), 12)
    tail = 1 + size * (1.2533 + size * (0.6 + 0.35 * size) / (1 + 0.35 * size))
    return np.asarray(np.maximum(z, 0) + 0.39894 * np.exp(-0.5 * size * size) / tail)
