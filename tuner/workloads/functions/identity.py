"""What identifies a function in stored results: all of the user's code that it reaches.

That goes further than for a rule or a grid. The work is often done by a function inside a library's
wrapper, such as `triton.jit` or `jax.jit`, or by the methods of a class.
"""

import dataclasses
import dis
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from tiletune.backends.python.arrays import library_of
from tiletune.backends.triton.sources import is_jit_function, used_globals
from tiletune.common.hashing import fingerprint
from tiletune.common.users_code import is_library, with_inner
from tiletune.spaces.verification import as_bytes
from tiletune.workloads.kernels.function_identity import PLAIN, code_identity, members

# Where a library's object keeps the user's function or constants.
_WRAPPED = ("__wrapped__", "fn", "py_func", "func", "value", "values", "configs", "kwargs")
_OF_MODULES = ("_parameters", "_buffers", "_modules")
_ALWAYS_THERE = {*sys.stdlib_module_names, "tiletune", "__main__"}


class Reach:
    """`hash` ignores comments and line numbers. `libraries` are the installed ones that are met."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self._seen: dict[int, tuple[int, object]] = {}
        self.libraries: set[str] = set()
        self._roots = {id(getattr(e, "func", e)) for e in roots}
        texts, pending = [], list(reversed(roots))
        while pending:
            text, parts = self._take_apart(pending.pop())
            texts.append(text)
            pending += reversed(parts)
        self.hash = fingerprint(texts)

    @property
    def versions(self) -> list[str]:
        """Each library with its version."""
        return [f"{name} {_version(name)}".strip() for name in sorted(self.libraries)]

    def _note(self, module: str | None) -> bool:
        """Whether the module is a library's."""
        top = (module or "").partition(".")[0]
        file = getattr(sys.modules.get(top), "__file__", None)
        if top not in sys.modules and top:
            with suppress(ImportError, ValueError):
                file = getattr(find_spec(top), "origin", None)
        if is_library(file) and top not in _ALWAYS_THERE:
            self.libraries.add(top)
        return is_library(file) or top in sys.stdlib_module_names

    def _take_apart(self, value: Any) -> tuple[str, list[Any]]:
        if isinstance(value, PLAIN):
            return repr(value), []
        if isinstance(value, ModuleType):
            return value.__name__ * self._note(value.__name__), []
        if id(value) in self._seen:
            return f"#{self._seen[id(value)][0]}", []
        if not isinstance(value, tuple):
            # It is kept alive, so that no other object gets its id.
            self._seen[id(value)] = len(self._seen), value
        if not isinstance(value, list) and (library := library_of(value)):
            self._note(type(value).__module__)
            form = str(value.dtype), tuple(value.shape)
            return fingerprint(form, as_bytes(library.to_host(value)).data), []
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, MethodType | partial | Mapping | list | tuple | set | frozenset):
            return str(type(value).__name__), members(value)
        return self._object(value)

    def _function(self, function: FunctionType) -> tuple[str, list[Any]]:
        """A decorator's wrapper has the name of the user's module, and the file of its own."""
        code = function.__code__
        if is_library(code.co_filename) and id(function) not in self._roots:
            self._note(function.__module__)
            return function.__qualname__, [vars(function).get("__wrapped__"), *_users(function)]
        if is_library(code.co_filename) and hasattr(function, "__wrapped__"):
            return function.__qualname__, [function.__wrapped__]
        steps = (step for each in with_inner(code) for step in dis.get_instructions(each))
        imported = sorted({each.argval for each in steps if each.opname == "IMPORT_NAME"})
        own = [name for name in imported if name and not self._note(name)]
        text = re.sub(r"(?m)^def \w+", "def", code_identity(code), count=1)
        return text, [*members(function), *(e for name in own for e in _package_files(name))]

    def _class(self, kind: type) -> tuple[str, list[Any]]:
        if self._note(kind.__module__):
            return kind.__qualname__, []
        own = [
            (name, getattr(each, "__func__", None) or getattr(each, "fget", each))
            for name, each in sorted(vars(kind).items())
            if not name.startswith("__") or _is_written(each)
            if not name.startswith("_abc")
        ]
        return kind.__name__, [*kind.__bases__, *own]

    def _object(self, value: Any) -> tuple[str, list[Any]]:
        kind, state = type(value), dict(getattr(value, "__dict__", {}))
        if dataclasses.is_dataclass(value):
            state = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        elif self._note(kind.__module__):
            self._note(getattr(value, "__module__", None) if callable(value) else None)
            wrapped = [(name, state[name]) for name in (*_WRAPPED, *_OF_MODULES) if name in state]
            if "triton" in sys.modules and is_jit_function(value):
                # Triton also reads the constants that only an annotation names.
                return "triton.jit", [value.fn, used_globals(value)]
            arrays = (e for e in state.values() if not isinstance(e, list) and library_of(e))
            return _label(value), [*wrapped, *filter(_is_users, state.values()), *arrays]
        return "object", [kind, sorted(state.items())]


def _is_written(member: Any) -> bool:
    """Whether it is a method, and none that `dataclass` has made."""
    return isinstance(member, FunctionType) and not member.__code__.co_filename.startswith("<str")


def _users(function: FunctionType) -> list[Any]:
    """The user's functions that a library's closure holds."""
    held = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            held.append(cell.cell_contents)
    return list(filter(_is_users, held))


def _is_users(value: Any) -> bool:
    return isinstance(value, FunctionType) and not is_library(value.__code__.co_filename)


def _label(value: Any) -> str:
    """A dtype or a device is what it prints. An address would differ from process to process."""
    if isinstance(value, BuiltinFunctionType) or callable(value):
        return str(getattr(value, "__name__", type(value).__name__))
    return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))


def _package_files(name: str) -> Iterator[bytes]:
    """Of a module of the user's that a function imports when it runs."""
    top = name.partition(".")[0]
    with suppress(ImportError, OSError, ValueError):
        spec = None if top == "tiletune" else find_spec(top)
        for folder in (spec.submodule_search_locations or ()) if spec else ():
            yield from (each.read_bytes() for each in sorted(Path(folder).rglob("*.py")))


@cache
def _version(name: str) -> str:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(name)
    return " ".join(map(metadata.version, metadata.packages_distributions().get(name, ())))
