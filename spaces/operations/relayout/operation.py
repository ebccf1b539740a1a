"""Relayout: an elementwise op and a cast, then a chain of steps that only move elements.

The chain folds into one index map. At dispatch scope each thread applies it straight between the
two arrays. At workgroup scope a tile passes through shared memory, so that the loads can follow
the input's order and the stores the result's.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import ml_dtypes

from tiletune.common.errors import InputError
from tiletune.spaces.config import Config, Value
from tiletune.spaces.dtypes import DTYPES, is_float, parse_dtype
from tiletune.spaces.operations.base import KernelOperation, OptionReader, memory_rates, one_of
from tiletune.spaces.operations.relayout.case import OPS, Elementwise, relayout_case
from tiletune.spaces.operations.relayout.chain import parse_chain
from tiletune.spaces.operations.relayout.plan import relayout_plan
from tiletune.spaces.operations.relayout.space import RelayoutSpace
from tiletune.spaces.operations.relayout.steps import Transpose
from tiletune.spaces.operations.relayout.walk import (
    Walk,
    collapsed_walk,
    expanded_walk,
    staged_walk,
)
from tiletune.spaces.shapes import MAX_RANK
from tiletune.spaces.space import Space
from tiletune.spaces.symbols import UntraceableError
from tiletune.spaces.targets import Target
from tiletune.spaces.verification import Case
from tiletune.spaces.workload import Buffer, KernelPlan, Language

_DTYPES = ("f32", "f16", "bf16", "i32", "i8")


class Relayout(KernelOperation):
    name = "relayout"
    shape_help = "the shape of the input"
    default_shape = "4096x4096"
    case_hash = "1"
    ranks = range(1, MAX_RANK + 1)
    dtypes = _DTYPES
    option_readers: ClassVar[Mapping[str, OptionReader]] = {
        "op": one_of(*OPS),
        "factor": lambda name, given: given,
        "to": lambda name, given: None if given is None else parse_dtype(str(given), _DTYPES),
        "chain": lambda name, given: "transpose" if given is None else given,
        "pad_value": lambda name, given: given,
    }

    def _post_init(self) -> None:
        given = self.options
        op, result = str(given["op"]), str(given.get("to", self.dtype))
        if "factor" in given and op != "scale":
            raise InputError(f"The option factor goes with op=scale, and the op is {op}.")
        computed = "f32" if is_float(self.element) else "i32"
        factor = _number("factor", given.get("factor", 2), computed)
        pad_value = _number("pad_value", given.get("pad_value", 0), result, allow_infinity=True)
        self.chain = parse_chain(str(given["chain"]), self.shape)
        self.elementwise = Elementwise(
            op=op, dtype=self.dtype, result=result, factor=factor, pad_value=pad_value
        )
        # Options at their defaults are left out, so that one problem has one name.
        self.options = {"op": op}
        if op == "scale":
            self.options["factor"] = factor
        if result != self.dtype:
            self.options["to"] = result
        self.options["chain"] = self.chain.text
        if pad_value:
            # JSON has no infinity.
            self.options["pad_value"] = pad_value if math.isfinite(pad_value) else str(pad_value)

    @cached_property
    def _walks(self) -> tuple[Walk, Walk, Walk]:
        steps = self.chain.steps
        walks = collapsed_walk(steps), expanded_walk(steps), staged_walk(steps)
        if max(walk.index_map.magnitude for walk in walks) >= 2**63:
            raise InputError("The chain's index arithmetic does not fit in 64 bits.")
        return walks

    def _space(self, target: Target) -> RelayoutSpace:
        collapsed, expanded, staged = self._walks
        return RelayoutSpace(
            target=target,
            input_bytes=self.element.itemsize,
            output_bytes=DTYPES[self.elementwise.result].itemsize,
            collapsed=collapsed,
            expanded=expanded,
            staged=staged,
        )

    def with_symbols(self, extents: tuple[Any, ...]) -> Self:
        """How a chain folds depends on the extents themselves."""
        raise UntraceableError

    def space(self, target: Target, language: Language) -> Space:
        return self._space(target).space()

    def default(self, target: Target, language: Language) -> Config:
        return self._space(target).default()

    def universal_config(self, target: Target, language: Language) -> Config:
        """Legal for every shape that the chain takes."""
        transposes = any(
            isinstance(step, Transpose) and step.order[-1] != len(step.order) - 1
            for step in self.chain.steps
        )
        return self._space(target).universal(transposes=transposes)

    def plan(self, config: Config, target: Target, language: Language) -> KernelPlan:
        collapsed, expanded, staged = self._walks
        dispatch = expanded if config["reshape_expansion"] else collapsed
        walk = staged if config["scope"] == "workgroup" else dispatch
        return relayout_plan(config, target, language, walk, self.elementwise)

    @cached_property
    def metrics(self) -> dict[str, str]:
        """A slice reads only the elements that it keeps."""
        source, result = self.buffers()
        read = min(math.prod(source.shape), math.prod(result.shape)) * source.dtype.itemsize
        return memory_rates(read + result.nbytes)

    def buffers(self) -> tuple[Buffer, ...]:
        return (
            Buffer("input", self.shape, self.element, "input"),
            Buffer("output", self.chain.result, DTYPES[self.elementwise.result], "output"),
        )

    def case(self) -> Case:
        return relayout_case(self.elementwise, self.chain.steps)


def _number(name: str, given: Value, dtype: str, *, allow_infinity: bool = False) -> float:
    try:
        number = float(str(given))
    except ValueError:
        raise InputError(f"{name} must be a number, and is {given!r}.") from None
    if is_float(DTYPES[dtype]):
        largest = float(ml_dtypes.finfo(DTYPES[dtype]).max)
        if abs(number) <= largest or (allow_infinity and math.isinf(number)):
            return number
    else:
        limits = ml_dtypes.iinfo(DTYPES[dtype])
        if number.is_integer() and limits.min <= number <= limits.max:
            return int(number)
    raise InputError(f"{name}={given} is not a value that {dtype} holds.")
