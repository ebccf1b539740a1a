"""A relayout's elementwise op, its inputs, and its reference: NumPy, one step after another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tiletune.spaces.dtypes import DTYPES, Array, is_float
from tiletune.spaces.operations.relayout.steps import Step
from tiletune.spaces.verification import Case, Expected

OPS: dict[str, Callable[[Array, float], Array]] = {
    "copy": lambda values, factor: values,
    "relu": lambda values, factor: np.where(values < 0, 0, values),
    "negate": lambda values, factor: -values,
    "abs": lambda values, factor: np.abs(values),
    "square": lambda values, factor: values * values,
    "scale": lambda values, factor: values * values.dtype.type(factor),
}

_CHUNK_ELEMENTS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Elementwise:
    """The op gives an f32 for floats and an i32 for integers, which is then cast to `result`."""

    op: str
    dtype: str
    result: str
    factor: float = 1
    pad_value: float = 0

    @property
    def on_floats(self) -> bool:
        return is_float(DTYPES[self.dtype])

    @property
    def padding(self) -> Array:
        return np.array(self.pad_value).astype(DTYPES[self.result])

    def __call__(self, values: Array) -> Array:
        wide, narrow = (np.float64, np.float32) if self.on_floats else (np.int64, np.int32)
        result = DTYPES[self.result]
        with np.errstate(over="ignore", invalid="ignore"):
            computed = OPS[self.op](values.astype(wide), float(narrow(self.factor))).astype(narrow)
            if is_float(result):
                return computed.astype(np.float32).astype(result)
        if self.on_floats:
            limits = np.iinfo(result)
            computed = np.clip(np.nan_to_num(computed.astype(np.float64)), limits.min, limits.max)
        return computed.astype(result)


def relayout_case(elementwise: Elementwise, steps: Sequence[Step]) -> Case:
    rng = np.random.default_rng(0)
    shape = steps[0].shape
    data = np.empty(math.prod(shape), DTYPES[elementwise.dtype])
    result = np.empty(data.size, DTYPES[elementwise.result])
    for start in range(0, data.size, _CHUNK_ELEMENTS):
        chunk = data[start : start + _CHUNK_ELEMENTS]
        chunk[:] = _random_values(rng, elementwise, chunk.size)
        result[start : start + chunk.size] = elementwise(chunk)
    result = result.reshape(shape)
    for step in steps:
        result = step.apply(result, elementwise.padding)
    return Case({"input": data.reshape(shape)}, {"output": Expected(np.ascontiguousarray(result))})


def _random_values(rng: np.random.Generator, elementwise: Elementwise, count: int) -> Array:
    """Varied enough, even in 8 bits, that an element in the wrong place shows."""
    if not elementwise.on_floats:
        return rng.integers(-30000, 30000, count, dtype=np.int32)
    values = rng.standard_normal(count, dtype=np.float32) * 40
    # Where casts go wrong: NaN, the infinities, ties and overflow.
    specials = [np.nan, np.inf, -np.inf, 1 + 2.0**-8, 1 + 2.0**-11, -60000]
    values[7::13][: len(specials)] = specials[: len(values[7::13])]
    return values
