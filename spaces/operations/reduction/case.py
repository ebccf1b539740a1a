"""Inputs that expose the usual mistakes of a row reduction, and their float64 reference."""

from typing import Any

import numpy as np

from tiletune.spaces.dtypes import DTYPES, Array
from tiletune.spaces.shapes import Shape
from tiletune.spaces.verification import Case, Expected, summation_tolerance

_CHUNK_ELEMENTS = 1 << 22
# Past this length, the rounding that a sum may show could hide a dropped tile. Such rows hold
# multiples of _GRID instead, whose sums f32 holds exactly in any order.
_LONGEST_ROUNDED_SUM = 1 << 16
_GRID = 1 / 64
_EXTREME = 100.0


def reduction_case(op: str, shape: Shape, dtype: np.dtype[Any]) -> Case:
    rng = np.random.default_rng(0)
    return _sum_case(rng, shape, dtype) if op == "sum" else _extreme_case(rng, op, shape, dtype)


def _sum_case(rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> Case:
    rows, columns = shape
    exact = columns > _LONGEST_ROUNDED_SUM
    # Partial sums, a random walk, must stay below 2^24 grid steps.
    amplitude = int(np.clip(2**21 / np.sqrt(columns), 1, 127))
    data = np.empty(shape, dtype)
    for chunk in _chunks(data):
        if exact:
            signs = rng.integers(0, 2, chunk.size, dtype=np.int8) * 2 - 1
            steps = signs * rng.integers(1, amplitude, chunk.size, dtype=np.int8, endpoint=True)
            chunk[:] = steps * np.float32(_GRID)
        else:
            chunk[:] = rng.standard_normal(chunk.size, dtype=np.float32)
    initial = rng.integers(1, 9, rows).astype(np.float32)
    sums = data.sum(axis=1, dtype=np.float64) + initial
    atol: Array | float = _GRID / 2
    if not exact:
        squares = np.einsum("ij,ij->i", data, data, dtype=np.float64)
        atol = summation_tolerance(columns + 1, np.sqrt(squares + initial**2), DTYPES["f32"])
    return Case({"input": data, "initial": initial}, {"output": Expected(sums, atol)})


def _extreme_case(rng: np.random.Generator, op: str, shape: Shape, dtype: np.dtype[Any]) -> Case:
    sign = 1.0 if op.endswith("max") else -1.0
    data = np.empty(shape, dtype)
    for chunk in _chunks(data):
        # All on the losing side of zero, so that zero as the identity or as padding shows.
        chunk[:] = -sign * (1 + 7 * rng.random(chunk.size, dtype=np.float32))
    _plant_extremes(rng, data, sign)
    initial = np.full(shape[0], -sign * np.inf, dtype=np.float32)
    initial[7::8] = sign * 2 * _EXTREME
    # Comparing does not round, so the input's own type is as exact as float64.
    with np.errstate(invalid="ignore"):
        values = getattr(data, op)(axis=1)
        if not op.startswith("arg"):
            values = (np.maximum if sign > 0 else np.minimum)(values.astype(np.float64), initial)
    return Case({"input": data, "initial": initial}, {"output": Expected(values)})


def _plant_extremes(rng: np.random.Generator, data: Array, sign: float) -> None:
    """Gives the rows, in turn: a winner last, a winner first, a tie, NaNs, only infinities."""
    rows, columns = data.shape
    data[0::8, -1] = data[1::8, 0] = sign * _EXTREME
    for first_row, value in ((2, sign * _EXTREME), (3, np.nan)):
        chosen = np.arange(first_row, rows, 8)[:, None]
        data[chosen, rng.integers(0, columns, (len(chosen), 3))] = value
    data[4::8] = -sign * np.inf


def _chunks(data: Array) -> list[Array]:
    flat = data.reshape(-1)
    return [flat[start : start + _CHUNK_ELEMENTS] for start in range(0, flat.size, _CHUNK_ELEMENTS)]
