"""Matrix multiplication, C = A B, with an optional batch and an optionally transposed B.

A workgroup computes one `tile_m` x `tile_n` tile of C, which its subgroups share, and walks K in
steps of `tile_k` through `stages` buffers of shared memory. With `split_k` above 1, that many
workgroups share the walk, and a second launch adds their results in a fixed order.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

from tiletune.common.errors import InputError
from tiletune.spaces.config import Config, Value
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.operations.base import KernelOperation, OptionReader, arithmetic_rate, flag
from tiletune.spaces.operations.matmul.case import matmul_case
from tiletune.spaces.operations.matmul.default import default_config, universal_config
from tiletune.spaces.operations.matmul.schemes import choose_scheme
from tiletune.spaces.operations.matmul.space import Extents, matmul_space
from tiletune.spaces.operations.scaled_rows import scaled_rows
from tiletune.spaces.other_inputs import OtherInputs
from tiletune.spaces.shapes import ceil_div, format_shape
from tiletune.spaces.space import Space
from tiletune.spaces.symbols import common_divisor, sizes_in
from tiletune.spaces.targets import Target
from tiletune.spaces.verification import Case
from tiletune.spaces.workload import Buffer, KernelPlan, Language, Launch

# Kernels hold a row, a column or a depth in 32 bits, and a launch has fewer than 2^31 workgroups.
_MAX_EXTENT = 2**30
_MAX_OUTPUT_ELEMENTS = 2**34
_SIZES_IN_SOURCE = (
    "subgroup_m_count",
    "subgroup_n_count",
    "workgroup_size",
    "tile_m",
    "tile_n",
    "tile_k",
    "stages",
    "split_k",
)


class Matmul(KernelOperation):
    name = "matmul"
    shape_help = "MxNxK or BATCHxMxNxK"
    default_shape = "1024x1024x1024"
    case_hash = "1"
    ranks = (3, 4)
    dtypes = ("f32", "f16", "bf16", "i8")
    option_readers: ClassVar[Mapping[str, OptionReader]] = {"transpose_b": flag}

    def _post_init(self) -> None:
        self.transpose_b = "transpose_b" in self.options
        self.accumulator_dtype = "i32" if self.dtype == "i8" else "f32"
        if max(self.shape) > _MAX_EXTENT or self._extents.results > _MAX_OUTPUT_ELEMENTS:
            raise InputError(
                f"Bad shape {format_shape(self.shape)!r}: too large, the limits of matmul are "
                "2^30 for a dimension and 2^34 elements for the result."
            )

    @property
    def _extents(self) -> Extents:
        return Extents(*(1, *self.shape)[-4:])

    def space(self, target: Target, language: Language) -> Space:
        return matmul_space(self._extents, choose_scheme(self.dtype, target, language), target)

    def default(self, target: Target, language: Language) -> Config:
        config = default_config(self._extents, choose_scheme(self.dtype, target, language), target)
        # An OpenCL device may report limits below those of any named target.
        legal = config in self.space(target, language)
        return config if legal else self.universal_config(target, language)

    def universal_config(self, target: Target, language: Language) -> Config:
        """A config that is legal for every shape of this dtype on the target."""
        return universal_config(choose_scheme(self.dtype, target, language), target)

    def plan(self, config: Config, target: Target, language: Language) -> KernelPlan:
        sizes = sizes_in(config)
        split = sizes["split_k"]
        defines: dict[str, Value] = {
            "INPUT": self.dtype,
            "ACCUMULATOR": self.accumulator_dtype,
            "BATCH": self._extents.batch,
            "SIZE_M": self._extents.m,
            "SIZE_N": self._extents.n,
            "SIZE_K": self._extents.k,
            "TRANSPOSE_B": int(self.transpose_b),
            **{name.upper(): sizes[name] for name in _SIZES_IN_SOURCE},
            "GROUP_M": sizes["band_height"],
            **choose_scheme(self.dtype, target, language).defines(sizes),
        }
        multiply = Launch(
            kernel="matmul",
            grid=(sizes["workgroup_count"],),
            workgroup=(sizes["workgroup_size"],),
            arguments=("a", "b", "c" if split == 1 else "parts"),
            shared_bytes=sizes["shared_bytes"] if language == "cuda" else 0,
        )
        if split == 1:
            return KernelPlan(defines=defines, launches=(multiply,))
        results = self._extents.results
        width, threads = common_divisor(results, 4), min(128, target.max_workgroup_size)
        merge = Launch(
            kernel="merge_splits",
            grid=(ceil_div(results, width * threads),),
            workgroup=(threads,),
            arguments=("parts", "c"),
        )
        return KernelPlan(
            defines=defines | {"MERGE_WIDTH": width, "MERGE_WORKGROUP_SIZE": threads},
            launches=(multiply, merge),
            scratch=(Buffer("parts", (split, results), DTYPES[self.accumulator_dtype], "scratch"),),
        )

    @cached_property
    def metrics(self) -> dict[str, str]:
        return arithmetic_rate(math.prod(self.shape), self.dtype)

    def buffers(self) -> tuple[Buffer, ...]:
        *batch, m, n, k = self.shape
        b_shape = (n, k) if self.transpose_b else (k, n)
        return (
            Buffer("a", (*batch, m, k), self.element, "input"),
            Buffer("b", (*batch, *b_shape), self.element, "input"),
            Buffer("c", (*batch, m, n), DTYPES[self.accumulator_dtype], "output"),
        )

    def case(self) -> Case:
        a, b, _ = self.buffers()
        return matmul_case(a.shape, b.shape, self.element, transpose_b=self.transpose_b)

    def other_inputs(self, case: Case) -> Mapping[str, OtherInputs]:
        return scaled_rows(case, ["a"])
