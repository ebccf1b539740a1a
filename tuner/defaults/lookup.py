"""Chooses a config at run time, from a JSON export."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from tiletune.defaults.selector import (
    MAX_ELEMENTS,
    SCHEMA_VERSION,
    Leaf,
    Selector,
    Split,
    lookup_names,
)
from tiletune.defaults.tree import leaf_of
from tiletune.spaces.config import Config
from tiletune.spaces.errors import InputError, unknown
from tiletune.spaces.symbols import BINARY, Term
from tiletune.spaces.user_files import parse_json, read_text

Condition = Callable[[Sequence[int]], Any]

_MAX_FILE_MIB = 256
_BINARY: dict[str, Any] = BINARY | {"min": min, "max": max, "gcd": math.gcd}


class Choice(NamedTuple):
    """`match` says whose results chose it: those of the `device`, or of its `architecture`.

    It is `any` where neither was given.
    """

    config: Config
    match: str


@dataclass(frozen=True)
class _Loaded:
    selector: Selector
    conditions: list[list[Condition]]


class Defaults:
    def __init__(self, selectors: Sequence[Selector]) -> None:
        self.selectors = tuple(selectors)
        self._by_name: dict[str, list[_Loaded]] = {}
        for selector, names in zip(selectors, lookup_names(selectors), strict=True):
            _check_tree(selector.tree, selector)
            rules = [option.rules.values() for option in selector.configs]
            conditions = [[_condition(term, selector.rank) for term in each] for each in rules]
            for name in names:
                self._by_name.setdefault(name, []).append(_Loaded(selector, conditions))

    def select(
        self,
        problem: str,
        shape: Sequence[int],
        *,
        device: str | None = None,
        target: str | None = None,
    ) -> Choice | None:
        """A legal config, or None where there is none for this device, or for this shape."""
        if problem not in self._by_name:
            raise unknown("problem", problem, self._by_name)
        shape = tuple(map(int, shape))
        if min(shape, default=1) < 1 or math.prod(shape) > MAX_ELEMENTS:
            return None
        ranked = [each for each in self._by_name[problem] if each.selector.rank == len(shape)]
        for match, found in (
            ("device", [each for each in ranked if each.selector.device == device]),
            ("architecture", [each for each in ranked if each.selector.target == target]),
            ("any", ranked if device is None and target is None else []),
        ):
            if found:
                config = _first_legal(found[0], shape)
                return None if config is None else Choice(dict(config), match)
        return None


def _first_legal(loaded: _Loaded, shape: tuple[int, ...]) -> Config | None:
    for position in leaf_of(loaded.selector.tree, shape).order:
        try:
            for condition in loaded.conditions[position]:
                if not condition(shape):
                    break
            else:
                return loaded.selector.configs[position].config
        except ZeroDivisionError:
            continue
    return None


def _check_tree(tree: Split | Leaf, selector: Selector) -> None:
    if isinstance(tree, Split):
        _check_tree(tree.below, selector)
        _check_tree(tree.above, selector)
    is_leaf = isinstance(tree, Leaf)
    positions = tree.order if isinstance(tree, Leaf) else tree.axes
    if max(positions, default=-1) >= (len(selector.configs) if is_leaf else selector.rank):
        raise InputError(f"the tree of {selector.problem} names a config or an axis that it lacks")


def _condition(term: Term, rank: int) -> Condition:
    match term:
        case int():
            return lambda shape: term
        case ["dim", int(axis)] if 0 <= axis < rank:
            return lambda shape: shape[axis]
        case ["if", *parts] if len(parts) == 3:
            test, then, otherwise = (_condition(each, rank) for each in parts)
            return lambda shape: then(shape) if test(shape) else otherwise(shape)
        case [str(name), left, right] if name in _BINARY or name in ("and", "or"):
            first, second = _condition(left, rank), _condition(right, rank)
            if name == "and":
                return lambda shape: first(shape) and second(shape)
            if name == "or":
                return lambda shape: first(shape) or second(shape)
            operation = _BINARY[name]
            return lambda shape: operation(first(shape), second(shape))
    raise InputError(f"{str(term)[:80]} is no term")


def load_defaults(path: str | os.PathLike[str]) -> Defaults:
    """Reads what `export(format="json")` wrote."""
    document = parse_json(read_text(Path(path), max_mib=_MAX_FILE_MIB), Path(path))
    if not isinstance(document, dict) or document.get("format") != "tiletune":
        raise InputError(f"{path} is not a JSON export of tiletune's.")
    if document.get("schema_version") != SCHEMA_VERSION:
        version = document.get("schema_version")
        raise InputError(f"{path} has the schema {version}. Upgrade tiletune to read it.")
    try:
        return Defaults([Selector.model_validate(each) for each in document["defaults"]])
    except (InputError, ValidationError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
