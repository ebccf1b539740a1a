"""Evaluates an expression for many configs at once, wherever NumPy gives Python's result."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from tiletune.spaces.dtypes import Array

# Up to here an integer neither wraps nor is rounded when it meets a float.
_EXACT = 2**53
_MAX_TERMS = 32
ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
EXTREMES = {"min": np.minimum, "max": np.maximum}


class RowByRowError(Exception):
    """Only Python itself gives this expression its right meaning on these values."""


def evaluate_columns(node: ast.expr, values: Mapping[str, Any]) -> Array:
    """`values` holds columns of one length, and constants."""
    match node:
        case ast.Constant(value=int() | float() | str() as value):
            return _checked(value)
        case ast.Name(id=name) if not isinstance(values.get(name), list | tuple | None):
            return _checked(values[name])
        case ast.BinOp(left, op, right) if type(op) in ARITHMETIC:
            return _arithmetic(op, _numbers(left, values), _numbers(right, values))
        case ast.UnaryOp(ast.USub(), operand):
            return np.negative(_numbers(operand, values))
        case ast.UnaryOp(ast.Not(), operand):
            return np.asarray(_numbers(operand, values) == 0)
        case ast.Compare(left, ops, others) if all(type(op) in COMPARISONS for op in ops):
            return _compare([evaluate_columns(each, values) for each in (left, *others)], ops)
        case ast.BoolOp(op, operands):
            return _short_circuit(isinstance(op, ast.And), operands, values)
        case ast.Call(ast.Name(id="min" | "max" as name), [_, _, *_] as arguments):
            return np.asarray(reduce(EXTREMES[name], (_numbers(a, values) for a in arguments)))
    return evaluate_columns(_rewritten(node, values), values)


def _rewritten(node: ast.expr, values: Mapping[str, Any]) -> ast.expr:
    """Rewrites common idioms into operations that NumPy can do, since Python is far slower."""
    match node:
        case ast.Compare(
            left, [ast.In() | ast.NotIn() as op], [ast.List(items) | ast.Tuple(items)]
        ):
            tests: list[ast.expr] = [ast.Compare(left, [ast.Eq()], [each]) for each in items]
            # The left side is evaluated once for each item, which nesting would multiply.
            is_flat = not any(isinstance(each, ast.Compare) for each in ast.walk(left))
            is_listed = all(isinstance(each, ast.Constant) for each in items)
            if is_flat and is_listed and 0 < len(items) <= _MAX_TERMS:
                found = ast.BoolOp(ast.Or(), tests)
                return found if isinstance(op, ast.In) else ast.UnaryOp(ast.Not(), found)
        case ast.BinOp(base, ast.Pow(), ast.Constant(value=int(2))):
            if isinstance(base, ast.Name) and _numbers(base, values).dtype.kind == "i":
                return ast.BinOp(base, ast.Mult(), base)
        case ast.Subscript(ast.Name(id=name), ast.Constant(value=int(place))):
            if isinstance(values.get(name), list | tuple) and place < len(values[name]):
                return ast.Constant(values[name][place])
    raise RowByRowError


def _largest(array: Array) -> float:
    return max(float(array.max(initial=0)), -float(array.min(initial=0)))


def _checked(value: Any) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "bifU" or (array.dtype.kind in "if" and _largest(array) >= _EXACT):
        raise RowByRowError
    return array


def _numbers(node: ast.expr, values: Mapping[str, Any]) -> Array:
    array = evaluate_columns(node, values)
    if array.dtype.kind == "U":
        raise RowByRowError
    return array.astype(np.int64) if array.dtype.kind == "b" else array


def _arithmetic(op: ast.operator, left: Array, right: Array) -> Array:
    if isinstance(op, ast.Div | ast.FloorDiv | ast.Mod) and not right.all():
        raise RowByRowError
    if isinstance(op, ast.Mult) and _largest(left) * _largest(right) >= _EXACT:
        raise RowByRowError
    return _checked(ARITHMETIC[type(op)](left, right))


def _compare(operands: list[Array], ops: list[ast.cmpop]) -> Array:
    if len({each.dtype.kind == "U" for each in operands}) > 1:
        raise RowByRowError
    pairs = zip(ops, operands, operands[1:], strict=False)
    return np.asarray(reduce(operator.and_, (COMPARISONS[type(op)](a, b) for op, a, b in pairs)))


def _short_circuit(is_and: bool, operands: list[ast.expr], values: Mapping[str, Any]) -> Array:
    """Later operands see only the rows that the first leaves undecided."""
    first = _numbers(operands[0], values)
    undecided = (first != 0) == is_and
    if len(operands) == 1 or not undecided.any():
        return first
    if undecided.all():
        return _short_circuit(is_and, operands[1:], values)
    rows = {n: v[undecided] if isinstance(v, np.ndarray) else v for n, v in values.items()}
    rest = _short_circuit(is_and, operands[1:], rows)
    result = first.astype(np.result_type(first, rest))
    result[undecided] = rest
    return result
