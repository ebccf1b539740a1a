"""Chooses a config at run time, from a JSON export."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from tiletune.common.errors import InputError, unknown
from tiletune.selectors.plans import ExportedPlan
from tiletune.selectors.selector import (
    MAX_ELEMENTS,
    Leaf,
    Option,
    Selector,
    Split,
    lookup_names,
)
from tiletune.selectors.terms import Function, function_of
from tiletune.selectors.tree import leaf_of
from tiletune.spaces.config import Config


class Choice(NamedTuple):
    """`match` says whose results chose it: those of the `device`, or of its `architecture`.

    It is `any` where neither was given, and `prediction` at a shape that a recording lacks.
    """

    config: Config
    match: str


@dataclass(frozen=True)
class _Loaded:
    selector: Selector
    conditions: list[list[Function]]
    shapes: frozenset[tuple[int, ...]]


class Defaults:
    def __init__(self, selectors: Sequence[Selector]) -> None:
        self.selectors = tuple(selectors)
        self._by_name: dict[str, list[_Loaded]] = {}
        for selector, names in zip(selectors, lookup_names(selectors), strict=True):
            _check_tree(selector.tree, selector)
            rules = [option.rules.values() for option in selector.configs]
            conditions = [[function_of(term, selector.rank) for term in each] for each in rules]
            loaded = _Loaded(selector, conditions, frozenset(map(tuple, selector.shapes)))
            for name in names:
                self._by_name.setdefault(name, []).append(loaded)

    def select(
        self,
        problem: str,
        shape: Sequence[int],
        *,
        device: str | None = None,
        target: str | None = None,
    ) -> Choice | None:
        """A legal config, or None where there is none for this device, or for this shape."""
        options, match = self._choose(problem, shape, device, target)
        return next((Choice(dict(each.config), match) for each in options), None)

    def shortlist(
        self,
        problem: str,
        shape: Sequence[int],
        count: int = 3,
        *,
        device: str | None = None,
        target: str | None = None,
    ) -> list[Choice]:
        """Up to `count` legal configs to time. The first is the one that `select` gives."""
        options, match = self._choose(problem, shape, device, target)
        return [Choice(dict(each.config), match) for each in islice(options, max(count, 0))]

    def plan(
        self,
        problem: str,
        shape: Sequence[int],
        *,
        device: str | None = None,
        target: str | None = None,
        place: int = 0,
    ) -> ExportedPlan | None:
        """How to build and launch the config at this place of the shortlist. None if not known."""
        option = next(islice(self._choose(problem, shape, device, target)[0], place, None), None)
        shape = tuple(map(int, shape))
        for each in option.plans if option else ():
            try:
                if function_of(each.when, len(shape))(shape):
                    return each.at(shape)
            except ZeroDivisionError:
                break
        return None

    def _choose(
        self, problem: str, shape: Sequence[int], device: str | None, target: str | None
    ) -> tuple[Iterator[Option], str]:
        if problem not in self._by_name:
            raise unknown("problem", problem, self._by_name)
        shape = tuple(map(int, shape))
        if min(shape, default=1) < 1 or math.prod(shape) > MAX_ELEMENTS:
            return iter(()), ""
        ranked = [each for each in self._by_name[problem] if each.selector.rank == len(shape)]
        for match, found in (
            ("device", [each for each in ranked if each.selector.device == device]),
            ("architecture", [each for each in ranked if each.selector.target == target]),
            ("any", ranked if device is None and target is None else []),
        ):
            if found:
                is_predicted = found[0].selector.predicts and shape not in found[0].shapes
                return _legal(found[0], shape), "prediction" if is_predicted else match
        return iter(()), ""


def _legal(loaded: _Loaded, shape: tuple[int, ...]) -> Iterator[Option]:
    for position in leaf_of(loaded.selector.tree, shape).order:
        try:
            for condition in loaded.conditions[position]:
                if not condition(shape):
                    break
            else:
                yield loaded.selector.configs[position]
        except ZeroDivisionError:
            continue


def _check_tree(tree: Split | Leaf, selector: Selector) -> None:
    if isinstance(tree, Split):
        _check_tree(tree.below, selector)
        _check_tree(tree.above, selector)
    is_leaf = isinstance(tree, Leaf)
    positions = tree.order if isinstance(tree, Leaf) else tree.axes
    if max(positions, default=-1) >= (len(selector.configs) if is_leaf else selector.rank):
        raise InputError(f"the tree of {selector.problem} names a config or an axis that it lacks")
