"""Evaluates the terms of a selector, which spaces/symbols.py describes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tiletune.common.errors import InputError
from tiletune.spaces.symbols import BINARY, Term

Function = Callable[[Sequence[int]], Any]

_BINARY: dict[str, Any] = BINARY | {"min": min, "max": max, "gcd": math.gcd}


def function_of(term: Term, rank: int) -> Function:
    """The term as a function of the shape."""
    match term:
        case int():
            return lambda shape: term
        case ["dim", int(axis)] if 0 <= axis < rank:
            return lambda shape: shape[axis]
        case ["if", *parts] if len(parts) == 3:
            test, then, otherwise = (function_of(each, rank) for each in parts)
            return lambda shape: then(shape) if test(shape) else otherwise(shape)
        case [str(name), left, right] if name in _BINARY or name in ("and", "or"):
            first, second = function_of(left, rank), function_of(right, rank)
            if name == "and":
                return lambda shape: first(shape) and second(shape)
            if name == "or":
                return lambda shape: first(shape) or second(shape)
            operation = _BINARY[name]
            return lambda shape: operation(first(shape), second(shape))
    raise InputError(f"{str(term)[:80]} is no term")
