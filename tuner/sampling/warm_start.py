"""Turns related runs into hints: how fast each of them found, or would have found, a config."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tiletune.sampling.covariance import fit_covariance
from tiletune.sampling.features import Features, Points
from tiletune.sampling.posterior import representatives
from tiletune.sampling.prior import Prior, encode_prior
from tiletune.spaces.codes import CodeIndex
from tiletune.spaces.dtypes import Array
from tiletune.spaces.space import Space

_TRAINING_ROWS = 256
_FITTING_ROWS = 96
_MIN_TRUST = 0.01
# Prior medians of the weights that hints get in the covariance, shared among the sources.
_HINT_DISTANCE = 0.4
_HINT_LINEAR = 0.5


class _Source:
    """One run's speeds, as the best time over each time, and a model of them for other configs."""

    def __init__(
        self, codes: Array, speeds: Array, features: Features, rng: np.random.Generator
    ) -> None:
        self._index, self._speeds = CodeIndex(codes), speeds
        self._mean, self._scale = speeds.mean(), max(speeds.std(), 1e-9)
        scores = (speeds - self._mean) / self._scale
        rows = representatives(scores, _FITTING_ROWS, rng)
        self._covariance = fit_covariance(
            features.of(codes[rows]), scores[rows], features.prior_weights, np.empty(0)
        )
        rows = representatives(scores, _TRAINING_ROWS, rng)
        self._points = features.of(codes[rows])
        whitening = self._covariance.whitening(self._points)
        precision = whitening.T @ whitening
        self._alpha = precision @ scores[rows]
        # A run whose own times predict each other badly, by leave-one-out error, gets less weight.
        unexplained = np.mean(np.square(self._alpha / precision.diagonal()))
        self.trust = max(1 - unexplained / max(scores[rows].var(), 1e-9), _MIN_TRUST)

    def speeds(self, codes: Array, points: Points) -> Array:
        scores = self._alpha.astype(np.float32) @ self._covariance.between(self._points, points)
        # A prediction never outranks the best config that was measured.
        predicted = np.clip(self._mean + self._scale * scores, 0, 0.99)
        rows = self._index.rows(codes)
        return np.where(rows >= 0, self._speeds[rows], predicted)


class WarmStart:
    def __init__(
        self, space: Space, priors: Sequence[Prior], features: Features, rng: np.random.Generator
    ) -> None:
        self._features = features
        self._sources: list[_Source] = []
        favourites = [np.zeros((0, len(space.parameters)), dtype=int)]
        for prior in priors:
            codes, speeds = encode_prior(prior, space, rng)
            if len(codes):
                self._sources.append(_Source(codes, speeds, features, rng))
                favourites.append(codes[np.argsort(-speeds, kind="stable")[:64]])
        self.favourites = np.concatenate(favourites)
        share = np.array([source.trust / len(self._sources) for source in self._sources])
        self.distance_medians = _HINT_DISTANCE * share
        self.linear_medians = _HINT_LINEAR * share

    def points(self, codes: Array) -> Points:
        points = self._features.of(codes)
        if not self._sources:
            return points
        hints = np.array([source.speeds(codes, points) for source in self._sources], np.float32)
        hints -= 0.5
        return replace(points, coordinates=np.vstack([points.coordinates, hints]), hints=hints)


def covering_rows(hints: Array, count: int) -> list[int]:
    """A greedy set cover: a few configs that include one of each related run's fastest."""
    rows: list[int] = []
    covered = hints.min(axis=1, keepdims=True)
    for _ in range(min(count, hints.shape[1])):
        # Once all sources are served, the configs that are good on average follow.
        gain = np.maximum(hints, covered).sum(axis=0) + 0.01 * hints.sum(axis=0)
        gain[rows] = -np.inf
        rows.append(int(gain.argmax()))
        covered = np.maximum(covered, hints[:, rows[-1:]])
    return rows
