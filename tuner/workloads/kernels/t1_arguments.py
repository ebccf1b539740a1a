"""The arguments and reference arguments of a T1 file."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tiletune.common.errors import InputError, choose, located, unknown
from tiletune.spaces.buffers import open_array
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.shapes import Shape, parse_shape
from tiletune.spaces.verification import Expected
from tiletune.spaces.workload import Buffer
from tiletune.workloads.kernels import arguments as parts
from tiletune.workloads.kernels import fills
from tiletune.workloads.kernels import t1_schema as t1
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.job import size_constants

_TYPES = {"half": "float16", "float": "float32", "double": "float64", "bool": "bool"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
# As in OpenCL, float16 is sixteen floats.
_VECTOR_TYPE = re.compile(r"(half|float|double)(2|4|8|16)", re.IGNORECASE)
_MEMORY_TYPES = ("Scalar", "Vector", "Local", "Symbol")
_ACCESS_TYPES = ("ReadOnly", "WriteOnly", "ReadWrite")
_FILL_TYPES = ("Constant", "Random", "Generator", "BinaryRaw")
_METHODS = ("SideBySideComparison", "SideBySideRelativeComparison", "AbsoluteDifference")
# KTT passes a difference this small, however large a share of the reference it is.
_NEGLIGIBLE_DIFFERENCE = 1e-4


def supported(kind: str, name: str, known: tuple[str, ...] | Mapping[str, Any]) -> str:
    if name.strip().lower() not in map(str.lower, known):
        raise InputError(f"The {kind} {name!r} is not supported. Use one of: {', '.join(known)}.")
    return choose(kind, name, known)


def element_of(given: t1.KernelArgument) -> tuple[np.dtype[Any], int]:
    """The type of an element's parts, and how many it has."""
    if vector := _VECTOR_TYPE.fullmatch(given.Type):
        return np.dtype(_TYPES[vector[1].lower()]), int(vector[2])
    if given.Type.lower() == "custom" and given.TypeSize and given.MemoryType.lower() != "scalar":
        return np.dtype(np.uint8), given.TypeSize
    return np.dtype(_TYPES[supported("Type", given.Type, _TYPES)]), 1


@dataclass(frozen=True)
class T1Arguments:
    """`listed` has each parameter's values: a size may ask for `max` of them."""

    kernel: t1.KernelSpecification
    folder: Path
    listed: Mapping[str, list[Any]]

    def __call__(self, shape: Shape) -> parts.Arguments:
        constants = size_constants(shape, ()) | dict(self.listed)
        passed: dict[str, parts.Argument] = {}
        symbols, marked, outputs = {}, [], []
        is_cuda = self.kernel.Language.strip().lower() in ("cuda", "hip")
        for place, given in enumerate(self.kernel.Arguments):
            name = given.Name or f"argument_{place}"
            with located(f"KernelSpecification.Arguments[{place}] ({name})"):
                if name in passed or name in symbols:
                    raise InputError("Two arguments have this name.")
                memory = supported("MemoryType", given.MemoryType, _MEMORY_TYPES)
                if memory in ("Scalar", "Local"):
                    if memory == "Scalar" or not is_cuda:
                        passed[name] = self._not_an_array(given, memory)
                    continue
                array = self._array(given, name, memory, constants)
                is_constant = given.MemType and supported("MemType", given.MemType, ("Constant",))
                if memory == "Symbol" or (is_constant and is_cuda):
                    symbols[name] = array
                if memory == "Vector":
                    passed[name] = array
                    marked += [name] * given.Output
                    outputs += [name] * _is_output(given)
        arrays = {n: a.buffer for n, a in passed.items() if isinstance(a, parts.ArrayArgument)}
        written = [name for name, buffer in arrays.items() if buffer.role != "input"]
        answer = partial(self._expected, arrays, constants)
        return parts.Arguments(
            passed=passed,
            symbols=symbols,
            expected=answer if self.kernel.ReferenceArguments else None,
            compared=tuple(marked or written),
            outputs=tuple(outputs),
            # KTT's kernels have buffers that only some configs use.
            optional_outputs=tuple(name for name in outputs if name not in marked),
        )

    def _not_an_array(self, given: t1.KernelArgument, memory: str) -> parts.Argument:
        dtype, width = element_of(given)
        if memory == "Local":
            names = (*self.listed, *size_constants((), ()))
            return parts.LocalArgument(Formula(local_bytes(given), names, "Size"))
        if width > 1 or given.FillValue is None or given.FillType.lower() != "constant":
            raise InputError("A Scalar is one number, given as FillValue.")
        return parts.ScalarArgument(dtype, parts.typed_scalar(given.FillValue, dtype, "FillValue"))

    def _array(
        self, given: t1.KernelArgument, name: str, memory: str, constants: dict[str, Any]
    ) -> parts.ArrayArgument:
        dtype, width = element_of(given)
        if given.Size is not None or memory == "Symbol":
            size = width * self._size(given.Size or 1, constants)
        elif given.FillType.lower() == "binaryraw":
            size = open_array(self.folder / str(given.DataSource), dtype).size
        else:
            raise InputError("The key 'Size' is missing.")
        is_read_only = supported("AccessType", given.AccessType, _ACCESS_TYPES) == "ReadOnly"
        # The fill is what an element holds if the kernel leaves it alone, so it is restored.
        is_input = memory == "Symbol" or (is_read_only and not given.Output)
        buffer = Buffer(name, parse_shape(size), dtype, "input" if is_input else "inout")
        is_random = given.FillType.strip().lower() == "random" and given.RandomSeed is None
        return parts.ArrayArgument(buffer, self._fill(given, buffer, constants), is_random)

    def _size(self, given: t1.Extent, constants: dict[str, Any]) -> int:
        """Outside `max` and `min`, a parameter stands for its largest value."""
        text = str(given)
        for name, values in self.listed.items():
            if not any(isinstance(value, str) for value in values):
                text = re.sub(rf"\bmin\(\s*{name}\s*\)", str(min(values)), text)
                text = re.sub(rf"\bmax\(\s*{name}\s*\)|\b{name}\b(?!\s*\[)", str(max(values)), text)
        return Formula(text, constants, "Size").count(constants)

    def _fill(self, given: t1.Fill, buffer: Buffer, constants: Any) -> Callable[[], Array]:
        kind = supported("FillType", given.FillType, _FILL_TYPES)
        if kind == "Random":
            high = 1 if given.FillValue is None else given.FillValue
            return partial(fills.random_fill, buffer, high, given.RandomSeed)
        if kind == "Constant":
            value = parts.typed_scalar(given.FillValue or 0, buffer.dtype, "FillValue")
            return partial(np.full, buffer.shape, value, buffer.dtype)
        if given.DataSource is None:
            raise InputError(f"The FillType {kind} needs a DataSource.")
        if kind == "Generator":
            formula = Formula(given.DataSource, (*constants, fills.INDEX), "DataSource")
            return partial(fills.formula_fill, buffer, formula, constants)
        path = self.folder / given.DataSource
        return partial(fills.file_fill, buffer, open_array(path, buffer.dtype), path)

    def _expected(
        self, arrays: Mapping[str, Buffer], constants: dict[str, Any], *_: object
    ) -> dict[str, Expected]:
        expected = {}
        for place, given in enumerate(self.kernel.ReferenceArguments):
            with located(f"KernelSpecification.ReferenceArguments[{place}]"):
                if given.TargetName not in arrays:
                    raise unknown("TargetName", given.TargetName, arrays)
                buffer = arrays[given.TargetName]
                expected[buffer.name] = _tolerating(self._fill(given, buffer, constants)(), given)
        return expected


def _is_output(given: t1.KernelArgument) -> bool:
    """A kernel may count on the fill of a buffer that is said to be read as well."""
    access = given.AccessType.strip().lower()
    is_read = access == "readwrite" and "AccessType" in given.model_fields_set
    return access == "writeonly" or (given.Output and not is_read)


def local_bytes(given: t1.KernelArgument) -> str:
    dtype, width = element_of(given)
    if given.Size is None:
        raise InputError("A Local argument needs a Size.")
    return f"({given.Size}) * {width * dtype.itemsize}"


def _tolerating(values: Array, given: t1.ReferenceArgument) -> Expected:
    method = supported("ValidationMethod", given.ValidationMethod, _METHODS)
    limit = given.ValidationThreshold
    if not is_float(values.dtype):
        return Expected(values)
    if method == "SideBySideRelativeComparison":
        return Expected(values, np.maximum(limit * np.abs(values), _NEGLIGIBLE_DIFFERENCE))
    return Expected(values, limit, total_error=limit if method == "AbsoluteDifference" else None)
