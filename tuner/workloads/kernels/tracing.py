"""Evaluates an expression whose sizes are symbols, without ever asking what they are."""

import ast
import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tiletune.spaces.symbols import Symbol, UntraceableError, apply
from tiletune.workloads.kernels.columns import ARITHMETIC, COMPARISONS
from tiletune.workloads.kernels.expressions import Expression


@dataclass(frozen=True)
class Tracer:
    values: Mapping[str, Any]

    def trace(self, node: ast.expr) -> Any:
        read = [self.values.get(each.id) for each in ast.walk(node) if isinstance(each, ast.Name)]
        items = (item for each in read for item in (each if isinstance(each, list) else [each]))
        if any(isinstance(item, Symbol) for item in items):
            return self._with_symbols(node)
        return Expression(ast.unparse(node), self.values).evaluate(self.values)

    def _with_symbols(self, node: ast.expr) -> Any:
        trace = self.trace
        match node:
            case ast.Name(id=name):
                return self.values[name]
            case ast.Subscript(value, index):
                return trace(value)[trace(index)]
            case ast.BinOp(left, op, right) if type(op) in ARITHMETIC:
                return ARITHMETIC[type(op)](trace(left), trace(right))
            case ast.UnaryOp(ast.USub() | ast.Not() as op, operand):
                return -trace(operand) if isinstance(op, ast.USub) else trace(operand) == 0
            case ast.Compare(left, ops, others) if all(type(op) in COMPARISONS for op in ops):
                operands = [trace(each) for each in (left, *others)]
                pairs = zip(ops, operands, operands[1:], strict=False)
                return reduce(operator.and_, (COMPARISONS[type(op)](a, b) for op, a, b in pairs))
            case ast.BoolOp(op, [first, *others]):
                rest = ast.BoolOp(op, others) if len(others) > 1 else others[0]
                branches = (rest, ast.Constant(0)) if isinstance(op, ast.And) else (first, rest)
                return self._choice(first, *branches)
            case ast.IfExp(test, body, orelse):
                return self._choice(test, body, orelse)
            case ast.Call(ast.Name(id=name), arguments):
                return _call(name, [trace(each) for each in arguments])
        raise UntraceableError

    def _choice(self, test: ast.expr, then: ast.expr, otherwise: ast.expr) -> Any:
        if isinstance(condition := self.trace(test), Symbol):
            return apply("if", condition, self.trace(then), self.trace(otherwise))
        return self.trace(then if condition else otherwise)


def _call(name: str, arguments: list[Any]) -> Any:
    match name, arguments:
        case "min" | "max" | "gcd", [first, second]:
            return apply(name, first, second)
        case "ceil" | "floor", [number]:
            return getattr(math, name)(number)
        case "int", [number]:
            down, up = math.floor(number), math.ceil(number)
            return down if down is up else apply("if", down >= 0, down, up)
    raise UntraceableError
