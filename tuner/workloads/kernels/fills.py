"""Makes the contents of an array that a job file describes."""

import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from tiletune.common.errors import InputError
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.workload import Buffer
from tiletune.workloads.kernels.formulas import Formula

# The name of an element's position, in an expression that fills an array.
INDEX = "i"
_CHUNK_ELEMENTS = 1 << 20


def random_fill(buffer: Buffer, high: float, seed: int | None = None) -> Array:
    """Uniform from 0 up to `high`. With no seed, the array's name decides."""
    rng = np.random.default_rng(zlib.crc32(buffer.name.encode()) if seed is None else abs(seed))
    values = rng.random(buffer.shape, np.float64 if buffer.dtype.itemsize > 4 else np.float32)
    values *= 2 if buffer.dtype.kind == "b" else high
    return (values if is_float(buffer.dtype) else np.floor(values)).astype(buffer.dtype)


def formula_fill(buffer: Buffer, formula: Formula, constants: dict[str, Any]) -> Array:
    flat = np.empty(math.prod(buffer.shape), buffer.dtype)
    try:
        if INDEX not in formula.reads:
            flat[:] = formula.value(constants)
        for start in range(0, flat.size if INDEX in formula.reads else 0, _CHUNK_ELEMENTS):
            part = flat[start : start + _CHUNK_ELEMENTS]
            part[:] = formula.on_columns({INDEX: np.arange(start, start + part.size)}, constants)
    except InputError:
        raise
    except (OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{formula.where}: {error}.") from None
    return flat.reshape(buffer.shape)


def file_fill(buffer: Buffer, array: Array, path: Path) -> Array:
    if array.size != math.prod(buffer.shape):
        raise InputError(
            f"{path} holds {array.size:,} elements, and {buffer.name!r} has "
            f"{math.prod(buffer.shape):,}."
        )
    return np.array(array, dtype=buffer.dtype, order="C").reshape(buffer.shape)
