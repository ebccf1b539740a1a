"""The default search: a few initial configs, then those with the highest expected improvement."""

import math
from itertools import islice

import numpy as np

from tiletune.sampling.across_shapes import likely_winners
from tiletune.sampling.candidates import MAX_CANDIDATES, neighbours, random_candidates
from tiletune.sampling.covariance import Covariance, fit_covariance
from tiletune.sampling.features import Features, Trends, count_powers_of_two
from tiletune.sampling.limits import Expense, LimitModel
from tiletune.sampling.posterior import (
    CAPACITY,
    Posterior,
    rank_scores,
    representatives,
    speed_scores,
)
from tiletune.sampling.prior import NO_LEADS, Leads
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
# The fastest configs seldom have a size at an end of its range, and those at the top often fail.
_MIDDLE, _MIDDLE_BIAS = -0.1, 12.0
# For about this many trials, the search keeps to configs that are likely to run, cheap to try and
# near good ones. Later it has to look elsewhere, since the fastest often lie next to a limit.
_CAUTIOUS_TRIALS = 35
_WORTH_POWER, _PESSIMISM = 3.0, 1.5
# A user's list lies where the kernel is fast already, and there one step can gain or lose much. So
# until there are this many trials for each of its configs, the model trusts only short distances.
_REFINING_TRIALS, _REFINING_ROUGHNESS = 3, 5.0
_REFINING_WORTH_POWER = 0.5
# How far the fit may scale all weights together: some kernels have cliffs along every parameter.
_ROUGHNESS_SIGMA = 0.4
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

    def __init__(self, untried: Untried, *, seed: int, leads: Leads = NO_LEADS) -> None:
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
        self._trends = Trends(legal.space)
        self._limits = LimitModel(self._trends, leads.limits)
        self._refines_until = _REFINING_TRIALS * leads.starts
        self._is_refining = self._refines_until > 0
        self._warm = WarmStart(legal.space, leads.priors, self._features, self._rng.spawn(1)[0])
        favourites = self._warm.favourites[legal.allows(self._warm.favourites)]
        winners = likely_winners(
            legal, self._features, leads.shape, leads.other_shapes, _COVERING, self._rng.spawn(1)[0]
        )
        parts = [sample, favourites, *([np.array(winners)] if winners else [])]
        self._use_candidates(distinct_rows(np.concatenate(parts, dtype=sample.dtype)))
        self._opening_priority = self._draw_opening()
        hints = self._points.hints
        self._first_rows = self._index.rows(winners).tolist()
        if len(hints) and not winners:
            self._first_rows = covering_rows(hints, _COVERING)
        self._opening_size = _WARM_OPENING if len(self._points.hints) else _OPENING
        self._covariance = Covariance(np.empty(0), np.empty(0))
        self._posterior: Posterior | None = None
        self._modelled: list[Code] = []
        self._promising = sample[:0]
        self._refit_at = self._redraw_at = 0.0

    def _use_candidates(self, codes: Array) -> None:
        self._candidates, self._index = codes, CodeIndex(codes)
        self._points = self._warm.points(codes)
        self._places = self._trends.of(codes)
        self._taken = np.zeros(len(codes), dtype=bool)
        rows = self._index.rows([*self._measured, *self._in_flight])
        self._taken[rows[rows >= 0]] = True

    def _draw_opening(self) -> Array:
        """The logarithm of each candidate's chance to be among the initial configs, with noise."""
        powers = count_powers_of_two(self.legal.space, self._candidates)
        sizes = self._places[:, 1:][:, self._trends.is_size]
        off_middle = np.square(sizes - _MIDDLE).sum(axis=1)
        noise = self._rng.gumbel(size=len(powers))
        return np.asarray(_POWER_OF_TWO_BIAS * powers - _MIDDLE_BIAS * off_middle + noise)

    def _next_of_opening(self) -> int:
        for row in (each for each in self._first_rows if not self._taken[each]):
            return int(row)
        worth = _WORTH_POWER * np.log(self._limits.worth(self._places))
        return int(np.where(self._taken, -np.inf, self._opening_priority + worth).argmax())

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

    def tell(self, code: Code, cost: float, expense: Expense | None = None) -> None:
        self.reserve(code)
        if code in self._in_flight:
            del self._in_flight[code]
            self._measured[code] = len(self._costs)
            self._costs = np.append(self._costs, cost)
            self._limits.add(np.array(code), failed=math.isnan(cost), expense=expense or Expense())

    def ask(self) -> Code | None:
        """Puts the next config in flight. None if none is left."""
        code = self.untried.first()
        if code is None:
            return None
        tried = len(self._measured) + len(self._in_flight)
        if tried < self._opening_size or np.count_nonzero(~np.isnan(self._costs)) < _MIN_SUCCESSES:
            row = self._next_of_opening()
        else:
            row = self._most_promising(tried)
        if not self._taken[row]:
            code = tuple(self._candidates[row].tolist())
        self.reserve(code)
        return code

    def _most_promising(self, tried: int) -> int:
        if self._is_refining and tried >= self._refines_until:
            self._is_refining, self._refit_at = False, 0
        scores = (speed_scores if self._is_refining else rank_scores)(self._costs)
        stale = not self._scores_all and tried >= self._redraw_at
        if self._posterior is None or stale or len(scores) >= self._refit_at:
            self._posterior = self._rebuild(scores)
            self._redraw_at = tried + _REDRAW_AFTER
        # A config in flight gets the last entry.
        positions = [self._measured.get(code, -1) for code in self._modelled]
        caution = 1 / (1 + (tried / _CAUTIOUS_TRIALS) ** 4)
        gains = self._posterior.expected_improvement(
            np.append(scores, math.nan)[positions],
            np.append(np.isnan(scores), False)[positions],
            _PESSIMISM * (1 if self._is_refining else caution),
        )
        if (power := _REFINING_WORTH_POWER if self._is_refining else _WORTH_POWER * caution) > 0.05:
            gains = gains * self._limits.worth(self._places) ** power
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
                self._features.rougher_weights(_REFINING_ROUGHNESS if self._is_refining else 1),
                len(points.coordinates) - len(points.hints),
                self._warm.distance_medians,
            )
            self._covariance = fit_covariance(
                points, scores[kept[fitted]], medians, self._warm.linear_medians, _ROUGHNESS_SIGMA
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
