"""An array on a device."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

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
