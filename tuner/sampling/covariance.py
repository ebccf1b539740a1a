"""The Gaussian process's covariance, and the fit of its weights.

k(a, b) = amplitude * exp(-weighted squared distance) + products of trends and hints + 1
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from tiletune.sampling.features import Points
from tiletune.spaces.dtypes import Array

# Log-normal priors. A few dozen trials, mostly near one optimum, cannot tell that a parameter is
# irrelevant everywhere, so the weights are held close to their medians.
_WEIGHT_SIGMA = 0.6
_HINT_SIGMA = 1.5
_AMPLITUDE_MEDIAN, _AMPLITUDE_SIGMA = 1.5, 1.0
_NOISE_MEDIAN, _NOISE_SIGMA = 0.01, 1.5
# Keeps the factorisation stable when its entries were computed in 32 bits.
_MIN_NOISE = 2e-4
_MAX_LOG_STEP = 6.0
_FIT_ITERATIONS = 12


def inverse_cholesky(matrix: Array) -> Array:
    """The inverse of the lower triangular L for which `matrix` is L @ L.T."""
    return np.asarray(lapack.dtrtri(lapack.dpotrf(matrix, lower=1)[0], lower=1)[0])


@dataclass(frozen=True)
class Covariance:
    """`weights` has an entry for each coordinate, then for each label."""

    weights: Array
    hint_weights: Array
    amplitude: float = 1.0
    noise: float = _NOISE_MEDIAN

    def similarity(self, few: Points, many: Points) -> Array:
        """From 1 for the same config, to 0 for those far apart."""
        weights, label_weights = np.split(self.weights, [len(few.coordinates)])
        scaled = few.coordinates.T * weights
        exponent = 2 * scaled @ many.coordinates
        exponent -= weights @ many.squares
        exponent -= (weights @ few.squares)[:, None]
        for weight, ours, theirs in zip(label_weights, few.labels, many.labels, strict=True):
            exponent -= (ours[:, None] != theirs) * weight
        return np.asarray(np.exp(exponent, out=exponent))

    def between(self, few: Points, many: Points) -> Array:
        result = self.similarity(few, many)
        result *= self.amplitude
        result += 1
        result += few.trends.T @ many.trends
        if len(few.hints):
            result += (few.hints.T * self.hint_weights) @ many.hints
        return result

    def variance(self, points: Points) -> Array:
        linear = np.square(points.trends).sum(axis=0) + self.hint_weights @ np.square(points.hints)
        return np.asarray(self.amplitude + 1 + linear)

    def whitening(self, points: Points) -> Array:
        """The matrix that makes noisy observations at these points independent."""
        return inverse_cholesky(self.between(points, points) + self.noise * np.eye(len(points)))


def fit_covariance(
    points: Points, scores: Array, weight_medians: Array, hint_medians: Array
) -> Covariance:
    """The most probable weights, given the scores."""
    count, split = len(points), len(weight_medians)
    differences = np.concatenate(
        [
            np.square(points.coordinates[:, :, None] - points.coordinates[:, None]),
            points.labels[:, :, None] != points.labels[:, None],
        ],
        dtype=float,
    ).reshape(split, count * count)
    hints = points.hints.astype(float)
    centre = np.log(np.r_[weight_medians, hint_medians, _AMPLITUDE_MEDIAN, _NOISE_MEDIAN])
    sigmas = np.r_[
        [_WEIGHT_SIGMA] * split, [_HINT_SIGMA] * len(hints), _AMPLITUDE_SIGMA, _NOISE_SIGMA
    ]
    sigmas[len(points.coordinates) - len(hints) : len(points.coordinates)] = _HINT_SIGMA
    trends = points.trends.astype(float)
    fixed = trends.T @ trends + 1

    def loss_and_gradient(logs: Array) -> tuple[float, Array]:
        values = np.exp(logs)
        amplitude, noise = values[-2:]
        shape = np.exp(-values[:split] @ differences).reshape(count, count)
        matrix = amplitude * shape + (hints.T * values[split:-2]) @ hints + fixed
        matrix.flat[:: count + 1] += noise + _MIN_NOISE
        whitening = inverse_cholesky(matrix)
        precision = whitening.T @ whitening
        alpha = precision @ scores
        slope = precision - np.outer(alpha, alpha)
        shaped = (slope * shape).ravel()
        gradient = np.concatenate(
            [
                -amplitude * (differences @ shaped),
                (hints @ slope * hints).sum(axis=1),
                [shaped.sum(), slope.trace()],
            ]
        )
        pull = (logs - centre) / sigmas**2
        loss = (scores @ alpha + (logs - centre) @ pull) / 2 - np.log(whitening.diagonal()).sum()
        return loss, values * gradient / 2 + pull

    result = minimize(
        loss_and_gradient,
        centre,
        jac=True,
        method="L-BFGS-B",
        bounds=np.c_[centre - _MAX_LOG_STEP, centre + _MAX_LOG_STEP],
        options={"maxiter": _FIT_ITERATIONS, "ftol": 1e-4},
    )
    best = np.exp(result.x).astype(np.float32)
    return Covariance(best[:split], best[split:-2], float(best[-2]), float(best[-1]) + _MIN_NOISE)
