"""Takes arrays of any library as NumPy's."""

from typing import Any

import numpy as np

from tiletune.common.errors import InputError
from tiletune.spaces.dtypes import Array

_DLPACK_CPU = 1


def is_array(value: object) -> bool:
    """A NumPy scalar is none, though it has `__array__`."""
    has_protocol = hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    return has_protocol and not isinstance(value, np.generic | type)


def as_array(value: Any) -> Array:
    """What lies on a GPU is copied to the host."""
    try:
        if not hasattr(value, "__dlpack__") or isinstance(value, np.ndarray):
            return np.asarray(value)
        is_on_host = value.__dlpack_device__()[0] == _DLPACK_CPU
        if is_on_host and hasattr(value, "__array__"):
            return np.asarray(value)
        return np.from_dlpack(value) if is_on_host else np.from_dlpack(value, device="cpu")
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"A {type(value).__name__} cannot be read as an array: {error}") from None
