"""A hash of a user's function that changes with its code, and with the data that it reads."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tiletune.common.hashing import fingerprint
from tiletune.spaces.verification import as_bytes
from tiletune.workloads.kernels.host_arrays import as_array, is_array

_MAX_DEPTH = 12
_CODE = (FunctionType, CodeType, MethodType, partial, tuple, frozenset)


def hash_function(function: Any, *, with_data: bool = True) -> str:
    """Comments, line numbers and the insides of installed libraries do not count.

    Unless `with_data`, nor do arrays and other objects that a running program may change.
    """
    return fingerprint(*_parts(function, frozenset(), with_data))


def _parts(value: Any, seen: frozenset[int], with_data: bool) -> Iterator[object]:
    if isinstance(value, Number | str | bytes | np.generic | np.dtype | range | slice | None):
        yield repr(value)
    elif isinstance(value, ModuleType | type) or is_installed(value):
        yield getattr(value, "__name__", type(value).__name__)
    elif not with_data and not isinstance(value, _CODE):
        yield type(value).__name__
    elif is_array(value) and (array := as_array(value)).dtype.kind != "O":
        yield from (str(array.dtype), array.shape, as_bytes(array).data)
    elif id(value) not in seen and len(seen) < _MAX_DEPTH:
        yield type(value).__name__
        for member in _members(value):
            yield from _parts(member, seen | {id(value)}, with_data)


def is_installed(value: Any) -> bool:
    owner = value if isinstance(value, FunctionType) else type(value)
    file = getattr(sys.modules.get(owner.__module__ or ""), "__file__", None) or ""
    is_library = "-packages" in file or file.startswith(f"{sys.base_prefix}/lib")
    return is_library and not (is_array(value) or isinstance(value, Mapping | partial))


def _members(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        scope = value.__globals__
        used = [scope[name] for name in sorted(_names(value.__code__)) if name in scope]
        for cell in value.__closure__ or ():
            with suppress(ValueError):
                used.append(cell.cell_contents)
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *used]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_varnames, *value.co_consts]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, *value.keywords.items()]
    if isinstance(value, Mapping):
        return [each for pair in value.items() for each in pair]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return [getattr(value, "__dict__", None), vars(type(value)).get("__call__")]


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)
