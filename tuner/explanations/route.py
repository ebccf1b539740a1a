"""Chooses the configs between a start and the winner, and their order."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from tiletune.explanations.evidence import Evidence, Point
from tiletune.spaces.config import Config
from tiletune.spaces.space import Rule, Space, column_of

# The parameters that have the winner's value so far.
Moved = frozenset[str]

# Among this many parameters, every order is considered. Any others move last.
_MAX_ORDERED = 12


@dataclass(frozen=True)
class Route:
    evidence: Evidence
    start: Point
    winner: Point

    @cached_property
    def names(self) -> list[str]:
        """The parameters that differ. The one that the winner would miss most comes first."""
        differing = [name for name, value in self.winner.items() if self.start[name] != value]
        return sorted(differing, key=lambda name: -self._missed(name))

    def point(self, moved: Iterable[str]) -> Point:
        return {**self.start, **{name: self.winner[name] for name in moved}}

    def without(self, undone: Iterable[str]) -> Point:
        return {**self.winner, **{name: self.start[name] for name in undone}}

    def _missed(self, name: str) -> float:
        trial = self.evidence.passed(self.without([name]))
        return self.evidence.log_loss(trial) if trial else 0.0

    def measured(self) -> list[Moved]:
        """The longest way through configs that have passed."""
        if not self.names:
            return [frozenset()]
        points = (self.evidence.point(each.config) for each in self.evidence.valued)
        return self._longest(
            frozenset(name for name in self.names if point[name] == self.winner[name])
            for point in points
            if point and all(v in (self.start[n], self.winner[n]) for n, v in point.items())
        )

    def planned(self, space: Space) -> list[Moved]:
        """The longest way through legal configs that are not known to fail."""
        first = self.names[:_MAX_ORDERED]
        sizes = range(len(first) + 1)
        subsets = [frozenset(e) for size in sizes for e in itertools.combinations(first, size)]
        subsets += [frozenset(self.names[:n]) for n in range(len(first) + 1, len(self.names))]
        points = [self.point(each) for each in subsets]
        return self._longest(
            moved
            for moved, point, is_legal in zip(subsets, points, _legal(space, points), strict=True)
            if is_legal and (self.evidence.passed(point) or not self.evidence.find(point))
        )

    def _longest(self, usable: Iterable[Moved]) -> list[Moved]:
        """With the most steps, the fewest parameters have to move together."""
        ends = frozenset[str](), frozenset(self.names)
        nodes = sorted({*usable, *ends}, key=lambda each: (len(each), sorted(each)))
        has = np.array([[name in each for name in self.names] for each in nodes], dtype=bool)

        def beyond(place: int) -> np.ndarray:
            return place + 1 + np.flatnonzero(has[place + 1 :, has[place]].all(axis=1))

        steps_left = np.zeros(len(nodes), dtype=int)
        for place in reversed(range(len(nodes) - 1)):
            steps_left[place] = steps_left[beyond(place)].max() + 1
        way = [0]
        while left := steps_left[way[-1]]:
            choices = [int(each) for each in beyond(way[-1]) if steps_left[each] == left - 1]
            way.append(min(choices, key=self._preference(nodes, nodes[way[-1]])))
        return [nodes[place] for place in way]

    def _preference(self, nodes: Sequence[Moved], now: Moved) -> Callable[[int], tuple[float, ...]]:
        def key(place: int) -> tuple[float, ...]:
            moving, trial = nodes[place] - now, self.evidence.passed(self.point(nodes[place]))
            loss = self.evidence.log_loss(trial) if trial else np.inf
            return -max(map(self._missed, moving)), loss, min(map(self.names.index, moving))

        return key

    def why_together(self, before: Moved, after: Moved) -> str:
        """What stands in the way of moving each of a step's parameters alone."""
        evidence, obstacles = self.evidence, dict[str, list[str]]()
        for name in (each for each in self.winner if each in after - before):
            point = self.point(before | {name})
            if broken := broken_rules(evidence.space, point):
                obstacle = f"breaks the rule {broken[0].name}"
            elif trial := evidence.find(point):
                obstacle = evidence.fault(trial)
            else:
                obstacle = "was not measured"
            obstacles.setdefault(obstacle, []).append(name)
        said = (f"{' or '.join(names)} alone {obstacle}" for obstacle, names in obstacles.items())
        return f"These move together, since {'; '.join(said)}."


def broken_rules(space: Space | None, point: Point) -> list[Rule]:
    """A value need not be in its list. A space that is only a list of configs has no rules."""
    if space is None or space.listed is not None or None in point.values():
        return []
    columns = {name: column_of((v,)) for name, v in cast(Config, point).items()}
    return [rule for rule in space.rules if not space.satisfied(rule, columns)[0]]


def _legal(space: Space, points: Sequence[Point]) -> np.ndarray:
    configs = cast(Sequence[Config], points)
    listed = [all(c[each.name] in each.values for each in space.parameters) for c in configs]
    legal = np.array(listed)
    columns = {name: column_of(tuple(each[name] for each in configs)) for name in space.names}
    for rule in space.rules:
        legal &= space.satisfied(rule, columns)
    return legal
