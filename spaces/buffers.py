"""An array on a device, and the forms in which a user gives one."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import Any, Literal

import numpy as np

from tiletune.common.errors import InputError
from tiletune.spaces.dtypes import Array
from tiletune.spaces.shapes import Shape


@dataclass(frozen=True)
class Buffer:
    """An `input` must stay as it is. An `output` is poisoned before the check.

    An `inout` buffer is reset to its first contents before every launch, and checked if the case
    expects something of it. A `scratch` buffer starts as garbage and is not checked. One that
    `is_complex` holds pairs of floats along its last axis.
    """

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    role: Literal["input", "output", "inout", "scratch"]
    is_complex: bool = field(default=False, repr=False)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def as_given(self, contents: Array) -> Array:
        """In the shape and the type that the user knows it by."""
        array = contents.reshape(self.shape)
        return array.view(f"c{2 * self.dtype.itemsize}")[..., 0] if self.is_complex else array


def as_pairs(array: Array) -> Array:
    """Complex numbers as their two parts, and other numbers as they are."""
    return np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array


def open_array(path: Path, raw_dtype: np.dtype[Any] | None = None) -> Array:
    """A .npy file, or with `raw_dtype` bare elements.

    It is mapped, so that a file of the wrong size can be refused before it is read.
    """
    try:
        if raw_dtype is not None:
            return np.memmap(path, raw_dtype, mode="r")
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, EOFError, SyntaxError, TokenError) as error:
        kind = ".npy file of numbers" if raw_dtype is None else f"array of {raw_dtype}"
        raise InputError(f"Cannot read {path}: it is no {kind} ({error}).") from None
