"""What a user gives for a rule or a size: a number, an expression or a function."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import Any, cast

import numpy as np

from tiletune.common.errors import InputError, located, unknown
from tiletune.spaces.dtypes import Array
from tiletune.spaces.symbols import UntraceableError, has_symbols
from tiletune.workloads.kernels.columns import RowByRowError, evaluate_columns
from tiletune.workloads.kernels.expressions import Expression
from tiletune.workloads.kernels.function_identity import function_identity
from tiletune.workloads.kernels.tracing import Tracer

FormulaLike = int | float | str | Callable[..., Any]


class Formula:
    """`where` names it in messages. `names` are those that it may read."""

    def __init__(self, given: FormulaLike, names: Collection[str], where: str) -> None:
        self.where = where
        self.expression: Expression | None = None
        self.function = given if callable(given) else None
        with located(where):
            if callable(given):
                self.reads, self._evaluate = _by_name(given, names)
                self.text = _describe(given)
            else:
                self.expression = Expression(str(given), names)
                self.reads, self.text = self.expression.reads, self.expression.text
                self._evaluate = self.expression.evaluate

    @property
    def takes_all(self) -> bool:
        """Whether it is a function that does not say what it reads."""
        own = inspect.signature(self.function).parameters if self.function else self.reads
        return any(name not in own for name in self.reads)

    @property
    def hash(self) -> str:
        return function_identity(self.function) if self.function else self.text

    def value(self, values: Mapping[str, Any]) -> Any:
        with located(self.where):
            try:
                return self._evaluate(values)
            except ZeroDivisionError:
                raise InputError(f"{self.text!r} divides by zero{self._at(values)}.") from None

    def count(self, values: Mapping[str, Any]) -> int:
        """A fraction is cut off, as in C."""
        if has_symbols(*values.get("problem_size", ())):
            return cast(int, math.floor(self.on_symbols(values)))
        value = self.value(values)
        if not isinstance(value, Real) or not 0 <= float(value) < 2**62:
            raise InputError(
                f"{self.where}: {self.text!r} must be a size, and is {value!r}{self._at(values)}."
            )
        return int(value)  # type: ignore[call-overload, no-any-return]

    def _at(self, values: Mapping[str, Any]) -> str:
        given = ", ".join(f"{name}={values[name]}" for name in self.reads)
        return f" where {given}" if given else ""

    def on_symbols(self, values: Mapping[str, Any]) -> Any:
        """Raises UntraceableError if the result cannot be written as an exportable term."""
        try:
            if self.expression:
                return Tracer(values).trace(self.expression.tree)
            return self._evaluate(values)
        # A user's function may raise anything when it is given a symbol for a number.
        except Exception:
            raise UntraceableError from None

    def on_columns(self, columns: Mapping[str, Array], constants: Mapping[str, Any]) -> Array:
        """A row that divides by zero gives 0: another rule may be there to refuse it."""
        count = len(next(iter(columns.values()), [0]))
        try:
            if self.expression:
                result = evaluate_columns(self.expression.tree, {**constants, **columns})
                return np.broadcast_to(result, count)
        except RowByRowError:
            pass
        values, results = dict(constants), np.empty(count, dtype=object)
        lists = [column.tolist() for column in columns.values()]
        with located(self.where):
            for place, row in enumerate(zip(*lists, strict=True) if lists else [()]):
                values.update(zip(columns, row, strict=True))
                try:
                    results[place] = self._evaluate(values)
                except ZeroDivisionError:
                    results[place] = 0
        return results


def _by_name(
    function: Callable[..., Any], names: Collection[str]
) -> tuple[tuple[str, ...], Callable[[Mapping[str, Any]], Any]]:
    """A function names what it reads, or takes one dict of everything, as Kernel Tuner's do."""
    parameters = inspect.signature(function).parameters.values()
    wanted = [p.name for p in parameters if p.name in names or p.default is p.empty]
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        return tuple(names), lambda values: function(**values)
    if len(wanted) == 1 and wanted[0] not in names:
        return tuple(names), lambda values: _call_with_all(function, wanted[0], values)
    for name in wanted:
        if name not in names:
            raise unknown("name", name, names)
    return tuple(wanted), lambda values: function(**{name: values[name] for name in wanted})


def _call_with_all(function: Callable[..., Any], name: str, values: Mapping[str, Any]) -> Any:
    try:
        return function(dict(values))
    except KeyError as error:
        raise unknown("name", error.args[0], values) from error
    except TypeError as error:
        raise unknown("name", name, values) from error


def _describe(function: Callable[..., Any]) -> str:
    return f"{getattr(function, '__name__', 'function').strip('<>')}{inspect.signature(function)}"
