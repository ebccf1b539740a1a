"""Applies `without_gpu` in every process with this folder on its path, as tiletune's children are.

Python imports this file at start-up, so it imports nothing heavy until the program does.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from without_gpu import AROUND_IMPORT


class Finder:
    """Finds a module as usual, and lets its entry in the table run it."""

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in AROUND_IMPORT else None
        if spec:
            execute = spec.loader.exec_module

            def execute_changed(module: ModuleType) -> None:
                AROUND_IMPORT[name](module, lambda: execute(module))

            spec.loader.exec_module = execute_changed
        return spec


sys.meta_path.insert(0, Finder())
