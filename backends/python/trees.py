"""Finds and replaces the arrays inside tuples, lists, dicts, dataclasses and PyTorch's modules."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

from tiletune.backends.python.modules import is_module, parts_of, with_parts

Change = Callable[[str, Any], Any]


def mapped(value: Any, name: str, change: Change) -> Any:
    """The same nesting around `change(name, leaf)`. A part in which nothing changes is kept."""
    parts = _parts(value)
    if parts is None:
        return change(name, value)
    new = {key: mapped(each, _name(value, name, key), change) for key, each in parts.items()}
    if all(new[key] is each for key, each in parts.items()):
        return value
    if is_module(value):
        return with_parts(value, new)
    if isinstance(value, tuple):
        return type(value)(*new.values()) if hasattr(value, "_fields") else tuple(new.values())
    is_foreign = isinstance(value, Mapping) and not isinstance(value, dict | UserDict)
    rebuilt: Any = dict(value) if is_foreign else copy.copy(value)
    for key, each in new.items():
        if isinstance(rebuilt, dict | UserDict | list):
            rebuilt[key] = each
        else:
            object.__setattr__(rebuilt, key, each)
    return rebuilt


def leaves(value: Any, name: str) -> dict[str, Any]:
    """By names such as `result[0]` and `weights['up']`."""
    found: dict[str, Any] = {}
    mapped(value, name, found.setdefault)
    return found


def modules(value: Any) -> list[Any]:
    """PyTorch's, at any depth."""
    inner = [each for part in (_parts(value) or {}).values() for each in modules(part)]
    return [value, *inner] if is_module(value) else inner


def root(name: str) -> str:
    """The argument that a leaf is part of."""
    return name.partition("[")[0].partition(".")[0]


def _parts(value: Any) -> dict[Any, Any] | None:
    if is_module(value):
        return parts_of(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list) and value and all(isinstance(each, Number) for each in value):
        return None
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return None


def _name(owner: Any, name: str, key: Any) -> str:
    return f"{name}[{key!r}]" if isinstance(owner, Mapping | tuple | list) else f"{name}.{key}"
