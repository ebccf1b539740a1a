"""Small helpers over MLIR's Python bindings."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tiletune.backends.iree.compiler import find_tool


class UntunableError(Exception):
    """A dispatch cannot be tuned, or a function cannot be run. The message is the reason."""


@contextmanager
def context() -> Iterator[Any]:
    """Yields the module `iree.compiler.ir`."""
    find_tool()
    from iree.compiler import ir

    with ir.Context(), ir.Location.unknown():
        yield ir


def run_passes(op: Any, pipeline: str) -> None:
    from iree.compiler.passmanager import PassManager

    PassManager.parse(pipeline).run(op)


def walk(op: Any) -> Iterator[Any]:
    op = op.operation
    yield op
    for child in (each for region in op.regions for block in region for each in block):
        yield from walk(child)


def ops_named(op: Any, *names: str) -> list[Any]:
    return [each for each in walk(op) if each.name in names]


def symbol(op: Any) -> str:
    return str(op.attributes["sym_name"].value)


def entry_block(op: Any) -> Any:
    return op.regions[0].blocks[0]


def producer(value: Any) -> Any:
    """The op that defines a value, or None for a block's argument."""
    return getattr(value.owner, "operation", None)


def is_made_by(value: Any, *names: str) -> bool:
    op = producer(value)
    return op is not None and op.name in names


def constant_of(value: Any) -> int | float | None:
    if not is_made_by(value, "arith.constant"):
        return None
    number = getattr(producer(value).attributes["value"], "value", None)
    return number if isinstance(number, int | float) else None


def extents_of(tensor_type: Any) -> tuple[int | None, ...]:
    """None stands for a dynamic extent. A scalar has no extents."""
    return tuple(None if each < 0 else each for each in getattr(tensor_type, "shape", ()))


def bounds_of(assume: Any, place: int) -> dict[str, int]:
    """What a `util.assume.int` promises of one operand, whichever of its cases holds."""
    cases = [
        {name: int(number) for name, number in re.findall(r"(\w+) = (\d+)", str(each))}
        for each in assume.attributes["assumptions"][place]
    ]
    weakest: dict[str, Any] = {"umin": min, "umax": max, "udiv": lambda each: math.gcd(*each)}
    return {
        name: combine([case[name] for case in cases])
        for name, combine in weakest.items()
        if all(name in case for case in cases)
    }
