"""Puts `install` off until a program imports Triton, which it may want to configure first."""

import importlib.util
import multiprocessing
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any


def _install() -> None:
    from tiletune.triton.autotuner import install

    install()


class _InstallingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        sys.meta_path.remove(_FINDER)
        _install()


class _Finder:
    """It stays until Triton has been run, since libraries also look Triton up without importing."""

    _is_searching = False

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name != "triton" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.origin:
            spec.loader = _InstallingLoader(name, spec.origin)
        return spec

    def __reduce__(self) -> tuple[Any, ...]:
        return install_on_import, ()


_FINDER = _Finder()


def install_on_import() -> _Finder:
    """Also in the processes that `multiprocessing` starts, which unpickle their parent's config."""
    vars(multiprocessing.current_process())["_config"]["tiletune"] = _FINDER
    if "triton" in sys.modules:
        _install()
    elif _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    return _FINDER
