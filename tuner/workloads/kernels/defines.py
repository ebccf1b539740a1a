"""A job's own macros: fixed values, and formulas of the size."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tiletune.common.errors import InputError, located
from tiletune.spaces.config import Value
from tiletune.spaces.symbols import Symbol, UntraceableError, has_symbols
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.search_space import checked_name, checked_value


@dataclass(frozen=True)
class Defines:
    """The formulas of `sized` read the size and the `fixed` ones."""

    fixed: Mapping[str, Value] = field(default_factory=dict)
    sized: Mapping[str, Formula] = field(default_factory=dict)

    @classmethod
    def of(
        cls, given: Mapping[str, Any], size_names: Sequence[str], parameters: Collection[str]
    ) -> "Defines":
        """Text is always a macro's own, so an expression comes as `{"value": EXPRESSION}`."""
        formulas = {n: e for n, e in given.items() if callable(e) or isinstance(e, Mapping)}
        with located("defines"):
            fixed = {checked_name(n): checked_value(given[n]) for n in given if n not in formulas}
        names, sized = (*size_names, *fixed), {}
        for name, each in formulas.items():
            with located(f"defines.{name}"):
                if isinstance(each, Mapping) and list(each) != ["value"]:
                    raise InputError("A formula has the one key `value`.")
                formula = each["value"] if isinstance(each, Mapping) else each
                if callable(formula):
                    formula = _by_name_or_extents(formula, {*names, *parameters})
            sized[checked_name(name)] = Formula(formula, names, f"defines.{name}")
            if wrong := callable(formula) and _required(formula).intersection(parameters):
                raise InputError(f"defines.{name} may read the size, and not {min(wrong)}.")
        return cls(fixed, sized)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.fixed, *self.sized)

    def at(self, size: Mapping[str, Any]) -> dict[str, Any]:
        """`size` has the extents by name, as numbers or as symbols."""
        known = {**size, **self.fixed}
        return {**self.fixed, **{name: _value(each, known) for name, each in self.sized.items()}}


def _required(function: Callable[..., Any]) -> set[str]:
    own = inspect.signature(function).parameters.values()
    return {each.name for each in own if each.default is each.empty}


def _by_name_or_extents(function: Callable[..., Any], names: set[str]) -> Callable[..., Any]:
    """One that names nothing is called as a function for `arguments` is."""
    required = _required(function)
    if not required or required & names:
        return function

    def of_extents(problem_size: Sequence[Any]) -> Any:
        try:
            inspect.signature(function).bind(*problem_size)
        except TypeError:
            raise InputError(f"It must take the {len(problem_size)} extents of the size.") from None
        return function(*problem_size)

    return of_extents


def _value(formula: Formula, known: Mapping[str, Any]) -> Any:
    is_traced = has_symbols(*known["problem_size"])
    value = formula.on_symbols(known) if is_traced else formula.value(known)
    if is_traced and not isinstance(value, Symbol | Value):
        raise UntraceableError
    with located(formula.where):
        return value if isinstance(value, Symbol) else checked_value(value)
