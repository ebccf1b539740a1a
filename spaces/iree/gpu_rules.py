"""Parameters, derived values and rules that several of IREE's GPU spaces have."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiletune.spaces.config import Value
from tiletune.spaces.dtypes import Array
from tiletune.spaces.shapes import next_power_of_two, powers_of_two
from tiletune.spaces.space import Derived, Parameter, Rule, Space
from tiletune.spaces.targets import Intrinsic, Target

# The compiler pads each row of a tile in shared memory by this, to avoid bank conflicts.
ROW_PADDING_BYTES = 8
MAX_ACCUMULATORS = 128


def knobs(target: Target, **values: tuple[Value, ...]) -> Space:
    """Parameters whose first value is implied. On AMD's GPUs they include `waves_per_eu`.

    That asks the register allocator to leave room for so many subgroups, and 0 asks nothing.
    A knob that has one value is a hidden one.
    """
    if target.family == "amd":
        values["waves_per_eu"] = (0, 2, 4)
    implied = {name: each[0] for name, each in values.items()}
    parameters = (Parameter(name, each) for name, each in values.items() if len(each) > 1)
    fixed = (_constant(name, each[0]) for name, each in values.items() if len(each) == 1)
    return Space(tuple(parameters), derived=tuple(fixed), implied=implied)


def _constant(name: str, value: Value) -> Derived:
    return Derived(name, lambda: value, hidden=True)


def tile_parameter(name: str, extent: int, low: int, high: int, at_least: int = 1) -> Parameter:
    """Powers of two up to the first that covers the extent, and its divisors in steps of 16.

    They reach `at_least`, which is an intrinsic's side, however short the extent.
    """
    top = max(min(high, next_power_of_two(extent)), low, at_least)
    divisors = (size for size in range(16, top, 16) if extent % size == 0 and size >= low)
    return Parameter(name, tuple(sorted({*powers_of_two(low, top), *divisors})))


def is_power_of_two(size: Any) -> Any:
    """vector_distribute can copy a tile to shared memory only if its sides are powers of two."""
    return size & (size - 1) == 0


def intrinsic_shape(intrinsics: Sequence[Intrinsic]) -> tuple[Derived, ...]:
    """The hidden values `intrinsic_m`, `_n`, `_k` and `_blocks`, and their product `_volume`."""

    def extent_along(axis: str) -> Derived:
        def look_up(intrinsic: Array) -> Array:
            chosen = [intrinsic == each.name for each in intrinsics]
            return np.asarray(np.select(chosen, [getattr(each, axis) for each in intrinsics], 1))

        return Derived(f"intrinsic_{axis}", look_up, hidden=True)

    def intrinsic_volume(*extents: Array) -> Any:
        return math.prod(extents)

    shape = tuple(map(extent_along, ("m", "n", "k", "blocks")))
    names = tuple(each.name for each in shape)
    return (*shape, Derived("intrinsic_volume", intrinsic_volume, names, hidden=True))


def max_accumulators(limit: int = MAX_ACCUMULATORS) -> Rule:
    return Rule(
        "max_accumulators",
        f"A thread holds at most {limit} partial results, or they spill.",
        lambda accumulators: accumulators <= limit,
    )


def max_unrolling(limit: int) -> Rule:
    return Rule(
        "max_unrolling",
        f"One step unrolls into at most {limit} operations per thread, or compiling is very slow.",
        lambda unrolled: unrolled <= limit,
    )
