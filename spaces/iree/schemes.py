"""One space for an op that the compiler can lower in ways that have different parameters."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tiletune.spaces.config import Config, Value
from tiletune.spaces.dtypes import Array
from tiletune.spaces.iree.attributes import CompilationInfo, Tuning
from tiletune.spaces.iree.root_ops import FusedOp
from tiletune.spaces.space import Derived, Parameter, Rule, Space

_OWN_VALUES = "A scheme has values of its own, and leaves out the parameters of the others."


def any_of(**tunings: Tuning | None) -> Tuning:
    """By the names of their schemes. One that is None does not suit the op."""
    given = {name: each for name, each in tunings.items() if each}
    return Schemes(given) if len(given) > 1 else next(iter(given.values()))


@dataclass(frozen=True)
class Schemes(Tuning):
    """The parameter `scheme` picks a tuning. A config of the first is just as it would be alone.

    Where a scheme lacks a parameter, that takes an implied value, and so stays out of its configs.
    """

    tunings: Mapping[str, Tuning]

    @cached_property
    def _spaces(self) -> dict[str, Space]:
        return {scheme: each.space for scheme, each in self.tunings.items()}

    @cached_property
    def _values(self) -> dict[str, dict[str, tuple[Value, ...]]]:
        """By parameter, its values in each scheme that has it or derives it as a constant."""
        found: dict[str, dict[str, tuple[Value, ...]]] = {}
        for scheme, space in self._spaces.items():
            for parameter in space.parameters:
                found.setdefault(parameter.name, {})[scheme] = parameter.values
        for scheme, space in self._spaces.items():
            for each in space.derived:
                if each.name in found and not each.hidden:
                    found[each.name][scheme] = (each.compute(),)
        return found

    @cached_property
    def _implied(self) -> dict[str, Value]:
        implied: dict[str, Value] = {"scheme": next(iter(self.tunings))}
        for name, values in self._values.items():
            if len(values) < len(self.tunings):
                implied[name] = "unused" if isinstance(next(iter(values.values()))[0], str) else 0
        for space in self._spaces.values():
            implied |= space.implied
        return implied

    @cached_property
    def space(self) -> Space:
        parameters, rules = [Parameter("scheme", tuple(self.tunings))], []
        for name, own in self._values.items():
            allowed = {each: own.get(each) or (self._implied[name],) for each in self.tunings}
            values = tuple(sorted({value for each in allowed.values() for value in each}))
            parameters.append(Parameter(name, values))
            holds = partial(_has_own_value, allowed)
            rules.append(Rule("scheme_values", _OWN_VALUES, holds, ("scheme", name)))
        shown = (e.name for space in self._spaces.values() for e in space.derived if not e.hidden)
        derived = (self._derived(name) for name in dict.fromkeys(shown) if name not in self._values)
        return Space(
            tuple(parameters), (*rules, *self._rules()), tuple(derived), implied=self._implied
        )

    def _rules(self) -> Iterator[Rule]:
        for place, (scheme, space) in enumerate(self._spaces.items()):
            for rule in space.rules:
                names = sorted(space.parameters_behind(rule.reads))
                yield replace(
                    rule,
                    name=f"{scheme}_{rule.name}" if place else rule.name,
                    holds=partial(_holds_in, scheme, space, rule, names),
                    reads=("scheme", *names),
                )

    def _derived(self, name: str) -> Derived:
        spaces = self._spaces
        names = sorted({n for each in spaces.values() for n in each.parameters_behind((name,))})

        def compute(chosen: Array, *columns: Array) -> Any:
            own = [e.column(name, dict(zip(names, columns, strict=True))) for e in spaces.values()]
            return np.select([chosen == each for each in spaces], own, own[0])

        return Derived(name, compute, reads=("scheme", *names))

    def _chosen(self, config: Config) -> tuple[Tuning, Config]:
        tuning = self.tunings[str(config.get("scheme", self._implied["scheme"]))]
        return tuning, tuning.space.complete(config, hidden=True) | config

    def compilation_info(self, config: Config) -> CompilationInfo:
        tuning, own = self._chosen(config)
        return tuning.compilation_info(own)

    def fused_config(self, config: Config, op: FusedOp) -> str | None:
        tuning, own = self._chosen(config)
        return tuning.fused_config(own, op)


def _has_own_value(allowed: Mapping[str, tuple[Value, ...]], chosen: Array, column: Array) -> Any:
    return np.any([(chosen == s) & np.isin(column, values) for s, values in allowed.items()], 0)


def _holds_in(
    scheme: str, space: Space, rule: Rule, names: list[str], chosen: Array, *columns: Array
) -> Any:
    return (chosen != scheme) | space.satisfied(rule, dict(zip(names, columns, strict=True)))
