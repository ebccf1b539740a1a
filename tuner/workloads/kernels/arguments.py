"""A kernel's arguments at one problem size, and what its outputs must become."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from tiletune.common.errors import InputError
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.verification import Expected
from tiletune.spaces.workload import Buffer
from tiletune.workloads.kernels.formulas import Formula, FormulaLike


@dataclass(frozen=True)
class Local:
    """An OpenCL `__local` pointer argument. Its size is a number, an expression or a function."""

    nbytes: FormulaLike


@dataclass(frozen=True)
class ArrayArgument:
    """An array of a kernel. `make` is called only once the problem is known to fit.

    A `random` array has generated values, so finalists may also be checked on other values in it.
    An `unfilled` array starts as zeros only because the user gave no contents.
    """

    buffer: Buffer
    make: Callable[[], Array]
    random: bool = False
    unfilled: bool = False


@dataclass(frozen=True)
class ScalarArgument:
    dtype: np.dtype[Any]
    value: Formula | np.generic

    def at(self, values: Mapping[str, Any]) -> np.generic:
        if isinstance(self.value, np.generic):
            return self.value
        return typed_scalar(self.value.value(values), self.dtype, self.value.where)


@dataclass(frozen=True)
class LocalArgument:
    nbytes: Formula


Argument = ArrayArgument | ScalarArgument | LocalArgument


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """`symbols` are arrays for CUDA's `__constant__` variables of those names.

    `expected` takes the arrays and scalars by name. With none, the default config's output is the
    right answer in the arrays that are `compared`. `outputs` and `optional_outputs` are those of a
    `Case`.
    """

    passed: Mapping[str, Argument]
    symbols: Mapping[str, ArrayArgument] = field(default_factory=dict)
    expected: Callable[[dict[str, Any]], Mapping[str, Expected]] | None
    compared: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    optional_outputs: tuple[str, ...] = ()


def typed_scalar(value: Any, dtype: np.dtype[Any], where: str) -> np.generic:
    try:
        scalar = cast(np.generic, np.array(value, dtype=dtype)[()])
        if np.ndim(scalar) == 0 and (is_float(dtype) or scalar == value):
            return scalar
    except (OverflowError, TypeError, ValueError):
        pass
    raise InputError(f"{where}: {value!r} is no value of the type {dtype}.")
