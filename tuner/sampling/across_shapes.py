"""Predicts, from all of a kernel's other shapes at once, which configs to try first at this one.

It is one Gaussian process over pairs of a shape and a config. Each shape has a level of its own,
so only the ratios of times at one shape are learnt from, and two trials there already count.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from tiletune.sampling.covariance import Covariance
from tiletune.sampling.features import Features
from tiletune.sampling.prior import OtherShape, Prior, nearest_position
from tiletune.spaces.codes import Code
from tiletune.spaces.dtypes import Array
from tiletune.spaces.enumeration import LegalSet
from tiletune.spaces.shapes import Shape

# Over this many doublings of an extent, of a product of two, or of an extent's alignment, what is
# known of one shape fades to a third.
_EXTENT_REACH, _PRODUCT_REACH, _ALIGNMENT_REACH = 6.0, 8.0, 8.0
_MAX_ALIGNMENT = 32
_MAX_PAIRS = 15
# Variances, as shares of the part that varies with the shape: of what all shapes share, and of
# what one config shares with no other.
_SHARED_BY_SHAPES, _OWN_TO_CONFIG = 0.5, 0.3
# Standard deviations of the logarithm of a time: between configs, of noise, and of a shape's level.
_SPREAD, _NOISE, _LEVEL = 0.25, 0.03, 5.0
_FAILURE_SLOWDOWN = 8.0
_MAX_TRIALS_OF_A_SHAPE, _MAX_TRIALS = 40, 800
_DRAWS = 256


def shape_places(shapes: Sequence[Shape]) -> Array:
    """A row for each shape. Shapes that lie close together tend to have the same winners."""
    extents = np.array(shapes, dtype=float).reshape(len(shapes), -1)
    logs = np.log2(extents)
    pairs = list(combinations(range(logs.shape[1]), 2))[:_MAX_PAIRS]
    products = [(logs[:, a] + logs[:, b]) / _PRODUCT_REACH for a, b in pairs]
    alignments = np.log2(np.gcd((extents % _MAX_ALIGNMENT).astype(int), _MAX_ALIGNMENT))
    return np.column_stack([logs / _EXTENT_REACH, *products, alignments / _ALIGNMENT_REACH])


def likely_winners(
    legal: LegalSet,
    features: Features,
    shape: Shape,
    others: Sequence[OtherShape],
    count: int,
    rng: np.random.Generator,
) -> list[Code]:
    """Configs that passed elsewhere. Each is the best to add, given that those before are tried."""
    places: dict[Code, int] = {}
    sources: list[int] = []
    configs, slowdowns, passed = [], [], set()
    for number, other in enumerate(others):
        for code, slowdown in _slowdowns(legal, other.results)[: _MAX_TRIALS - len(sources)]:
            sources.append(number)
            configs.append(places.setdefault(code, len(places)))
            slowdowns.append(slowdown or _FAILURE_SLOWDOWN)
            passed |= {configs[-1]} if slowdown else set()
    if not passed:
        return []
    codes = np.array(list(places))
    offered = np.array(sorted(passed))
    offered = offered[legal.allows(codes[offered])]
    if not len(offered):
        return []
    shapes = shape_places([*(each.shape for each in others), shape])
    of_shapes = _SPREAD**2 * (_SHARED_BY_SHAPES + np.exp(-cdist(shapes, shapes)))
    points = features.of(codes)
    covariance = Covariance(features.prior_weights, np.empty(0))
    of_configs = covariance.similarity(points, points) + _OWN_TO_CONFIG * np.eye(len(codes))
    known = of_shapes[np.ix_(sources, sources)] * of_configs[np.ix_(configs, configs)]
    known += _LEVEL**2 * np.equal.outer(sources, sources) + _NOISE**2 * np.eye(len(sources))
    factor = np.linalg.cholesky(known)
    cross = of_shapes[sources, -1][:, None] * of_configs[configs][:, offered]
    whitened = solve_triangular(factor, cross, lower=True)
    # Just how slow a slow config is should not sway the fit.
    mean = whitened.T @ solve_triangular(factor, np.log1p(np.log(slowdowns)), lower=True)
    spread = of_shapes[-1, -1] * of_configs[np.ix_(offered, offered)] - whitened.T @ whitened
    chosen = _complementary(mean, spread, count, rng)
    return [tuple(code) for code in codes[offered[chosen]].tolist()]


def _slowdowns(legal: LegalSet, results: Prior) -> list[tuple[Code, float | None]]:
    """Each time over the shape's best, and None for a failure."""
    best = min(filter(None, results.times_ms), default=None)
    found: dict[Code, float | None] = {}
    pairs = zip(results.configs, results.times_ms, strict=True)
    for config, time_ms in sorted(pairs, key=lambda pair: pair[1] or np.inf):
        code = legal.codec.encode(config) or tuple(
            nearest_position(each, config.get(each.name)) for each in legal.space.parameters
        )
        if best and min(code, default=-1) >= 0:
            found.setdefault(code, time_ms and time_ms / best)
    listed = list(found.items())
    # The fastest half, and a spread of the rest.
    half = _MAX_TRIALS_OF_A_SHAPE // 2
    return listed[:half] + listed[half :: max(len(listed) // half - 1, 1)][:half]


def _complementary(mean: Array, spread: Array, count: int, rng: np.random.Generator) -> list[int]:
    """Greedily, those that make the least of their times smallest on average."""
    factor = np.linalg.cholesky(spread + _NOISE**2 * np.eye(len(mean)))
    noise = factor @ rng.standard_normal((len(mean), _DRAWS))
    draws = mean[:, None] + np.hstack([noise, -noise])
    chosen: list[int] = []
    for _ in range(min(count, len(mean))):
        expected = np.minimum(draws, draws[chosen].min(axis=0, initial=np.inf)).mean(axis=1)
        expected[chosen] = np.inf
        chosen.append(int(expected.argmin()))
    return chosen
