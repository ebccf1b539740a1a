"""Reads `--input`, `--expected-output` and `--parameters`, as `iree-run-module` takes them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tiletune.backends.iree.devices import import_runtime
from tiletune.backends.iree.model.functions import BOUNDARY_DTYPES, Function
from tiletune.common.errors import InputError, located, unknown
from tiletune.common.user_files import read_bytes
from tiletune.spaces.buffers import open_array
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.shapes import Shape

MAX_TENSOR_MIB = 16384
MAX_SETS = 16
_TYPE = re.compile(r"(?:tensor<)?((?:\d+x)*)([a-z]+\d+)>?")

TensorLike = str | Array


@dataclass(frozen=True)
class Tensor:
    """Without `values`, they are seeded."""

    shape: Shape
    dtype: np.dtype[Any]
    values: Array | None = None

    def __str__(self) -> str:
        name = next((n for n, each in BOUNDARY_DTYPES.items() if each == self.dtype), self.dtype)
        return "x".join(map(str, [*self.shape, name]))

    def has_type(self, dtype: np.dtype[Any]) -> bool:
        """MLIR's integers have no sign."""
        are_integers = {self.dtype.kind, dtype.kind} <= set("iu")
        return self.dtype == dtype or (are_integers and self.dtype.itemsize == dtype.itemsize)


def read_tensor(given: TensorLike) -> Tensor:
    """Takes `1x128xi64`, `2x2xf32=1 2 3 4`, `4xf32=0`, `@x.npy`, `4xf32=@x.bin` or an array."""
    if isinstance(given, np.ndarray | np.generic):
        return _of_array(np.asarray(given))
    if isinstance(given, list | tuple | dict):
        raise InputError("Give tensors as one flat list, in the order of the function's arguments.")
    text = str(given).strip()
    if text.startswith("@") or text.lower().endswith(".npy"):
        return _of_array(open_array(Path(text.removeprefix("@"))))
    kind, has_values, values = text.partition("=")
    found = _TYPE.fullmatch(kind.strip().lower())
    if not found:
        raise InputError(f"{text[:80]!r} is no tensor. One looks like 1x128xi64 or @file.npy.")
    if found[2] not in BOUNDARY_DTYPES:
        raise unknown("element type", found[2], BOUNDARY_DTYPES)
    shape, dtype = tuple(map(int, found[1].split("x")[:-1])), BOUNDARY_DTYPES[found[2]]
    _require_size(shape, dtype)
    with located(kind):
        return Tensor(shape, dtype, _values(values.strip(), shape, dtype) if has_values else None)


def _require_size(shape: Shape, dtype: np.dtype[Any]) -> None:
    if not 0 < math.prod(shape) * dtype.itemsize <= MAX_TENSOR_MIB << 20:
        raise InputError(
            f"A tensor holds 1 element to {MAX_TENSOR_MIB:,} MiB, and {shape} does not."
        )


def _of_array(array: Array) -> Tensor:
    _require_size(array.shape, array.dtype)
    native = np.array(array, array.dtype.newbyteorder("=") if array.dtype.kind in "iuf" else None)
    return Tensor(native.shape, native.dtype, native)


def _values(text: str, shape: Shape, dtype: np.dtype[Any]) -> Array:
    count = math.prod(shape)
    if text.startswith("@"):
        data = read_bytes(Path(text[1:]), max_mib=MAX_TENSOR_MIB)
        if len(data) != count * dtype.itemsize:
            raise InputError(f"{text[1:]} has {len(data):,} bytes, not {count * dtype.itemsize:,}.")
        return np.frombuffer(data, dtype).reshape(shape)
    words = re.findall(r"[^\s,\[\]]+", text)
    if len(words) not in (1, count):
        raise InputError(f"it takes 1 or {count:,} values, and has {len(words):,}.")
    try:
        numbers = np.array([float(each) if is_float(dtype) else int(each) for each in words], dtype)
    except (ValueError, OverflowError) as error:
        raise InputError(f"a value does not fit its type ({error}).") from None
    return np.resize(numbers, shape)


def input_sets(function: Function, tensors: Sequence[Tensor]) -> list[tuple[Tensor, ...]]:
    """After one input for each argument, the next one starts a new set."""
    count = len(function.arguments)
    listed = ", ".join(str(each or "one that is unused") for each in function.arguments)
    if tensors and (not count or len(tensors) % count or len(tensors) > MAX_SETS * count):
        raise InputError(
            f"{function.name} takes {count} inputs ({listed}), and got {len(tensors)}. Give one "
            f"for each, in order, and again for each further set of sizes, up to {MAX_SETS}."
        )
    for place, tensor in enumerate(tensors):
        if (argument := function.arguments[place % count]) is None:
            continue
        fits = len(tensor.shape) == len(argument.extents) and all(
            fixed in (None, size)
            for fixed, size in zip(argument.extents, tensor.shape, strict=True)
        )
        if not (fits and tensor.has_type(BOUNDARY_DTYPES[argument.dtype])):
            raise InputError(
                f"Input {place + 1} is {tensor}, where {function.name} takes {argument}."
            )
    return [tuple(tensors[start : start + count]) for start in range(0, len(tensors), count or 1)]


def read_parameters(
    given: Sequence[str], needed: Mapping[str, Mapping[str, int]]
) -> tuple[tuple[str, str], ...]:
    """Pairs of a scope and a path. A file with no scope serves the model's, if it has just one.

    `needed` has the bytes of each of the model's parameters, by scope and name.
    """
    pairs, scopes = [], list(needed)
    held: dict[str, dict[str, int]] = {}
    for item in map(str, given):
        scope, has_scope, path = item.partition("=")
        if not has_scope or Path(item).is_file():
            scope, path = scopes[0] if len(scopes) == 1 else "", item
        if not Path(path).is_file():
            raise InputError(f"There is no file {path}.")
        if scope not in scopes:
            raise unknown("scope of parameters", scope, scopes)
        pairs.append((scope, str(Path(path).resolve())))
        try:
            index = import_runtime().ParameterIndex()
            index.load(path)
        except (RuntimeError, ValueError, IndexError) as error:
            raise InputError(f"{path} is no archive of parameters. {error}") from None
        held.setdefault(scope, {}).update((name, each.length) for name, each in index.items())
    for scope, lengths in held.items():
        files = ", ".join(path for each, path in pairs if each == scope)
        for name, size in needed[scope].items():
            # MLIR writes other characters as escapes, which would never match.
            if "\\" not in name and lengths.get(name, -1) < size:
                has = f"{lengths[name]:,} bytes of it" if name in lengths else "none of that name"
                raise InputError(
                    f"The model loads {name!r}, of {size:,} bytes, and {files} has {has}."
                )
    return tuple(pairs)
