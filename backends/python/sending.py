"""Sends a user's functions to another process.

A package is imported there, since an import may register what its functions call. Scripts,
notebooks and single files travel as their code: importing one would run it again.
"""

import functools
import io
import linecache
import marshal
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any, Generic, TypeVar

import cloudpickle

from tiletune.backends.python.settings import LibrarySettings, apply_settings
from tiletune.backends.triton.packing import reduce_tritons
from tiletune.common.errors import InputError
from tiletune.common.users_code import is_library, users_modules, with_inner

Contents = TypeVar("Contents")

_CURE = (
    "A lock, a custom op or the result of torch.compile cannot travel. Make it inside the function "
    "or in `arguments`, or define the function in a package that can be imported."
)


@dataclass(frozen=True)
class Parcel(Generic[Contents]):
    """`sources` has the lines of each file or notebook cell, which the child may not find.

    `submodules` are those that the code may reach through their packages, as in `scipy.fft.fft`.
    """

    code: bytes
    sources: Mapping[str, Sequence[str]]
    submodules: Sequence[str]
    settings: LibrarySettings = field(default_factory=dict)

    def open(self) -> Contents:
        try:
            apply_settings(self.settings)
            contents: Contents = pickle.loads(self.code)
            for name in self.submodules:
                import_module(name)
        except Exception as error:
            raise InputError(
                f"The function cannot be loaded in a child process: {_cause(error)}. {_CURE}"
            ) from None
        for file, lines in self.sources.items():
            linecache.cache[file] = (0, None, list(lines), file)
        return contents


class _FunctionPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.files: set[str] = set()
        self._names: set[str] = set()
        self._packages: set[str] = set()

    @property
    def submodules(self) -> list[str]:
        return [
            name
            for package in self._packages
            for name, module in list(sys.modules.items())
            if name.startswith(f"{package}.") and type(module) is ModuleType and module.__spec__
            if self._names.issuperset(name.removeprefix(f"{package}.").split("."))
        ]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and not _travels_as_code(value.__name__):
            self._packages.add(value.__name__)
            # Some have a class of their own, as `torch.ops` has.
            if sys.modules.get(value.__name__) is value:
                return import_module, (value.__name__,)
        if isinstance(value, CodeType):
            # cloudpickle would drop the file's name, by which tracebacks and JITs find the source.
            self.files.add(value.co_filename)
            self._names.update(name for each in with_inner(value) for name in each.co_names)
            return marshal.loads, (marshal.dumps(value),)
        if "triton" in sys.modules and (reduced := reduce_tritons(value)):
            return reduced
        if isinstance(value, functools._lru_cache_wrapper) and _travels_as_code(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], parameters: Mapping[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _travels_as_code(module: str) -> bool:
    return module in ("__main__", *cloudpickle.list_registry_pickle_by_value())


def _top(module: ModuleType) -> str:
    return module.__name__.partition(".")[0]


def _not_importable(modules: Sequence[ModuleType]) -> list[ModuleType]:
    """One that is still being imported may be the very script that is tuning."""
    finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
    found = {top for top in {*map(_top, modules)} if any(e.find_spec(top, None) for e in finders)}
    return [
        e for e in modules if _top(e) not in found or getattr(e.__spec__, "_initializing", False)
    ]


@contextmanager
def _as_code(modules: Sequence[ModuleType]) -> Iterator[None]:
    with ExitStack() as undo:
        for module in (each for each in modules if not _travels_as_code(each.__name__)):
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _dump(value: Contents, modules: Sequence[ModuleType]) -> Parcel[Contents]:
    file = io.BytesIO()
    pickler = _FunctionPickler(file)
    with _as_code(modules):
        pickler.dump(value)
    own = (name for name in pickler.files if not is_library(name))
    sources = {name: linecache.getlines(name) for name in own}
    return Parcel(file.getvalue(), sources, pickler.submodules)


def send(value: Contents, parts: Mapping[str, object]) -> Parcel[Contents]:
    """`parts` names what the value holds, so that an error can say which cannot be sent."""
    own = [each for each in users_modules() if _top(each) != "tiletune"]
    lost = _not_importable(own)
    single = [each for each in own if not each.__package__ and each not in lost]
    # A user's object may raise anything while it is pickled.
    with suppress(Exception):
        return _dump(value, [*lost, *single])
    try:
        return _dump(value, lost)
    except Exception as error:
        culprit = next((name for name, each in parts.items() if _fails(each, lost)), "The function")
        raise InputError(
            f"{culprit} cannot be sent to a child process: {_cause(error)}. {_CURE}"
        ) from None


def _fails(value: object, modules: Sequence[ModuleType]) -> bool:
    try:
        _dump(value, modules)
    except Exception:
        return True
    return False


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).rstrip('.')}"
