"""The CPU's search space, for every kind of root op.

Tiles of `tile_m` x `tile_n` are distributed over threads. In a tile, a block of `vector_m` x
`vector_n` results stays in registers while the innermost reduction loop advances by `vector_k`. A
remainder that does not fill a vector is masked, or peeled off into a loop of its own.
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from tiletune.spaces.config import Config
from tiletune.spaces.iree.attributes import (
    CompilationInfo,
    Tuning,
    cpu_lowering_config,
    cpu_translation_info,
)
from tiletune.spaces.iree.root_ops import FusedOp, LoopNest, Loops
from tiletune.spaces.space import Derived, Parameter, Rule, Space
from tiletune.spaces.symbols import sizes_in

# AVX-512 has 32 registers of 16 lanes. The best block for narrower vectors is within this too.
_MAX_ACCUMULATORS = 512
# The compiler rejects an operation on 32 KiB of vectors.
MAX_VECTOR_VOLUME = 4096
_LANES = 16


@dataclass(frozen=True)
class Axis:
    """The values of `tile_<name>` and `vector_<name>`. Where none is listed, the size is 1."""

    name: str
    loop: int
    tiles: tuple[int, ...] = ()
    vectors: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class CpuTiling(Tuning):
    """A loop with no `Axis` has a tile size of 1, unless it is in `untiled`.

    With `remainders` empty, every size must divide its loop. With `sizes_fused_ops`, the ops that
    are fused to the root get its vector sizes.
    """

    root: LoopNest
    pipelines: tuple[str, ...]
    axes: tuple[Axis, ...]
    reduced: Loops = ()
    untiled: Loops = ()
    remainders: tuple[str, ...] = ()
    sizes_fused_ops: bool = True
    max_volume: int = MAX_VECTOR_VOLUME

    @cached_property
    def _choices(self) -> dict[str, tuple[int, ...]]:
        vectors = {f"vector_{axis.name}": axis.vectors for axis in self.axes}
        tiles = {f"tile_{axis.name}": axis.tiles for axis in self.axes}
        return {name: values for name, values in (tiles | vectors).items() if values}

    @cached_property
    def space(self) -> Space:
        parameters = [Parameter("pipeline", self.pipelines)]
        parameters += [Parameter(name, values) for name, values in self._choices.items()]
        if self.remainders:
            parameters.append(Parameter("remainder", self.remainders))
        if not any(axis.vectors for axis in self.axes):
            return Space(tuple(parameters))
        measures = (self._accumulators, self._volume, self._vectors_fit, self._is_aligned)
        derived = tuple(map(self._derived_from, measures))
        return Space(tuple(parameters), self._rules(), derived)

    def _derived_from(self, measure: Any) -> Derived:
        """A hidden value named after the method, which gets the tile and vector sizes by name."""
        names = tuple(self._choices)
        return Derived(
            measure.__name__.lstrip("_"),
            lambda *columns: measure(dict(zip(names, columns, strict=True))),
            reads=names,
            hidden=True,
        )

    def _tile(self, axis: Axis, sizes: dict[str, Any]) -> Any:
        return sizes.get(f"tile_{axis.name}", self.root.sizes[axis.loop])

    def _vector(self, axis: Axis, sizes: dict[str, Any]) -> Any:
        return sizes.get(f"vector_{axis.name}", 1)

    def _accumulators(self, sizes: dict[str, Any]) -> Any:
        parallel = (axis for axis in self.axes if axis.loop not in self.reduced)
        return math.prod(self._vector(axis, sizes) for axis in parallel)

    def _volume(self, sizes: dict[str, Any]) -> Any:
        volume = math.prod(self._vector(axis, sizes) for axis in self.axes)
        if not self.untiled:
            return volume
        # Attention's first product has the untiled loops in place of n.
        first = volume // sizes.get("vector_n", 1) * self.root.extent(self.untiled)
        return np.maximum(volume, first)

    def _vectors_fit(self, sizes: dict[str, Any]) -> Any:
        fit = (self._vector(axis, sizes) < 2 * self._tile(axis, sizes) for axis in self.axes)
        return reduce(np.logical_and, fit)

    def _is_aligned(self, sizes: dict[str, Any]) -> Any:
        leftovers = (
            self.root.sizes[axis.loop] % self._tile(axis, sizes)
            + self._tile(axis, sizes) % self._vector(axis, sizes)
            for axis in self.axes
        )
        return sum(leftovers) == 0

    def _rules(self) -> tuple[Rule, ...]:
        remainder_rule = Rule(
            "needs_aligned_tiles",
            "This pipeline does not vectorise unless every tile and vector divides its loop.",
            lambda is_aligned: is_aligned,
        )
        if self.remainders:
            remainder_rule = Rule(
                "peeling_needs_remainder",
                "Where every size divides its loop there is nothing to peel.",
                lambda remainder, is_aligned: (remainder == "mask") | ~is_aligned,
            )
        return (
            Rule(
                "vector_fits_tile",
                "A vector is less than twice as long as its tile.",
                lambda vectors_fit: vectors_fit,
            ),
            Rule(
                "max_accumulators",
                f"A block holds at most {_MAX_ACCUMULATORS} results, or they spill.",
                lambda accumulators: accumulators <= _MAX_ACCUMULATORS,
            ),
            Rule(
                "max_vector_volume",
                f"One step works on at most {self.max_volume:,} points, or builds fail or crawl.",
                lambda volume: volume <= self.max_volume,
            ),
            remainder_rule,
        )

    def compilation_info(self, config: Config) -> CompilationInfo:
        root, sizes = self.root, sizes_in(config)
        serial = (self.reduced + self.untiled, 0)
        tiles = [((axis.loop,), self._tile(axis, sizes)) for axis in self.axes]
        vectors = [((axis.loop,), self._vector(axis, sizes)) for axis in self.axes]
        vectorizes = any(axis.vectors for axis in self.axes)
        not_reduced = (root.other_loops(self.reduced), 0)
        lowering = cpu_lowering_config(
            distribution=root.per_loop(1, *tiles, serial),
            vector_common_parallel=vectorizes and root.per_loop(1, *vectors, serial),
            vector_reduction=vectorizes and root.per_loop(1, *vectors, not_reduced),
        )
        peels = config.get("remainder") == "peel"
        return CompilationInfo(lowering, cpu_translation_info(config, enable_loop_peeling=peels))

    def fused_config(self, config: Config, op: FusedOp) -> str | None:
        """The compiler spreads only its own configs to fused ops, and not a spec's."""
        if not (self.sizes_fused_ops and (op.is_fill or op.is_consumer or op.reduced)):
            return None
        sizes = sizes_in(config)
        vectors = {axis.loop: self._vector(axis, sizes) for axis in self.axes}
        levels: dict[str, list[int]] = {}
        for place, loop in enumerate(op.loops):
            level = "vector_common_parallel"
            if loop is None or loop in self.reduced:
                level = "vector_reduction" if place in op.reduced else "vector_inner_parallel"
            is_innermost = place == len(op.loops) - 1
            size = vectors.get(loop, 1) if loop is not None else _LANES if is_innermost else 1
            levels.setdefault(level, [0] * len(op.loops))[place] = size
        return cpu_lowering_config(**levels) if levels else None
