"""A search space: parameters, the values derived from them, and named rules."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tiletune.common.errors import InputError, unknown
from tiletune.spaces.config import Config, Value
from tiletune.spaces.dtypes import Array

Columns = dict[str, Array]


def column_of(values: tuple[Value, ...]) -> Array:
    """An array that keeps each value's type, where NumPy would turn 1 into "1" or 1.0."""
    return np.array(values, dtype=None if len(set(map(type, values))) == 1 else object)


def _argument_names(function: Callable[..., Any]) -> tuple[str, ...]:
    parameters = inspect.signature(function).parameters.values()
    return tuple(each.name for each in parameters if each.kind is not each.VAR_POSITIONAL)


@dataclass(frozen=True)
class Parameter:
    name: str
    values: tuple[Value, ...]

    @cached_property
    def column(self) -> Array:
        return column_of(self.values)

    def read(self, given: Value) -> Value:
        """The value that the user meant by `given`, which may be its text."""
        for spelling in (str, lambda value: str(value).lower()):
            for value in self.values:
                if spelling(value) == spelling(given):
                    return value
        for kind in (int, float):
            if all(type(value) is kind for value in self.values):
                return self._read_number(kind, given)
        raise unknown(f"value of {self.name}", given, map(str, self.values))

    def _read_number(self, kind: type[int | float], given: Value) -> Value:
        try:
            number = kind(str(given))
        except ValueError:
            wanted = "a whole number" if kind is int else "a number"
            raise InputError(f"{self.name} must be {wanted}, and is {given!r}.") from None
        # Rules compute in 64 bits, and multiply parameters with one another.
        if number not in self.values and not abs(number) < 2**31:
            raise InputError(f"{self.name}={given} is out of range.")
        return number


@dataclass(frozen=True)
class Derived:
    """A value that is computed and not searched.

    `compute` gets one column for each of `reads`, which default to its own argument names.
    A hidden value serves rules and kernels, and stays out of configs.
    """

    name: str
    compute: Callable[..., Any]
    reads: tuple[str, ...] = ()
    hidden: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "reads", self.reads or _argument_names(self.compute))


def hidden_values(**computations: Callable[..., Any]) -> tuple[Derived, ...]:
    return tuple(Derived(name, compute, hidden=True) for name, compute in computations.items())


@dataclass(frozen=True)
class Rule:
    """A condition that legal configs meet.

    `holds` gets one column for each of `reads`, which default to its own argument names.
    `fallback` is what a compiler uses in place of a config that breaks the rule.
    """

    name: str
    reason: str
    holds: Callable[..., Any]
    reads: tuple[str, ...] = ()
    fallback: Mapping[str, Value] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "reads", self.reads or _argument_names(self.holds))


@dataclass(frozen=True)
class Space:
    """A derived value may read parameters and earlier derived values; a rule may read any.

    `listed` has a row of codes for each legal config, where its one rule is a list of them.
    A config leaves out a parameter that has its `implied` value, so that it keeps its name in the
    database when the space gains that parameter.
    """

    parameters: tuple[Parameter, ...]
    rules: tuple[Rule, ...] = ()
    derived: tuple[Derived, ...] = ()
    listed: Array | None = field(default=None, compare=False)
    implied: Mapping[str, Value] = field(default_factory=dict, compare=False)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def searched_names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.parameters if len(each.values) > 1)

    @property
    def total(self) -> int:
        return math.prod(len(parameter.values) for parameter in self.parameters)

    @cached_property
    def _derived_by_name(self) -> dict[str, Derived]:
        return {derived.name: derived for derived in self.derived}

    def parameters_behind(self, names: tuple[str, ...]) -> frozenset[str]:
        """The parameters that must be bound before these columns can be computed."""
        behind: set[str] = set()
        for name in names:
            derived = self._derived_by_name.get(name)
            behind |= self.parameters_behind(derived.reads) if derived else {name}
        return frozenset(behind)

    def column(self, name: str, columns: Columns) -> Array:
        """A parameter's or a derived value's column. Derived ones are added to `columns`."""
        if name not in columns:
            derived = self._derived_by_name[name]
            columns[name] = self._call(derived.compute, derived.reads, columns)
        return columns[name]

    def satisfied(self, rule: Rule, columns: Columns) -> Array:
        return self._call(rule.holds, rule.reads, columns).astype(bool, copy=False)

    def _call(
        self, function: Callable[..., Any], reads: tuple[str, ...], columns: Columns
    ) -> Array:
        # A config that one rule refuses may well divide by zero in another.
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(function(*(self.column(name, columns) for name in reads)))
        except ValueError as error:
            # NumPy's own advice, to use any() or all(), would give a wrong rule.
            if "truth value of an array" in str(error):
                error.add_note("A rule gets whole columns: use &, | and np.where, not and, or, if.")
            raise
        return np.broadcast_to(result, len(next(iter(columns.values()), [0])))

    def _single_row(self, config: Mapping[str, Value]) -> Columns:
        return {name: np.array([config[name]]) for name in self.names}

    def complete(self, config: Mapping[str, Value], *, hidden: bool = False) -> Config:
        """The config's parameters, followed by the values derived from them."""
        config = {**self.implied, **config}
        columns = self._single_row(config)
        stated = (name for name in self.names if config[name] != self.implied.get(name))
        return {name: config[name] for name in stated} | {
            derived.name: self.column(derived.name, columns).tolist()[0]
            for derived in self.derived
            if hidden or not derived.hidden
        }

    def violations(self, config: Mapping[str, Value]) -> list[Rule]:
        """The rules that a config breaks, an unlisted value included; none if it is legal."""
        config = {**self.implied, **config}
        columns = self._single_row(config)
        broken = [rule for rule in self.rules if not self.satisfied(rule, columns)[0]]
        return broken + [
            _listed_values_rule(parameter)
            for parameter in self.parameters
            if config[parameter.name] not in parameter.values
        ]

    def __contains__(self, config: Mapping[str, Value]) -> bool:
        config = {**self.implied, **config}
        listed = all(config.get(each.name) in each.values for each in self.parameters)
        return listed and not self.violations(config)


def _listed_values_rule(parameter: Parameter) -> Rule:
    return Rule(
        "listed_values",
        f"{parameter.name} must be one of {', '.join(map(str, parameter.values))}.",
        lambda column: np.isin(column, parameter.column),
        reads=(parameter.name,),
    )
