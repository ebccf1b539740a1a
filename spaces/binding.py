"""Binds a space's parameters one at a time, and applies each rule as soon as it can be decided.

Partial configs are arrays of codes with one line for each parameter bound so far, in the order of
binding, and one column for each config.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tiletune.common.errors import unknown
from tiletune.spaces.deadline import Deadline, Pacer
from tiletune.spaces.dtypes import Array
from tiletune.spaces.space import Rule, Space

# Given a parameter's line and an entry for each of its values, returns an entry for each config.
Lookup = Callable[[int, Array], Array]

_MAX_REMEMBERED = 1 << 24
_UNKNOWN = -1


def _lookup(codes: Array, line: int, entries: Array) -> Array:
    return np.asarray(entries.take(codes[line]))


def _lookup_extended(codes: Array, size: int, line: int, entries: Array) -> Array:
    """As if each config had been extended by each of `size` values, without building those."""
    extended = np.empty((size, codes.shape[1]), dtype=entries.dtype)
    extended[:] = entries.take(codes[line]) if line < len(codes) else entries[:, None]
    return extended.reshape(-1)


class Check:
    """A rule, which may be a slow Python function: it is not asked the same thing twice."""

    def __init__(self, space: Space, rule: Rule, bound: list[int], deadline: Deadline) -> None:
        self.name = rule.name
        self._pacer = Pacer(rule.name, deadline)
        self._space, self._rule = space, rule
        behind = space.parameters_behind(rule.reads)
        parameters = [space.parameters[position] for position in bound]
        self._inputs = {line: each for line, each in enumerate(parameters) if each.name in behind}
        self._shape = [len(each.values) for each in self._inputs.values()]
        combinations = math.prod(self._shape)
        repeats = combinations < math.prod(len(each.values) for each in parameters)
        remembers = repeats and combinations <= _MAX_REMEMBERED
        self._verdicts = np.full(combinations, _UNKNOWN, dtype=np.int8) if remembers else None

    def holds(self, lookup: Lookup) -> Array:
        if self._verdicts is None:
            return self._evaluate(lookup)
        keys = sum(
            lookup(line, np.arange(self._shape[i]) * math.prod(self._shape[i + 1 :]))
            for i, line in enumerate(self._inputs)
        )
        verdicts = self._verdicts.take(keys)
        if (verdicts == _UNKNOWN).any():
            new = np.unique(np.compress(verdicts == _UNKNOWN, keys))
            codes = dict(zip(self._inputs, np.unravel_index(new, self._shape), strict=True))
            self._verdicts[new] = self._evaluate(lambda line, entries: entries[codes[line]])
            verdicts = self._verdicts.take(keys)
        return verdicts.view(bool)

    def _evaluate(self, lookup: Lookup) -> Array:
        columns = {each.name: lookup(line, each.column) for line, each in self._inputs.items()}

        def evaluate(rows: slice) -> Array:
            return self._space.satisfied(self._rule, {n: each[rows] for n, each in columns.items()})

        return self._pacer.apply(evaluate, len(next(iter(columns.values()))))


@dataclass(frozen=True)
class BindingStep:
    """Binds one parameter. `completions` is the number of ways to bind all the later ones."""

    position: int
    size: int
    checks: tuple[Check, ...]
    completions: int

    def extend(self, codes: Array, refused: dict[str, int]) -> Array:
        """Extends each config by every value, and keeps those that pass."""
        values = np.arange(self.size, dtype=codes.dtype)
        if not self.checks:
            return np.vstack([np.tile(codes, self.size), values.repeat(codes.shape[1])])
        keep = self._passing(self.checks[0], partial(_lookup_extended, codes, self.size), refused)
        value, parent = np.divmod(keep, codes.shape[1])
        return self.filter(np.vstack([codes.take(parent, axis=1), values[value]]), refused, start=1)

    def filter(self, codes: Array, refused: dict[str, int], *, start: int = 0) -> Array:
        """Keeps the configs that pass, given that they already bind this step's parameter."""
        for check in self.checks[start:]:
            if codes.shape[1]:
                codes = codes.take(self._passing(check, partial(_lookup, codes), refused), axis=1)
        return codes

    def _passing(self, check: Check, lookup: Lookup, refused: dict[str, int]) -> Array:
        verdicts = check.holds(lookup)
        keep = np.flatnonzero(verdicts)
        refused[check.name] += (len(verdicts) - len(keep)) * self.completions
        return keep


def plan_steps(space: Space, deadline: Deadline) -> list[BindingStep]:
    """Completes next the rule whose unbound parameters have the fewest combinations.

    Rules that read no parameter are left out.
    """
    sizes = [len(parameter.values) for parameter in space.parameters]
    waiting = [(rule, needs) for rule in space.rules if (needs := _positions_behind(space, rule))]
    bound: list[int] = []
    steps = []
    while unbound := set(range(len(sizes))).difference(bound):
        wanted = min(
            (needs & unbound for _, needs in waiting),
            key=lambda positions: math.prod(sizes[position] for position in positions),
            default=unbound,
        )
        # The largest comes last, where its values are tested without being stored.
        bound.append(min(sorted(wanted), key=sizes.__getitem__))
        unbound.remove(bound[-1])
        checks = tuple(
            Check(space, rule, bound, deadline) for rule, needs in waiting if not needs & unbound
        )
        waiting = [(rule, needs) for rule, needs in waiting if needs & unbound]
        completions = math.prod(sizes[position] for position in unbound)
        steps.append(BindingStep(bound[-1], sizes[bound[-1]], checks, completions))
    return steps


def _positions_behind(space: Space, rule: Rule) -> set[int]:
    behind = space.parameters_behind(rule.reads)
    for name in sorted(behind.difference(space.names)):
        raise unknown(f"parameter in rule {rule.name}:", name, space.names)
    return {space.names.index(name) for name in behind}
