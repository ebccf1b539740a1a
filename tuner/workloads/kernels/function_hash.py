"""A hash of a user's function that changes with its code, and with the data that it reads."""

import dis
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tiletune.common.hashing import fingerprint
from tiletune.spaces.verification import as_bytes
from tiletune.workloads.kernels.host_arrays import as_array, is_array

_MAX_DEPTH = 32
_CODE = (FunctionType, CodeType, MethodType, partial, tuple, frozenset)


def hash_function(function: Any, *, with_data: bool = True) -> str:
    """Comments, line numbers and the insides of installed libraries do not count.

    Unless `with_data`, nor do arrays and other objects that a running program may change.
    """
    return fingerprint(*_parts(function, {}, with_data))


def _parts(
    value: Any, seen: dict[int, object], with_data: bool, depth: int = 0
) -> Iterator[object]:
    if isinstance(value, Number | str | bytes | np.generic | np.dtype | range | slice | None):
        yield repr(value)
    elif isinstance(value, ModuleType | type) or is_installed(value):
        yield getattr(value, "__name__", type(value).__name__)
    elif not with_data and not isinstance(value, _CODE):
        yield type(value).__name__
    elif is_array(value) and (array := as_array(value)).dtype.kind != "O":
        yield from (str(array.dtype), array.shape, as_bytes(array).data)
    elif id(value) not in seen and depth < _MAX_DEPTH:
        # It is kept alive, so that no other object gets its id.
        seen[id(value)] = value
        yield type(value).__name__
        for member in _members(value):
            yield from _parts(member, seen, with_data, depth + 1)


def is_installed(value: Any) -> bool:
    owner = value if isinstance(value, FunctionType) else type(value)
    is_library = _is_library(getattr(sys.modules.get(owner.__module__ or ""), "__file__", None))
    return is_library and not (is_array(value) or isinstance(value, Mapping | partial))


def _is_library(file: str | None) -> bool:
    return bool(file and ("-packages" in file or file.startswith(f"{sys.base_prefix}/lib")))


def _through_modules(values: list[Any], names: Sequence[str]) -> list[Any]:
    """Adds what the names reach in the user's own modules, such as `checks.close`."""
    found = list(values)
    for module in (each for each in found if isinstance(each, ModuleType)):
        if (file := getattr(module, "__file__", None)) and not _is_library(file):
            members = (vars(module)[name] for name in names if name in vars(module))
            found += [each for each in members if not any(each is other for other in found)]
    return found


def _imported_inside(code: CodeType) -> list[bytes]:
    """The files of the user's own modules that a function imports when it runs."""
    names = {e.argval for e in dis.get_instructions(code) if e.opname == "IMPORT_NAME"}
    files = []
    for name in sorted(names):
        with suppress(ImportError, OSError, ValueError):
            spec = find_spec(name)
            if spec and spec.has_location and spec.origin and not _is_library(spec.origin):
                files.append(Path(spec.origin).read_bytes())
    return files


def _members(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        scope, names = value.__globals__, sorted(_names(value.__code__))
        used = [scope[name] for name in names if name in scope]
        for cell in value.__closure__ or ():
            with suppress(ValueError):
                used.append(cell.cell_contents)
        return [
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            *_through_modules(used, names),
        ]
    if isinstance(value, CodeType):
        return [
            value.co_code,
            value.co_names,
            value.co_varnames,
            *value.co_consts,
            *_imported_inside(value),
        ]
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
