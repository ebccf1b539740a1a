"""The limits that NVIDIA's reference puts on cuTensorMapEncodeTiled, as rules of a space.

The address needs none: an allocation is aligned to 256 bytes, and its guard band keeps that.
"""

import itertools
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
from tiletune.spaces.targets import TARGETS, Target
from tiletune.workloads.kernels.arguments import JobMap
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.search_space import OnColumns
from tiletune.workloads.kernels.tensor_maps import L2_PROMOTIONS, SWIZZLES, dense_stride

# Only the size of shared memory depends on the GPU. With no target, the largest is assumed.
ROOMIEST_TARGET = TARGETS["sm_90"]
_FIRST_CAPABILITY = 90
_MAX_BOX, _MAX_ELEMENT_STRIDE = 256, 8
# CUDA 12's reference allows 2^32, and that of CUDA 13 only this.
_MAX_DIM = 2**31
_STRIDE_LIMIT = 2**40
_COUNTS = ("box", "dims", "strides", "element_strides")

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
        for size in (_Size(each, constants) for each in formulas):
            add(group, size, size.reads)
    is_symbolic = has_symbols(*constants["problem_size"])
    limits: list[_Limit] = [
        (f"whole_{group}", f"{group} has no fraction (// rounds down)", sizes[group], _are_whole)
        for group in _COUNTS
        if not is_symbolic and any(map(_may_be_fraction, tensor_map.sizes.get(group, ())))
    ]
    for axis in range(len(sizes["strides"]) + 1, len(sizes["dims"])):
        add("strides", dense_stride, [*sizes["element_bytes"], *sizes["dims"][:axis]])
    space, rules = Space((), derived=tuple(derived)), []
    limits += _limits(sizes, tensor_map, target)
    for limit, reason, reads, holds in limits:
        rule = Rule(f"{name}_{limit}", f"In the tensor map {name!r}, {reason}.", holds, (*reads,))
        if space.parameters_behind(rule.reads) or is_symbolic:
            rules.append(rule)
        elif not space.satisfied(rule, {}).all():
            groups = {group: [e for e in each if e in reads] for group, each in sizes.items()}
            found = (
                _as_declared(group, [space.column(each, {})[0] for each in columns])
                for group, columns in groups.items()
                if columns
            )
            raise InputError(f"{rule.reason} It has {', '.join(found)}.")
    return tuple(derived), tuple(rules)


def _as_declared(group: str, values: Sequence[float]) -> str:
    listed = ", ".join(f"{each:.15g}" for each in values)
    if group == "array":
        return f"an array of {math.prod(values):,.0f} bytes"
    if group == "element_bytes":
        return f"{listed}-byte elements"
    return f"{group}=[{listed}]" if group in _COUNTS else f"{group}={listed}"


def _limits(sizes: Mapping[str, list[str]], given: JobMap, target: Target) -> Iterator[_Limit]:
    interleave = given.interleave
    (item,), box, dims = sizes["element_bytes"], sizes["box"], sizes["dims"]
    steps, strides, rank = sizes["element_strides"], sizes["strides"], len(box)
    swizzles, multiple = ((32,), 32) if interleave == 32 else (SWIZZLES, 16)

    def is_inside(item: Any, *rest: Any) -> Any:
        dims, strides, array = rest[:rank], rest[rank : 2 * rank - 1], rest[2 * rank - 1 :]
        reach = sum((dim - 1) * stride for dim, stride in zip(dims[1:], strides, strict=True))
        return dims[0] * item + reach <= math.prod(array)

    def is_apart(item: Any, *rest: Any) -> Any:
        # The reference lists axes by rising stride. Libraries permute them, and broadcast with 0.
        axes = zip(rest[:rank], (item, *rest[rank:]), strict=True)
        return _all(
            (a > (count_b - 1) * b) | (b > (count_a - 1) * a) | (a + b == 0)
            for (count_a, a), (count_b, b) in itertools.combinations(axes, 2)
        )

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
    if given.sizes.get("strides"):
        reason = "rows do not overlap: each stride is in bytes, and spans the axes inside it"
        yield "no_overlap", reason, [item, *dims, *strides], is_apart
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


def _may_be_fraction(formula: Formula) -> bool:
    return not formula.text.isdecimal()


def _are_whole(*sizes: Any) -> Any:
    return _all(each % 1 == 0 for each in sizes)


def _within(most: int) -> Callable[..., Any]:
    return lambda *sizes: _all((each >= 1) & (each <= most) for each in sizes)


def _among(choices: Sequence[int]) -> Callable[[Any], Any]:
    return lambda size: reduce(operator.or_, (size == each for each in choices))


class _Size(OnColumns):
    """Floats hold products that would wrap an integer."""

    def __call__(self, *columns: Any) -> Any:
        value = super().__call__(*columns)
        if has_symbols(*self.constants["problem_size"]):
            return math.floor(value)
        try:
            return np.asarray(value).astype(float)
        except (TypeError, ValueError):
            formula = self.formula
            raise InputError(f"{formula.where}: {formula.text!r} must be a number.") from None
