"""The default search: a few initial configs, then those with the highest expected improvement."""

import math
from itertools import islice

import numpy as np

from tiletune.sampling.across_shapes import likely_winners
from tiletune.sampling.candidates import MAX_CANDIDATES, neighbours, random_candidates
from tiletune.sampling.covariance import Covariance, fit_covariance
from tiletune.sampling.features import Features
from tiletune.sampling.limits import Expense, LimitModel
from tiletune.sampling.posterior import (
    CAPACITY,
    Posterior,
    expected_improvement,
    representatives,
    scores_of,
)
from tiletune.sampling.prior import NO_LEADS, Leads
from tiletune.sampling.untried import Untried
from tiletune.sampling.warm_start import WarmStart, covering_rows
from tiletune.spaces.codes import Code, CodeIndex, distinct_rows
from tiletune.spaces.dtypes import Array

_OPENING = 5
_COVERING = 4
_MIN_SUCCESSES = 3
# Hardware favours powers of two. Each one adds this to the log-odds that a config is among the
# initial ones, and this to its expected score.
_OPENING_POWER_OF_TWO, _POWER_OF_TWO_SCORE = 3.0, 0.2
# The initial configs lie near the middle of each size's range, where few fail. This is for each
# squared doubling, so it hardly matters in a narrow range.
_OPENING_MIDDLE = 1.2
# Where configs hit limits, those further from the middle than the leader are mostly slow too. This
# is what a squared doubling takes off a score, times the share of trials that have hit one.
_CAUTION = 1.0
# Away from the leader, a trial has to be likelier to run and cheaper than it need be next to it.
_WORTH_POWER = 2.0
# The model is smooth, and so overlooks a peak next to a cliff. Once the leader is worth refining,
# every few trials are kept to those of its neighbours that have more than a slim chance to run.
_REFINING_FROM, _REFINING_EVERY, _HOPELESS = 25, 3, 0.1
# In the other trials, only a gain beyond this many deviations of the scores counts. Otherwise they
# too would be spent among leaders that are all but level.
_MARGIN = 0.4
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
        self._layout = self._features.layout
        self._limits = LimitModel(self._layout, leads.limits)
        self._starts = leads.starts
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
        self._covariance = Covariance(np.empty(0), np.empty(0))
        self._posterior: Posterior | None = None
        self._modelled: list[Code] = []
        self._promising = sample[:0]
        self._refit_at = self._redraw_at = 0.0

    def _use_candidates(self, codes: Array) -> None:
        self._candidates, self._index = codes, CodeIndex(codes)
        self._points = self._warm.points(codes)
        self._limits.use_candidates(codes)
        self._powers = self._layout.powers_of_two(codes)
        self._off_middle = self._layout.off_middle(codes)
        self._taken = np.zeros(len(codes), dtype=bool)
        rows = self._index.rows([*self._measured, *self._in_flight])
        self._taken[rows[rows >= 0]] = True

    def _draw_opening(self) -> Array:
        """The logarithm of each candidate's chance to be among the initial configs, with noise."""
        odds = _OPENING_POWER_OF_TWO * self._powers - _OPENING_MIDDLE * self._off_middle
        return np.asarray(odds + self._rng.gumbel(size=len(odds)))

    def _next_of_opening(self) -> int:
        for row in (each for each in self._first_rows if not self._taken[each]):
            return int(row)
        worth = _WORTH_POWER * np.log(self._limits.forecast().worth)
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
        if tried < _OPENING or np.count_nonzero(~np.isnan(self._costs)) < _MIN_SUCCESSES:
            row = self._next_of_opening()
        else:
            row = self._most_promising(tried)
        if not self._taken[row]:
            code = tuple(self._candidates[row].tolist())
        self.reserve(code)
        return code

    def _most_promising(self, tried: int) -> int:
        scores = scores_of(self._costs)
        stale = not self._scores_all and tried >= self._redraw_at
        if self._posterior is None or stale or len(scores) >= self._refit_at:
            self._posterior = self._rebuild(scores)
            self._redraw_at = tried + _REDRAW_AFTER
        # A config in flight gets the last entry.
        positions = [self._measured.get(code, -1) for code in self._modelled]
        gain, deviation = self._posterior.predict(
            np.append(scores, math.nan)[positions],
            np.append(np.isnan(scores), False)[positions],
            expected=_POWER_OF_TWO_SCORE * self._powers,
        )
        leader = list(self._measured)[int(np.nanargmax(scores))]
        further = self._off_middle - self._layout.off_middle(np.array([leader]))
        forecast = self._limits.forecast()
        gain -= _CAUTION * forecast.pressure * further.clip(min=0)
        worth = forecast.worth
        is_open = ~self._taken & (forecast.chance > _HOPELESS)
        is_open &= self._refines(tried) and self._layout.is_near(self._candidates, leader)
        if not is_open.any():
            is_open, worth = ~self._taken, worth**_WORTH_POWER
            # Where configs fail the model stays ignorant, which must not draw the search there.
            gain, deviation = gain - _MARGIN, deviation * forecast.chance
        promise = expected_improvement(gain, deviation) * worth
        promise[~is_open] = -1
        if not self._scores_all:
            self._promising = self._candidates[np.argsort(-promise)[:_PROMISING]]
        return int(promise.argmax())

    def _refines(self, tried: int) -> bool:
        """A user's list lies where the kernel is fast already, so its best is refined at once."""
        if tried < _REFINING_EVERY * self._starts:
            return True
        return tried >= _REFINING_FROM and tried % _REFINING_EVERY == 0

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
