"""A second set of inputs for an operation that is linear in each row.

Each row is multiplied by zero or by a signed power of two. That rounds nothing, so the expected
output and its tolerance scale exactly, and no second reference is computed.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.other_inputs import WIDE, OtherInputs
from tiletune.spaces.verification import Case, Expected

# An f16 has room for larger values only: smaller ones would lose bits.
_EXPONENTS, _F16_EXPONENTS = (-24, 24), (0, 12)
_ZERO_ROWS_ONE_IN = 16


def scaled_rows(case: Case, inputs: Sequence[str]) -> Mapping[str, OtherInputs]:
    """The first of `inputs` has a row for each of the factors, and so has the one output."""
    first = case.inputs[inputs[0]]
    if not is_float(first.dtype):
        return {}
    rng, rows = np.random.default_rng(1), first.shape[:-1]
    low, high = _F16_EXPONENTS if first.dtype == np.float16 else _EXPONENTS
    factors = rng.choice([-1.0, 1.0], rows) * np.exp2(rng.integers(low, high, rows, endpoint=True))
    factors.reshape(-1)[1::_ZERO_ROWS_ONE_IN] = 0
    ((output, expected),) = case.expected.items()
    on_output = _aligned(factors, expected.values)
    answer = Expected(expected.values * on_output, expected.atol * np.abs(on_output))
    makers = {name: partial(_scaled, case.inputs[name], factors) for name in inputs}
    return {WIDE: OtherInputs(makers, {output: answer}, conditional=False)}


def _aligned(factors: Array, array: Array) -> Array:
    return factors.reshape(factors.shape + (1,) * (array.ndim - factors.ndim))


def _scaled(array: Array, factors: Array) -> Array:
    return np.asarray(array * _aligned(factors, array).astype(array.dtype))
