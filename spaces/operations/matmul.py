"""Matrix multiplication, C = A B, with an optional batch and an optionally transposed B."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from tiletune.spaces.config import Value
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.errors import InputError
from tiletune.spaces.operations.matmul_case import matmul_case
from tiletune.spaces.operations.operation import Operation, OptionReader, flag
from tiletune.spaces.shapes import format_shape
from tiletune.spaces.verification import Case
from tiletune.spaces.workload import Buffer

# Kernels hold a row, a column or a depth in 32 bits, and a launch has fewer than 2^31 workgroups.
_MAX_EXTENT = 2**30
_MAX_OUTPUT_ELEMENTS = 2**34


class Matmul(Operation):
    name = "matmul"
    shape_help = "MxNxK or BATCHxMxNxK"
    default_shape = "1024x1024x1024"
    ranks = (3, 4)
    dtypes = ("f32", "f16", "bf16", "i8")
    option_readers: ClassVar[Mapping[str, OptionReader]] = {"transpose_b": flag}

    def __init__(
        self,
        shape: str | int | Sequence[int] | None,
        dtype: str | None,
        options: Mapping[str, Value],
    ) -> None:
        super().__init__(shape, dtype, options)
        self.batch, self.m, self.n, self.k = (1, *self.shape)[-4:]
        self.transpose_b = "transpose_b" in self.options
        self.accumulator_dtype = "i32" if self.dtype == "i8" else "f32"
        if max(self.shape) > _MAX_EXTENT or self.batch * self.m * self.n > _MAX_OUTPUT_ELEMENTS:
            raise InputError(
                f"Bad shape {format_shape(self.shape)!r}: too large, the limits of matmul are "
                "2^30 for a dimension and 2^34 elements for the result."
            )

    def buffers(self) -> tuple[Buffer, ...]:
        batch = self.shape[:-3]
        b_shape = (self.n, self.k) if self.transpose_b else (self.k, self.n)
        return (
            Buffer("a", (*batch, self.m, self.k), self.element, "input"),
            Buffer("b", (*batch, *b_shape), self.element, "input"),
            Buffer("c", (*batch, self.m, self.n), DTYPES[self.accumulator_dtype], "output"),
        )

    def case(self) -> Case:
        a, b, _ = self.buffers()
        return matmul_case(a.shape, b.shape, self.element, transpose_b=self.transpose_b)
