"""The default search: a few initial configs, then those with the highest expected improvement."""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np

from tiletune.sampling.candidates import MAX_CANDIDATES, neighbours, random_candidates
from tiletune.sampling.covariance import Covariance, fit_covariance
from tiletune.sampling.features import Features, count_powers_of_two
from tiletune.sampling.posterior import CAPACITY, Posterior, rank_scores, representatives
from tiletune.sampling.prior import Prior
from tiletune.sampling.untried import Untried
from tiletune.sampling.warm_start import WarmStart, covering_rows
from tiletune.spaces.codes import Code, CodeIndex, distinct_rows
from tiletune.spaces.dtypes import Array

_OPENING = 8
_WARM_OPENING = 6
_COVERING = 4
_MIN_SUCCESSES = 3
# Hardware favours powers of two. Each one makes a config e^2.5 times likelier to be among the
# initial configs.
_POWER_OF_TWO_BIAS = 2.5
_REFIT_GROWTH = 1.4
_FITTING_ROWS = 160
_KEPT_ROWS = 224
_MAX_MODELLED_IN_FLIGHT = 64
# In a large space, candidates are drawn afresh around the leaders after this many proposals.
_REDRAW_AFTER = 8
_LEADERS = 32
_PROMISING = 256


class GuidedSearch:
    """Works on codes and costs. Lower is better, and NaN is a failure."""

    def __init__(self, untried: Untried, *, seed: int, priors: Sequence[Prior] = ()) -> None:
        self.legal = legal = untried.legal
        self._rng = np.random.default_rng(seed)
        self.untried = untried
        self._scores_all = legal.exact and len(legal) <= MAX_CANDIDATES
        # Each measured config's position in `_costs`.
        self._measured: dict[Code, int] = {}
        self._costs = np.empty(0)
        self._in_flight: dict[Code, None] = {}
        sample = random_candidates(legal, self._rng, MAX_CANDIDATES)
        self._features = Features(legal.space, sample)
        self._warm = WarmStart(legal.space, priors, self._features, self._rng.spawn(1)[0])
        favourites = self._warm.favourites[legal.allows(self._warm.favourites)]
        self._use_candidates(
            distinct_rows(np.concatenate([sample, favourites], dtype=sample.dtype))
        )
        self._opening = self._opening_order()
        self._opening_size = _WARM_OPENING if len(self._points.hints) else _OPENING
        self._covariance = Covariance(np.empty(0), np.empty(0))
        self._posterior: Posterior | None = None
        self._modelled: list[Code] = []
        self._promising = sample[:0]
        self._refit_at = self._redraw_at = 0.0

    def _use_candidates(self, codes: Array) -> None:
        self._candidates, self._index = codes, CodeIndex(codes)
        self._points = self._warm.points(codes)
        self._taken = np.zeros(len(codes), dtype=bool)
        rows = self._index.rows([*self._measured, *self._in_flight])
        self._taken[rows[rows >= 0]] = True

    def _opening_order(self) -> Array:
        powers = count_powers_of_two(self.legal.space, self._candidates)
        priority = _POWER_OF_TWO_BIAS * powers + self._rng.gumbel(size=len(powers))
        order = np.argsort(-priority)
        if len(self._points.hints):
            return np.concatenate([covering_rows(self._points.hints, _COVERING), order])
        return order

    def reserve(self, code: Code) -> None:
        """Puts a config in flight, unless it is illegal or known."""
        if code in self._measured or code in self._in_flight or not self.untried.take(code):
            return
        self._in_flight[code] = None
        row = int(self._index.rows([code])[0])
        if row >= 0:
            self._taken[row] = True
        if self._posterior and row >= 0 and len(self._modelled) < CAPACITY:
            self._posterior.add(row)
            self._modelled.append(code)
        else:
            self._posterior = None

    def tell(self, code: Code, cost: float) -> None:
        self.reserve(code)
        if code in self._in_flight:
            del self._in_flight[code]
            self._measured[code] = len(self._costs)
            self._costs = np.append(self._costs, cost)

    def ask(self) -> Code | None:
        """Puts the next config in flight. None if none is left."""
        code = self.untried.first()
        if code is None:
            return None
        tried = len(self._measured) + len(self._in_flight)
        if tried < self._opening_size or np.count_nonzero(~np.isnan(self._costs)) < _MIN_SUCCESSES:
            row = self._opening[self._taken[self._opening].argmin()]
        else:
            row = self._most_promising(tried)
        if not self._taken[row]:
            code = tuple(self._candidates[row].tolist())
        self.reserve(code)
        return code

    def _most_promising(self, tried: int) -> int:
        scores = rank_scores(self._costs)
        stale = not self._scores_all and tried >= self._redraw_at
        if self._posterior is None or stale or len(scores) >= self._refit_at:
            self._posterior = self._rebuild(scores)
            self._redraw_at = tried + _REDRAW_AFTER
        # A config in flight gets the last entry.
        positions = [self._measured.get(code, -1) for code in self._modelled]
        gains = self._posterior.expected_improvement(
            np.append(scores, math.nan)[positions], np.append(np.isnan(scores), False)[positions]
        )
        gains[self._taken] = -1
        if not self._scores_all:
            self._promising = self._candidates[np.argsort(-gains)[:_PROMISING]]
        return int(gains.argmax())

    def _rebuild(self, scores: Array) -> Posterior:
        measured = list(self._measured)
        kept = representatives(scores, _KEPT_ROWS, self._rng)
        latest = islice(reversed(self._in_flight), _MAX_MODELLED_IN_FLIGHT)
        self._modelled = [*(measured[position] for position in kept), *latest]
        if not self._scores_all:
            leaders = np.argsort(-scores, kind="stable")[:_LEADERS]
            self._redraw(np.array([measured[position] for position in leaders]))
        rows = self._index.rows(self._modelled)
        if len(scores) >= self._refit_at:
            self._refit_at = len(scores) * _REFIT_GROWTH
            timed = np.flatnonzero(~np.isnan(scores[kept]))
            fitted = timed[representatives(scores[kept[timed]], _FITTING_ROWS, self._rng)]
            points = self._points[rows[fitted]]
            medians = np.insert(
                self._features.prior_weights,
                len(points.coordinates) - len(points.hints),
                self._warm.distance_medians,
            )
            self._covariance = fit_covariance(
                points, scores[kept[fitted]], medians, self._warm.linear_medians
            )
        return Posterior(self._covariance, self._points, rows.tolist())

    def _redraw(self, leaders: Array) -> None:
        parts = [
            np.array(self._modelled),
            self._promising,
            neighbours(self.legal, np.concatenate([leaders, self._promising]), self._rng),
            random_candidates(self.legal, self._rng),
        ]
        self._use_candidates(distinct_rows(np.concatenate(parts, dtype=self.legal.codes.dtype)))
