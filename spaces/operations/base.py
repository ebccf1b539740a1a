"""What all operations have in common: reading a shape, a dtype and options."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import DTypeLike

from tiletune.common.errors import InputError, choose, located, unknown
from tiletune.spaces.case_checks import require_case_fits
from tiletune.spaces.case_hash import hash_case
from tiletune.spaces.config import Value
from tiletune.spaces.dtypes import DTYPES, parse_dtype
from tiletune.spaces.objective import BANDWIDTH, COPY_BANDWIDTH
from tiletune.spaces.shapes import format_shape, parse_shape
from tiletune.spaces.symbols import Quotient, Symbol, TracedScalar
from tiletune.spaces.verification import Case
from tiletune.spaces.workload import (
    Buffer,
    KernelSource,
    KernelWorkload,
    Language,
    Problem,
    Workload,
)

# Turns what the user gave, or None, into the option's value. The value None leaves the option out.
OptionReader = Callable[[str, Value | None], Value | None]


def one_of(*choices: str) -> OptionReader:
    """The first choice is the default."""
    return lambda name, given: choices[0] if given is None else choose(name, given, choices)


def flag(name: str, given: Value | None) -> Value | None:
    """Off by default, and left out of the problem when off."""
    spelling = choose(f"value of {name}", given or False, ("true", "false", "1", "0"))
    return True if spelling in ("true", "1") else None


def whole_number(most: int, default: int | None = None) -> OptionReader:
    def read(name: str, given: Value | None) -> int | None:
        if given is None:
            return default
        text = str(given).strip()
        if not (text.isdecimal() and len(text) < 20 and 1 <= int(text) <= most):
            raise InputError(f"{name} must be a whole number from 1 to {most:,}, and is {given!r}.")
        return int(text)

    return read


def scalar(value: Any, dtype: DTypeLike) -> np.generic:
    """A kernel's scalar argument. Unlike `np.int32(value)`, it accepts an export's symbols."""
    if isinstance(value, Symbol | Quotient):
        term = value if isinstance(value, Symbol) else None
        return cast(np.generic, TracedScalar(np.dtype(dtype), term))
    typed: np.generic = np.dtype(dtype).type(value)
    return typed


def memory_rates(nbytes: int) -> dict[str, str]:
    """For an operation that is bound by memory, and must read and write this many bytes."""
    rate = f"{nbytes} / time_ms / 1e6"
    return {BANDWIDTH: rate, "% of copy": f"100 * {rate} / {COPY_BANDWIDTH}"}


def arithmetic_rate(multiply_adds: int, dtype: str) -> dict[str, str]:
    name = "GOP/s" if dtype.startswith("i") else "GFLOP/s"
    return {name: f"{2 * multiply_adds} / time_ms / 1e6"}


class Operation(Workload, ABC):
    """A workload that is named on the command line, and made from a shape, a dtype and options."""

    name: ClassVar[str]
    shape_help: ClassVar[str]
    default_shape: ClassVar[str]
    ranks: ClassVar[Sequence[int]]
    # The first is the default.
    dtypes: ClassVar[tuple[str, ...]]
    option_readers: ClassVar[Mapping[str, OptionReader]] = {}

    def __init__(
        self,
        shape: str | int | Sequence[int] | None,
        dtype: str | None,
        options: Mapping[str, Value],
    ) -> None:
        self.shape = parse_shape(self.default_shape if shape is None else shape)
        if len(self.shape) not in self.ranks:
            raise InputError(
                f"Bad shape {format_shape(self.shape)!r}: {self.name} takes {self.shape_help}, "
                f"such as {self.default_shape}."
            )
        self.dtype = self.dtypes[0] if dtype is None else parse_dtype(dtype, self.dtypes)
        self.element = DTYPES[self.dtype]
        for name in options:
            if name not in self.option_readers:
                raise unknown(f"option of {self.name}", name, self.option_readers)
        values = {name: read(name, options.get(name)) for name, read in self.option_readers.items()}
        self.options = {name: value for name, value in values.items() if value is not None}
        self._post_init()

    def _post_init(self) -> None:
        """Works out what follows from the shape and options, and refuses those that conflict."""

    @cached_property
    def problem(self) -> Problem:
        return Problem(self.name, self.shape, self.dtype, self.options)

    @cached_property
    def case_hash(self) -> str:
        """A hash of the data, so that results go stale when they change.

        Making the data can take minutes. So the built-in operations set this to a version, which
        must be incremented whenever `case` gives other inputs or expects other outputs.
        """
        buffers, case = self.buffers(), self.case()
        with located(str(self.problem)):
            require_case_fits(case, buffers)
        return hash_case(buffers, case, others={}, unread=())

    @abstractmethod
    def buffers(self) -> tuple[Buffer, ...]: ...

    @abstractmethod
    def case(self) -> Case: ...


class KernelOperation(Operation, KernelWorkload):
    """An operation with CUDA or OpenCL source. The built-in ones have a file of their name."""

    languages: tuple[Language, ...] = ("cuda", "opencl")

    def source(self, language: Language) -> KernelSource | str:
        return self.name

    def with_symbols(self, extents: tuple[Any, ...]) -> Self:
        symbolic = copy.copy(self)
        symbolic.shape = extents
        return symbolic
