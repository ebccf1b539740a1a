"""Expressions in files. They mean what they do in Python, but are data: they can only compute."""

import ast
import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import simpleeval

from tiletune.common.errors import InputError, unknown

MAX_CHARACTERS = 20_000
MAX_DEPTH = 100
MAX_ITEMS = 100_000
MAX_BITS = 1024
MAX_STEPS = 2_000_000

_SEQUENCES = frozenset((list, tuple, str))
_SYNTAX = (
    *(ast.Constant, ast.Name, ast.List, ast.Tuple, ast.Subscript, ast.Slice, ast.Call, ast.IfExp),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.ListComp, ast.GeneratorExp),
    *(ast.comprehension, ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.expr_context),
)


def _require_small(size: float, limit: int, unit: str) -> None:
    if size > limit:
        raise OverflowError(f"the result would have more than {limit:,} {unit}")


def _size(value: Any) -> int:
    """The work of comparing or copying a value: its items, at every depth."""
    if not isinstance(value, list | tuple):
        return len(value) if isinstance(value, str) else 0
    if _SEQUENCES.isdisjoint(map(type, value)):
        return len(value)
    return len(value) + sum(map(_size, value))


def _range(*bounds: int) -> list[int]:
    values = range(*bounds)
    _require_small(len(values[: MAX_ITEMS + 1]), MAX_ITEMS, "items")
    return list(values)


def _power(base: Any, exponent: Any) -> Any:
    if abs(base) > 1:
        _require_small(exponent * math.log2(abs(base)), MAX_BITS, "bits")
    return base**exponent


def _shift(number: int, bits: int) -> int:
    _require_small(bits, MAX_BITS, "bits")
    return number << bits


def _multiply(left: Any, right: Any) -> Any:
    for items, count in ((left, right), (right, left)):
        if isinstance(items, str | list | tuple):
            _require_small(len(items) * count, MAX_ITEMS, "items")
            _require_small(_size(items) * count, MAX_STEPS, "items, counting those of its items")
    return left * right


def _modulo(left: Any, right: Any) -> Any:
    if isinstance(left, str):
        raise TypeError("text cannot be formatted")
    return left % right


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (abs, all, any, bool, float, int, len, max, min, sorted)},
    **{each.__name__: each for each in (math.ceil, math.floor, math.gcd, math.log2, math.sqrt)},
    **{each.__name__: each for each in (math.sin, math.cos, math.exp, math.log)},
    "list": list,
    "range": _range,
    "pow": _power,
    "round": lambda number, digits=None: round(number, digits and max(min(digits, 400), -400)),
    "sum": lambda numbers: sum(+number for number in numbers),
}
_OPERATORS = simpleeval.DEFAULT_OPERATORS | {
    ast.Pow: _power,
    ast.LShift: _shift,
    ast.RShift: operator.rshift,
    ast.Mult: _multiply,
    ast.Mod: _modulo,
}


class _Evaluator(simpleeval.EvalWithCompoundTypes):  # type: ignore[misc]
    """Counts all the work of one evaluation, which nesting could otherwise multiply."""

    names: Mapping[str, Any]
    steps = 0

    def _eval(self, node: ast.AST) -> Any:
        value = super()._eval(node)
        self.steps += 1
        if isinstance(value, int):
            _require_small(value.bit_length(), MAX_BITS, "bits")
        elif type(value) in _SEQUENCES:
            self.steps += _size(value)
        _require_small(self.steps, MAX_STEPS, "steps of work")
        return value

    def _eval_comprehension(self, node: ast.ListComp | ast.GeneratorExp) -> list[Any]:
        """The library's own has a lower limit, which can only be set for the whole process."""
        outer = self.names
        self.names = dict(outer)
        try:
            items = []
            for _ in self._bindings(node.generators, self.names):
                items.append(self._eval(node.elt))
                _require_small(len(items), MAX_ITEMS, "items")
            return items
        finally:
            self.names = outer

    def _bindings(self, loops: list[ast.comprehension], scope: Any) -> Iterator[None]:
        """Yields each time that the scope holds the names of another item."""
        for item in self._eval(loops[0].iter):
            _bind(loops[0].target, item, scope)
            if all(map(self._eval, loops[0].ifs)):
                yield from self._bindings(loops[1:], scope) if loops[1:] else [None]


def _bind(target: ast.expr, value: Any, scope: dict[str, Any]) -> None:
    if isinstance(target, ast.Name):
        scope[target.id] = value
    elif isinstance(target, ast.Tuple | ast.List):
        for each, part in zip(target.elts, value, strict=True):
            _bind(each, part, scope)
    else:
        raise TypeError("a loop can only assign to names")


class Expression:
    """`names` are those that it may read, and `reads` those that it does."""

    def __init__(self, text: str, names: Collection[str]) -> None:
        self.text = " ".join(text.split())
        self.tree = self._parse()
        nodes = list(ast.walk(self.tree))
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        used = [node for node in nodes if isinstance(node, ast.Name)]
        bound = {node.id for node in used if isinstance(node.ctx, ast.Store)}
        for node in used:
            if id(node) in called and node.id not in FUNCTIONS:
                raise self.error(unknown("function", node.id, FUNCTIONS))
            if id(node) not in called and node.id not in bound and node.id not in names:
                raise self.error(unknown("name", node.id, names))
        read = (node.id for node in used if id(node) not in called and node.id in names)
        self.reads = tuple(dict.fromkeys(read))
        self._evaluator = _Evaluator(_OPERATORS, dict(FUNCTIONS))

    @property
    def steps(self) -> int:
        """The work of the last evaluation."""
        return self._evaluator.steps

    def error(self, cause: object) -> InputError:
        shown = self.text if len(self.text) < 200 else f"{self.text[:200]}..."
        return InputError(f"In {shown!r}: {str(cause).rstrip('.')}.")

    def _parse(self) -> ast.expr:
        if len(self.text) > MAX_CHARACTERS:
            raise self.error(f"an expression has at most {MAX_CHARACTERS:,} characters")
        try:
            tree = ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            hint = ". Write `and` and `or`, as in Python" * any(map(self.text.count, ("&&", "||")))
            raise self.error(f"{getattr(error, 'msg', 'it cannot be parsed')}{hint}") from None
        level: list[ast.AST] = [tree]
        for _ in range(MAX_DEPTH):
            for node in level:
                is_indirect = isinstance(node, ast.Call) and not isinstance(node.func, ast.Name)
                if is_indirect or not isinstance(node, _SYNTAX):
                    shown = ast.get_source_segment(self.text, node)
                    raise self.error(f"{shown!r} is not allowed: an expression can only compute")
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise self.error(f"an expression is nested at most {MAX_DEPTH} deep")
        return tree

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """Raises ZeroDivisionError as it is, and InputError for any other failure."""
        self._evaluator.names, self._evaluator.steps = values, 0
        try:
            return self._evaluator.eval(self.text, self.tree)
        except ZeroDivisionError:
            raise
        except (simpleeval.InvalidExpression, ArithmeticError, LookupError) as error:
            raise self.error(error) from None
        except (TypeError, ValueError, AttributeError, RecursionError) as error:
            raise self.error(error) from None
