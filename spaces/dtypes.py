"""Element types, by the names that MLIR gives them."""

from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np

from tiletune.common.errors import choose

Array = np.ndarray[Any, np.dtype[Any]]

DTYPES: dict[str, np.dtype[Any]] = {
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "i8": np.dtype(np.int8),
    "i16": np.dtype(np.int16),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}

_ALIASES = {dtype.name: name for name, dtype in DTYPES.items()} | {
    "fp16": "f16",
    "fp32": "f32",
    "half": "f16",
    "float": "f32",
    "double": "f64",
    "int": "i32",
}


def parse_dtype(name: str, supported: Iterable[str]) -> str:
    """The short name of a type, given that or NumPy's name."""
    return choose("dtype", _ALIASES.get(str(name).lower(), name), supported)


def is_dtype_name(name: str) -> bool:
    return name.lower() in DTYPES or name.lower() in _ALIASES


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype == DTYPES["bf16"]


def unit_roundoff(dtype: np.dtype[Any]) -> float:
    """The largest relative error of one rounding; 0 for integers."""
    return float(ml_dtypes.finfo(dtype).eps) / 2 if is_float(dtype) else 0.0
