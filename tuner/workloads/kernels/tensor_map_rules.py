"""The limits that NVIDIA's reference puts on cuTensorMapEncodeTiled, as rules of a space.

The address needs none: an allocation is aligned to 256 bytes, and its guard band keeps that.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tiletune.common.errors import InputError
from tiletune.spaces.shapes import ceil_div
from tiletune.spaces.space import Derived, Rule, Space
from tiletune.spaces.symbols import has_symbols
from tiletune.spaces.targets import Target
from tiletune.workloads.kernels.arguments import JobMap
from tiletune.workloads.kernels.search_space import OnColumns
from tiletune.workloads.kernels.tensor_maps import L2_PROMOTIONS, SWIZZLES, dense_stride

_FIRST_CAPABILITY = 90
_MAX_BOX, _MAX_ELEMENT_STRIDE = 256, 8
# CUDA 12's reference allows 2^32, and that of CUDA 13 only this.
_MAX_DIM = 2**31
_STRIDE_LIMIT = 2**40

# A limit's name, its reason, the sizes that it reads, and its test of them.
_Limit = tuple[str, str, Sequence[str], Callable[..., Any]]


def map_rules(
    name: str, tensor_map: JobMap, target: Target, constants: Mapping[str, Any]
) -> tuple[tuple[Derived, ...], tuple[Rule, ...]]:
    """Hidden values, and the rules on them. Raises InputError for a limit that no config moves."""
    capability = target.name.removeprefix("sm_") if target.family == "nvidia" else ""
    if not (capability.isdecimal() and int(capability) >= _FIRST_CAPABILITY):
        raise InputError(
            f"The tensor map {name!r} needs an NVIDIA GPU of sm_{_FIRST_CAPABILITY} or later, and "
            f"the target is {target.name}. Choose another --device or --target."
        )
    derived: list[Derived] = []
    sizes: dict[str, list[str]] = {"strides": []}

    def add(group: str, compute: Callable[..., Any], reads: Sequence[str]) -> None:
        columns = sizes.setdefault(group, [])
        columns.append(f"{name} {group}[{len(columns)}]")
        derived.append(Derived(columns[-1], compute, tuple(reads), hidden=True))

    for group, formulas in tensor_map.sizes.items():
        for whole in (_Whole(each, constants) for each in formulas):
            add(group, whole, whole.reads)
    for axis in range(len(sizes["strides"]) + 1, len(sizes["dims"])):
        add("strides", dense_stride, [*sizes["element_bytes"], *sizes["dims"][:axis]])
    space, rules = Space((), derived=tuple(derived)), []
    for limit, reason, reads, holds in _limits(sizes, tensor_map.interleave, target):
        rule = Rule(f"{name}_{limit}", f"In the tensor map {name!r}, {reason}.", holds, (*reads,))
        if space.parameters_behind(rule.reads) or has_symbols(*constants["problem_size"]):
            rules.append(rule)
        elif not space.satisfied(rule, {}).all():
            found = (f"{e.removeprefix(f'{name} ')}={space.column(e, {})[0]:.0f}" for e in reads)
            raise InputError(f"{rule.reason} It has {', '.join(found)}.")
    return tuple(derived), tuple(rules)


def _limits(sizes: Mapping[str, list[str]], interleave: int, target: Target) -> Iterator[_Limit]:
    (item,), box, dims = sizes["element_bytes"], sizes["box"], sizes["dims"]
    steps, strides, rank = sizes["element_strides"], sizes["strides"], len(box)
    swizzles, multiple = ((32,), 32) if interleave == 32 else (SWIZZLES, 16)

    def is_inside(item: Any, *rest: Any) -> Any:
        dims, strides, array = rest[:rank], rest[rank : 2 * rank - 1], rest[2 * rank - 1 :]
        reach = sum((dim - 1) * stride for dim, stride in zip(dims[1:], strides, strict=True))
        return dims[0] * item + reach <= math.prod(array)

    def fits_shared_memory(item: Any, *rest: Any) -> Any:
        # Without interleaving, the innermost element stride is ignored.
        steps = (rest[rank] if interleave else 1, *rest[rank + 1 :])
        return item * math.prod(map(ceil_div, rest[:rank], steps)) <= target.max_shared_bytes

    yield "dims", "each of the dims is from 1 to 2^31", dims, _within(_MAX_DIM)
    if strides:
        yield (
            "strides",
            f"each stride is a multiple of {multiple} bytes, below 2^40, so rows may need padding",
            strides,
            lambda *each: _all((e % multiple == 0) & (e >= 0) & (e < _STRIDE_LIMIT) for e in each),
        )
    reads = [item, *dims, *strides, *sizes["array"]]
    yield "inside_array", "the dims and strides stay inside the array", reads, is_inside
    yield "box_size", f"each extent of the box is from 1 to {_MAX_BOX}", box, _within(_MAX_BOX)
    reason = f"each element stride is from 1 to {_MAX_ELEMENT_STRIDE}"
    yield "element_strides", reason, steps, _within(_MAX_ELEMENT_STRIDE)
    for group, choices in (("swizzle", swizzles), ("l2_promotion", L2_PROMOTIONS)):
        reason = f"{group} is {' or '.join(map(str, choices))} bytes"
        yield group, reason, sizes[group], _among(choices)
    if not interleave:
        reason = "the box's innermost extent is a multiple of 16 bytes"
        yield "box_row", reason, [box[0], item], lambda count, item: count * item % 16 == 0
        yield (
            "box_within_swizzle",
            "the box's innermost extent has no more bytes than the swizzle",
            [box[0], item, *sizes["swizzle"]],
            lambda count, item, swizzle: (swizzle == 0) | (count * item <= swizzle),
        )
    reason = f"the box fits in the {target.max_shared_bytes:,} bytes of shared memory"
    yield "box_bytes", reason, [item, *box, *steps], fits_shared_memory


def _all(conditions: Iterable[Any]) -> Any:
    return reduce(operator.and_, conditions)


def _within(most: int) -> Callable[..., Any]:
    return lambda *sizes: _all((each >= 1) & (each <= most) for each in sizes)


def _among(choices: Sequence[int]) -> Callable[[Any], Any]:
    return lambda size: reduce(operator.or_, (size == each for each in choices))


class _Whole(OnColumns):
    """A fraction is cut off, as in the launch. Floats hold products that would wrap an integer."""

    def __call__(self, *columns: Any) -> Any:
        value = super().__call__(*columns)
        if has_symbols(*self.constants["problem_size"]):
            return math.floor(value)
        try:
            return np.floor(np.asarray(value).astype(float))
        except (TypeError, ValueError):
            formula = self.formula
            raise InputError(f"{formula.where}: {formula.text!r} must be a number.") from None
