"""Makes a space from a user's parameters and rules, and finds its default."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiletune.common.errors import InputError, located
from tiletune.spaces.config import Config, Value
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.legality import judge
from tiletune.spaces.space import Parameter, Rule, Space
from tiletune.spaces.symbols import Symbol
from tiletune.workloads.kernels.expressions import MAX_ITEMS, MAX_STEPS
from tiletune.workloads.kernels.formulas import Formula

MAX_PARAMETERS = 200
MAX_VALUES = 1_000_000
MAX_RULES = 1000
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# What would cut a value short in its #define line, or let it swallow the lines that follow.
_ESCAPES_ANYWHERE = {
    "a backslash at its end": r"\\\s*$",
    "a trigraph": r"\?\?[=/'()!<>-]",
    "a comment": r"/\*",
}
# These are looked for once each quoted literal has been replaced by a line break.
_ESCAPES_OUTSIDE_QUOTES = {"a comment": "//", "a raw string": r'R["\n]', "an unclosed quote": '"'}
_QUOTED = re.compile(r"""["](\\.|[^"\\])*+"|'(\\.|[^'\\])'""")


def checked_name(name: object) -> str:
    if not (isinstance(name, str) and _IDENTIFIER.fullmatch(name)):
        raise InputError(f"{name!r} cannot name a macro: use letters, digits and underscores.")
    return name


def _escape_in(text: str) -> str | None:
    if not text.replace("\t", " ").isprintable():
        return "a line break or another unprintable character"
    code = _QUOTED.sub("\n", text)
    found = [cause for cause, pattern in _ESCAPES_ANYWHERE.items() if re.search(pattern, text)]
    found += [cause for cause, mark in _ESCAPES_OUTSIDE_QUOTES.items() if re.search(mark, code)]
    return found[0] if found else None


def checked_value(given: Any) -> Value:
    value = given.item() if isinstance(given, np.generic) else given
    if isinstance(value, str) and (escape := _escape_in(value)):
        raise InputError(f"The value {value!r} does not fit on one #define line: it has {escape}.")
    if not isinstance(value, Value) or (not isinstance(value, str) and not abs(value) < 2**63):
        raise InputError(f"A value is text, a boolean or a number below 2^63, and not {value!r}.")
    return value


def make_parameters(
    given: Mapping[str, Iterable[Value] | str], where: str = "parameters"
) -> tuple[Parameter, ...]:
    """Values are a list, or an expression that gives one."""
    if not 1 <= len(given) <= MAX_PARAMETERS:
        raise InputError(f"{where}: give 1 to {MAX_PARAMETERS} parameters.")
    parameters, steps = [], 0
    for name, values in given.items():
        place = f"{where}.{name}"
        if isinstance(values, str):
            formula = Formula(values, (), place)
            values = formula.value({})
            steps += formula.expression.steps if formula.expression else 0
        with located(place):
            parameters.append(Parameter(checked_name(name), _distinct_values(values)))
        if sum(len(each.values) for each in parameters) > MAX_VALUES or steps > 2 * MAX_STEPS:
            raise InputError(
                f"{where}: all parameters together have at most {MAX_VALUES:,} values, and their "
                f"expressions {2 * MAX_STEPS:,} steps of work."
            )
    return tuple(parameters)


def _distinct_values(given: Any) -> tuple[Value, ...]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    values = list(itertools.islice(given if is_list else [given], MAX_ITEMS + 1))
    if not 1 <= len(values) <= MAX_ITEMS:
        raise InputError(f"A parameter has 1 to {MAX_ITEMS:,} values.")
    return tuple(dict.fromkeys(map(checked_value, values)))


@dataclass(frozen=True)
class OnColumns:
    """A formula as a rule or a derived value calls it, with a column for each of `reads`."""

    formula: Formula
    constants: Mapping[str, Any]

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(name for name in self.formula.reads if name not in self.constants)

    def __call__(self, *columns: Any) -> Any:
        given = dict(zip(self.reads, columns, strict=True))
        if any(isinstance(each, Symbol) for each in self.constants["problem_size"]):
            return self.formula.on_symbols({**self.constants, **given})
        return self.formula.on_columns(given, self.constants)


def make_rules(rules: Mapping[str, Formula], constants: Mapping[str, Any]) -> tuple[Rule, ...]:
    bound = {name: OnColumns(formula, constants) for name, formula in rules.items()}
    return tuple(
        Rule(name, holds.formula.text, holds, holds.reads) for name, holds in bound.items()
    )


def name_rules(rules: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    listed = [rules] if isinstance(rules, str) or callable(rules) else rules
    numbered = {f"rule_{number}": rule for number, rule in enumerate(listed, start=1)}
    if len(numbered) > MAX_RULES:
        raise InputError(f"A space has at most {MAX_RULES:,} rules.")
    return dict(rules) if isinstance(rules, Mapping) else numbered


def find_default(space: Space, wanted: Mapping[str, Value], *, strict: bool) -> Config | None:
    """The legal config nearest to the wanted values, and to the first values of the rest.

    With `strict` it must have all the wanted values. None if no config is legal.
    """
    with located("default"):
        first = {each.name: each.values[0] for each in space.parameters}
        legality = judge(space, wanted, first)
    if legality.legal:
        return legality.config
    legal = enumerate_legal(space)
    if not len(legal):
        return None
    named = {name.lower() for name in wanted}
    misses = np.zeros(len(legal))
    for each, codes in zip(space.parameters, legal.codes.T, strict=True):
        value = legality.config[each.name]
        place = each.values.index(value) if value in each.values else -1
        # Any change to a wanted value outweighs all changes to the others.
        weight = (math.inf if strict else 1e9) if each.name.lower() in named else 1
        misses += np.where(codes == place, 0, weight + np.abs(codes.astype(int) - place) / 1e3)
    if math.isinf(misses.min()):
        raise InputError(f"default: {legality.explanation}")
    return legal.config(int(misses.argmin()))
