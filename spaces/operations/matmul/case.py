"""Inputs on which every term of a matmul counts, and their float64 reference."""

import math
from typing import Any

import numpy as np

from tiletune.spaces.dtypes import DTYPES, Array, is_float, unit_roundoff
from tiletune.spaces.shapes import Shape
from tiletune.spaces.verification import Case, Expected, summation_tolerance

# Past this K, the rounding that a sum may show would near the size of a term. Deeper products take
# multiples of _GRID instead, whose sums f32 holds exactly, however they are ordered or rounded.
_DEEPEST_ROUNDED_PRODUCT = 1 << 13
_GRID = 1 / 64
_CHUNK_ELEMENTS = 1 << 22


def matmul_case(a_shape: Shape, b_shape: Shape, dtype: np.dtype[Any], *, transpose_b: bool) -> Case:
    rng = np.random.default_rng(0)
    k = a_shape[-1]
    a, b = np.empty(a_shape, dtype), np.empty(b_shape, dtype)
    for flat in (a.reshape(-1), b.reshape(-1)):
        for chunk in np.split(flat, range(_CHUNK_ELEMENTS, flat.size, _CHUNK_ELEMENTS)):
            chunk[:] = _draw(rng, chunk.size, dtype, k)
    # Integers go through float64 too: it holds their sums exactly, and only floats reach BLAS.
    product = a.astype(np.float64) @ (b.mT if transpose_b else b).astype(np.float64)
    if not is_float(dtype):
        return Case({"a": a, "b": b}, {"c": Expected(product.astype(np.int32))})
    return Case({"a": a, "b": b}, {"c": Expected(product, _tolerance(dtype, k))})


def _draw(rng: np.random.Generator, count: int, dtype: np.dtype[Any], k: int) -> Array:
    """Values of either sign and never near zero, so that one lost term spoils its element."""
    if not is_float(dtype):
        values = rng.integers(-128, 127, count, dtype=np.int8)
        return np.asarray(values + (values >= 0))
    signs = rng.integers(0, 2, count, dtype=np.int8) * 2 - 1
    if k <= _DEEPEST_ROUNDED_PRODUCT:
        return np.asarray(signs * (1 + rng.random(count, dtype=np.float32)) / 2)
    # Partial sums, a random walk, must stay far below 2^24 squared grid steps.
    amplitude = math.isqrt(2**20 // math.isqrt(k))
    steps = rng.integers(1, amplitude, count, dtype=np.int8, endpoint=True)
    return np.asarray(signs * steps * np.float32(_GRID))


def _tolerance(dtype: np.dtype[Any], k: int) -> float:
    if k > _DEEPEST_ROUNDED_PRODUCT:
        return _GRID**2 / 2
    accumulator = DTYPES["f32"]
    norm = math.sqrt(k)
    rounding = float(summation_tolerance(k, norm, accumulator))
    if dtype == accumulator:
        return rounding
    # Tensor cores truncate, so their errors share a sign and grow with K, not with its root. Each
    # block of four or more terms loses up to two roundoffs of a partial sum of up to four norms.
    return rounding + (k / 4) * 2 * unit_roundoff(accumulator) * 4 * norm
