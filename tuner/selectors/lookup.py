"""Chooses a config at run time, from a JSON export."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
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
from tiletune.spaces.shapes import Shape


class _Choice(NamedTuple):
    config: Config
    match: str


class Choice(_Choice):
    """`match` says whose results chose it: those of the `device`, or of its `architecture`.

    It is `any` where neither was given, `prediction` at a shape that a recording lacks, and
    `default` on a device that was not tuned. `checked` says whether the config has passed at this
    very shape, on the device that was tuned. It is no item of the tuple.
    """

    checked = False

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, checked={self.checked})"


@dataclass(frozen=True)
class _Loaded:
    selector: Selector
    conditions: list[list[Function]]
    shapes: frozenset[Shape]
    checked: list[frozenset[Shape]]


class _Found(NamedTuple):
    option: Option
    match: str
    is_checked: bool


class Defaults:
    def __init__(self, selectors: Sequence[Selector]) -> None:
        self.selectors = tuple(selectors)
        self._by_name: dict[str, list[_Loaded]] = {}
        for selector, names in zip(selectors, lookup_names(selectors), strict=True):
            _check_tree(selector.tree, selector)
            _check_tree(Leaf(order=_default_order(selector)), selector)
            rules = [option.rules.values() for option in selector.configs]
            conditions = [[function_of(term, selector.rank) for term in each] for each in rules]
            checked = [frozenset(map(tuple, option.checked)) for option in selector.configs]
            loaded = _Loaded(selector, conditions, frozenset(map(tuple, selector.shapes)), checked)
            for name in names:
                self._by_name.setdefault(name, []).append(loaded)

    def select(
        self,
        problem: str,
        shape: Sequence[int],
        *,
        device: str | None = None,
        target: str | None = None,
        or_default: bool = False,
    ) -> Choice | None:
        """A legal config, or None where there is none for this device, or for this shape.

        With `or_default`, a device that was not tuned gets the kernel's default config.
        """
        return next(map(_choice, self._choose(problem, shape, device, target, or_default)), None)

    def shortlist(
        self,
        problem: str,
        shape: Sequence[int],
        count: int = 3,
        *,
        device: str | None = None,
        target: str | None = None,
        or_default: bool = False,
    ) -> list[Choice]:
        """Up to `count` legal configs to time. The first is the one that `select` gives."""
        found = self._choose(problem, shape, device, target, or_default)
        return list(map(_choice, islice(found, max(count, 0))))

    def plan(
        self,
        problem: str,
        shape: Sequence[int],
        *,
        device: str | None = None,
        target: str | None = None,
        place: int = 0,
        or_default: bool = False,
    ) -> ExportedPlan | None:
        """How to build and launch the config at this place of the shortlist. None if not known."""
        choices = self._choose(problem, shape, device, target, or_default)
        found, shape = next(islice(choices, place, None), None), tuple(map(int, shape))
        for each in found.option.plans if found else ():
            try:
                if function_of(each.when, len(shape))(shape):
                    return each.at(shape)
            except ArithmeticError:
                break
        return None

    def _choose(
        self,
        problem: str,
        shape: Sequence[int],
        device: str | None,
        target: str | None,
        or_default: bool,
    ) -> Iterator[_Found]:
        if problem not in self._by_name:
            raise unknown("problem", problem, self._by_name)
        shape = tuple(map(int, shape))
        if min(shape, default=1) < 1 or math.prod(shape) > MAX_ELEMENTS:
            return iter(())
        ranked = [each for each in self._by_name[problem] if each.selector.rank == len(shape)]
        for match, found in (
            ("device", [each for each in ranked if each.selector.device == device]),
            ("architecture", [each for each in ranked if each.selector.target == target]),
            ("any", ranked if device is None and target is None else []),
        ):
            if found:
                is_predicted = found[0].selector.predicts and shape not in found[0].shapes
                order = leaf_of(found[0].selector.tree, shape).order
                return _legal(found[0], order, shape, "prediction" if is_predicted else match)
        defaults = (_legal(e, _default_order(e.selector), shape, "default") for e in ranked)
        return islice(chain.from_iterable(defaults), int(or_default))


def _choice(found: _Found) -> Choice:
    choice = Choice(dict(found.option.config), found.match)
    choice.checked = found.is_checked
    return choice


def _default_order(selector: Selector) -> list[int]:
    return [] if selector.default is None else [selector.default]


def _legal(loaded: _Loaded, order: Sequence[int], shape: Shape, match: str) -> Iterator[_Found]:
    for position in order:
        try:
            for condition in loaded.conditions[position]:
                if not condition(shape):
                    break
            else:
                option = loaded.selector.configs[position]
                yield _Found(option, match, shape in loaded.checked[position])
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
