"""Lets a race be won by a metric, with the statistics that it applies to times."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import median

from tiletune.execution.estimates import typical_time
from tiletune.execution.race import Launcher, RaceResult, take_turns
from tiletune.execution.timing import collect_samples
from tiletune.spaces.dtypes import Array


@dataclass(frozen=True)
class Scoring:
    """`score` takes a contestant's number, its milliseconds and its watts, if those are measured.

    It gives a positive number that the race takes for the time: lower is better, and it is about
    as large as the milliseconds that one turn takes. With `power_seconds`, a turn is a window.
    """

    score: Callable[[int, float, float | None], float]
    power_seconds: float | None = None


@dataclass(frozen=True)
class Turns:
    """`scores` has a row for each round. The rest is typical of each contestant, by its number."""

    scores: Array
    times_ms: list[float]
    watts: dict[int, float]


class ScoredLaunches:
    """Gives a race scores, and remembers what they came from. With no scoring, they are times."""

    def __init__(
        self, scoring: Scoring | None, launch: Launcher, power: Callable[[int, float], float]
    ) -> None:
        self._scoring, self._launch, self._power = scoring, launch, power
        self._times: dict[int, list[float]] = defaultdict(list)
        self._watts: dict[int, list[float]] = defaultdict(list)
        self.watts: dict[int, float] = {}

    def launch(self, number: int) -> float:
        if self._scoring is None:
            return self._launch(number)
        watts = None
        if seconds := self._scoring.power_seconds:
            watts = self._power(number, seconds)
            self._watts[number].append(watts)
            time_ms = typical_time(collect_samples(lambda: self._launch(number), None))
        else:
            time_ms = self._launch(number)
        self._times[number].append(time_ms)
        return self._scoring.score(number, time_ms, watts)

    def turns(self, count: int) -> Turns:
        scores = take_turns(self.launch, count)
        times = [typical_time(self._times.get(n) or scores[:, n]) for n in range(count)]
        return Turns(scores, times, {number: median(e) for number, e in self._watts.items()})

    def in_times(self, result: RaceResult, baseline: int | None) -> RaceResult:
        """Puts times in place of the scores, and fills in `watts`.

        Only the final's turns count, since those that won the heat are partly luck.
        """
        if self._scoring is None:
            return result
        final = slice(-len(result.winner_samples), None)
        self.watts = {number: median(each[final]) for number, each in self._watts.items()}
        return replace(
            result,
            winner_samples=self._times[result.winner][final],
            baseline_samples=None if baseline is None else self._times[baseline][final],
        )
