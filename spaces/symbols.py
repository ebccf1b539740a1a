"""Stands in for a shape's extents, so that the code of rules and launches writes them down.

A term is an integer, `["dim", axis]`, or an operator followed by terms. Truth is any integer but 0.
"""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from tiletune.spaces.config import Value
from tiletune.spaces.space import Space

Term = int | list[Any]

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_TRUTHS = (*_COMPARISONS.values(), "and", "or")
_UFUNCS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "floor_divide": "//",
    "remainder": "%",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "maximum": "max",
    "minimum": "min",
    "gcd": "gcd",
}
# The operand that leaves the other as it is.
_NEUTRAL = {"+": 0, "-": 0, "*": 1, "//": 1}


class UntraceableError(Exception):
    """The code needs an extent's value, or computes what no term can say."""


class Symbol:
    def __init__(self, term: list[Any]) -> None:
        self.term = term

    @property
    def is_truth(self) -> bool:
        return self.term[0] in _TRUTHS

    def _refuse(self, *_: object) -> NoReturn:
        raise UntraceableError

    __bool__ = __index__ = __float__ = __hash__ = __abs__ = __str__ = __format__ = _refuse
    __pow__ = __rpow__ = __lshift__ = __rshift__ = _refuse

    def __truediv__(self, divisor: Any) -> "Quotient":
        return Quotient(self, divisor)

    def __rtruediv__(self, dividend: Any) -> "Quotient":
        return Quotient(dividend, self)

    def __floor__(self) -> "Symbol":
        return self

    __ceil__ = __floor__

    def __neg__(self) -> Any:
        """Rounding up is written -(-a // b), which reads better as (a + b - 1) // b."""
        match self.term:
            case ["-", 0, list(term)]:
                return Symbol(term)
            case ["//", ["-", 0, list(term)], int(divisor)] if divisor > 0:
                return apply("//", apply("+", Symbol(term), divisor - 1), divisor)
        return apply("-", 0, self)

    def _logic(self, name: str, other: Any) -> Any:
        other = _plain(other)
        is_truth = other.is_truth if isinstance(other, Symbol) else isinstance(other, bool)
        return apply(name, self, other) if self.is_truth and is_truth else self._refuse()

    def __and__(self, other: Any) -> Any:
        return self._logic("and", other)

    def __or__(self, other: Any) -> Any:
        return self._logic("or", other)

    __rand__, __ror__ = __and__, __or__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Any:
        name = _UFUNCS.get(ufunc.__name__) or self._refuse()
        if name in ("and", "or"):
            return self._logic(name, operands[operands[0] is self])
        return apply(name, *operands)

    def __array_function__(self, function: Any, _types: Any, operands: Any, _named: Any) -> Any:
        return apply("if", *operands) if function is np.where else self._refuse()


class Quotient:
    """A true division, which becomes a term only once it is rounded up or down."""

    def __init__(self, dividend: Any, divisor: Any) -> None:
        self._dividend, self._divisor = (
            int(each) if isinstance(each, float) and each.is_integer() else each
            for each in (dividend, divisor)
        )

    def __floor__(self) -> Any:
        return self._dividend // self._divisor

    def __ceil__(self) -> Any:
        return -(-self._dividend // self._divisor)

    def _refuse(self, *_: object) -> NoReturn:
        raise UntraceableError

    __bool__ = __eq__ = __ne__ = __hash__ = __str__ = __format__ = _refuse


@dataclass(frozen=True)
class Suffixed:
    """An integer literal of C, such as `4096L`, whose digits depend on the shape."""

    number: Symbol
    suffix: str


@dataclass(frozen=True)
class TracedScalar:
    """A kernel's scalar argument at any shape. `value` is None where no term can say what it is."""

    dtype: np.dtype[Any]
    value: Symbol | np.generic | None


def _method(name: str, *, reflected: bool = False) -> Callable[[Symbol, Any], Any]:
    return lambda self, other: apply(name, *(self, other)[:: -1 if reflected else 1])


for _python_name, _name in (_ARITHMETIC | _COMPARISONS).items():
    setattr(Symbol, f"__{_python_name}__", _method(_name))
    if _python_name in _ARITHMETIC:
        setattr(Symbol, f"__r{_python_name}__", _method(_name, reflected=True))

BINARY: dict[str, Callable[[Any, Any], Any]] = {
    name: getattr(operator, python) for python, name in (_ARITHMETIC | _COMPARISONS).items()
}


def extents(rank: int) -> tuple[Any, ...]:
    return tuple(Symbol(["dim", axis]) for axis in range(rank))


def has_symbols(*values: Any) -> bool:
    return any(isinstance(each, Symbol) for each in values)


def smaller(first: Any, second: Any) -> Any:
    """`min`, for integers and symbols alike. So are the next three."""
    return apply("min", first, second) if has_symbols(first, second) else min(first, second)


def larger(first: Any, second: Any) -> Any:
    return apply("max", first, second) if has_symbols(first, second) else max(first, second)


def common_divisor(first: Any, second: Any) -> Any:
    return apply("gcd", first, second) if has_symbols(first, second) else math.gcd(first, second)


def suffixed(number: Any, suffix: str) -> Any:
    return Suffixed(number, suffix) if has_symbols(number) else f"{number}{suffix}"


def sizes_in(config: Mapping[str, Any]) -> dict[str, Any]:
    """Its integers, and the symbols that stand for integers."""
    return {name: value for name, value in config.items() if isinstance(value, int | Symbol)}


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray | np.generic) else value


def term_of(value: Any) -> Term:
    value = _plain(value)
    if isinstance(value, Symbol):
        return value.term
    if isinstance(value, int) and abs(value) < 2**62:
        return int(value)
    raise UntraceableError


def apply(name: str, *operands: Any) -> Any:
    """Leaves out what constants decide, which keeps exported conditions short."""
    first, *rest = map(_plain, operands)
    if name == "if" and not isinstance(first, Symbol):
        return rest[0] if first else rest[1]
    if name in ("and", "or"):
        for constant, other in ((first, rest[0]), (rest[0], first)):
            if not isinstance(constant, Symbol):
                return other if bool(constant) == (name == "and") else bool(constant)
    terms = [term_of(each) for each in (first, *rest)]
    if name in _COMPARISONS.values() and terms[0] == terms[1]:
        # C compilers warn of a comparison of a thing with itself.
        return BINARY[name](0, 0)
    if terms[-1] == _NEUTRAL.get(name):
        return first
    if name in ("+", "*") and terms[0] == _NEUTRAL[name]:
        return rest[0]
    if (name == "*" and 0 in terms) or (name == "%" and terms[1] == 1):
        return 0
    return 1 if name == "gcd" and 1 in terms else Symbol([name, *terms])


def trace_values(space: Space, config: Mapping[str, Value]) -> dict[str, Any]:
    """The config with all of its derived values. `space` was made of symbols."""
    values: dict[str, Any] = {name: config[name] for name in space.names}
    for each in space.derived:
        values[each.name] = _plain(each.compute(*(values[name] for name in each.reads)))
    return values


def trace_rules(space: Space, config: Mapping[str, Value]) -> dict[str, Term]:
    """By name, the condition of each rule that the shape decides. `space` was made of symbols."""
    values = trace_values(space, config)
    outcomes = {e.name: _plain(e.holds(*(values[name] for name in e.reads))) for e in space.rules}
    return {
        name: outcome.term if isinstance(outcome, Symbol) else 0
        for name, outcome in outcomes.items()
        if isinstance(outcome, Symbol) or not outcome
    }
