"""Reductions on a GPU, and contractions too thin for a matrix instruction.

A workgroup takes `rows_per_workgroup` of the innermost parallel loop that is longer than 1, and
walks the innermost reduction loop in steps of `partial_reduction`. With `tile_and_fuse` a row
belongs to one thread; with `vector_distribute` its threads combine their results at the end.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tiletune.common.errors import InputError
from tiletune.spaces import target_rules
from tiletune.spaces.config import Config
from tiletune.spaces.iree import gpu_rules
from tiletune.spaces.iree.attributes import (
    CompilationInfo,
    Tuning,
    gpu_lowering_config,
    gpu_translation_info,
)
from tiletune.spaces.iree.root_ops import FusedOp, Loops, ReductionRoot
from tiletune.spaces.shapes import ceil_div, next_power_of_two, powers_of_two
from tiletune.spaces.space import Derived, Parameter, Rule, Space, hidden_values
from tiletune.spaces.symbols import sizes_in
from tiletune.spaces.targets import Target

_MAX_ACCUMULATORS = 32


@dataclass(frozen=True)
class GpuReduction(Tuning):
    root: ReductionRoot
    target: Target

    @cached_property
    def _row_loop(self) -> Loops:
        return tuple(loop for loop in self.root.parallel if self.root.sizes[loop] > 1)[-1:]

    @property
    def _rows(self) -> int:
        return self.root.extent(self._row_loop)

    @property
    def _columns(self) -> int:
        return self.root.innermost_extent(self.root.reduced)

    @cached_property
    def space(self) -> Space:
        # tile_and_fuse spreads only rows over threads, and fails to compile a single row.
        usable = {
            "vector_distribute": self.root.has_one_result,
            "tile_and_fuse": self._rows > 1 and not self.root.shares_rows,
        }
        if not any(usable.values()):
            raise InputError(
                "IREE has nothing to tune in the argmax or argmin of a single row on a GPU: "
                "it runs on one thread."
            )
        max_rows = min(next_power_of_two(self._rows), 256)
        max_step = max(next_power_of_two(self._columns), self.target.subgroup_size)
        parameters = (
            Parameter("pipeline", tuple(name for name in usable if usable[name])),
            target_rules.subgroup_count(),
            Parameter("rows_per_workgroup", powers_of_two(1, max_rows)),
            Parameter("rows_per_thread", powers_of_two(1, min(max_rows, 8))),
            Parameter("partial_reduction", powers_of_two(1, min(max_step, 32768))),
            Parameter("vector_width", powers_of_two(1, 16)),
        )
        return Space(parameters, self._rules(), self._derived())

    def _derived(self) -> tuple[Derived, ...]:
        rows = self._rows
        untiled = self.root.extent(self.root.parallel) // rows
        hidden = hidden_values(
            row_groups=lambda rows_per_workgroup, rows_per_thread: (
                rows_per_workgroup // rows_per_thread
            ),
            row_threads=lambda pipeline, workgroup_size, row_groups: np.where(
                pipeline == "tile_and_fuse", 1, workgroup_size // row_groups
            ),
            accumulators=lambda partial_reduction, row_threads, rows_per_thread: (
                partial_reduction // row_threads * rows_per_thread
            ),
            workgroup_count=lambda rows_per_workgroup: untiled * ceil_div(rows, rows_per_workgroup),
        )
        return (
            target_rules.flat_workgroup_size(self.target),
            *hidden,
        )

    def _rules(self) -> tuple[Rule, ...]:
        busy_lanes = min(next_power_of_two(self._rows), self.target.subgroup_size)
        return (
            target_rules.max_threads(self.target),
            Rule(
                "rows_divide_threads",
                "The threads of a workgroup are shared evenly among its rows.",
                lambda workgroup_size, row_groups: (
                    (row_groups >= 1) & (workgroup_size % row_groups == 0)
                ),
            ),
            Rule(
                "needs_aligned_tiles",
                "With vector_distribute, rows_per_workgroup divides the rows, or compiling fails.",
                lambda pipeline, rows_per_workgroup: (
                    (pipeline == "tile_and_fuse") | (self._rows % rows_per_workgroup == 0)
                ),
            ),
            target_rules.max_vector_bytes(self.target, self.root.input_bytes),
            target_rules.WHOLE_VECTORS_ALONG_ROW,
            Rule(
                "one_thread_per_row",
                "With tile_and_fuse every thread has rows of its own, and loads one vector a step.",
                lambda pipeline, subgroup_count, row_groups, partial_reduction, vector_width: (
                    (pipeline != "tile_and_fuse")
                    | (
                        (row_groups == subgroup_count * busy_lanes)
                        & (partial_reduction == vector_width)
                    )
                ),
            ),
            gpu_rules.max_accumulators(_MAX_ACCUMULATORS),
            target_rules.max_workgroup_count(self.target),
        )

    def compilation_info(self, config: Config) -> CompilationInfo:
        root, sizes = self.root, sizes_in(config)
        step = root.per_loop(0, (root.reduced, 1), (root.reduced[-1:], sizes["partial_reduction"]))
        entries: dict[str, object]
        if config["pipeline"] == "tile_and_fuse":
            entries = {"reduction": step, "thread": self._row_tile(sizes["rows_per_thread"])}
        else:
            entries = {"partial_reduction": step, **self._layout(sizes, root, self._row_loop)}
        lowering = gpu_lowering_config(
            workgroup=self._row_tile(sizes["rows_per_workgroup"]), **entries
        )
        return CompilationInfo(lowering, gpu_translation_info(config, self.target))

    def fused_config(self, config: Config, op: FusedOp) -> str | None:
        """Each op that walks along the rows needs the root's layout, in its own order of loops."""
        along_rows = [loop is None or loop in self.root.reduced for loop in op.loops]
        is_walked = any(along_rows) and (op.reduced or op.is_consumer)
        if config["pipeline"] == "tile_and_fuse" or not is_walked:
            return None
        sizes = sizes_in(config)
        columns = max(place for place, is_along in enumerate(along_rows) if is_along)
        own = ReductionRoot(
            sizes=tuple(1 if loop is None else self.root.sizes[loop] for loop in op.loops),
            input_dtype=self.root.input_dtype,
            reduced=tuple(place for place, is_along in enumerate(along_rows) if is_along),
        )
        rows = tuple(place for place, loop in enumerate(op.loops) if loop in self._row_loop)
        step = own.per_loop(0, (own.reduced, 1), ((columns,), sizes["partial_reduction"]))
        walk = {"partial_reduction" if op.reduced else "serial": step}
        return gpu_lowering_config(**walk, **self._layout(sizes, own, rows))

    def _row_tile(self, rows: int) -> list[int]:
        return self.root.per_loop(1, (self._row_loop, rows), (self.root.reduced, 0))

    def _layout(self, sizes: dict[str, int], root: ReductionRoot, rows: Loops) -> dict[str, object]:
        """Neighbouring lanes share a row. A zero in a basis would crash the compiler."""
        columns = root.reduced[-1:]
        lanes = min(sizes["row_threads"], self.target.subgroup_size)

        def basis(total: int, along_row: int) -> list[list[int]]:
            counts = root.per_loop(1, (rows, total // along_row), (columns, along_row))
            return [counts, list(range(len(counts)))]

        return {
            "lane_basis": basis(self.target.subgroup_size, lanes),
            "subgroup_basis": basis(sizes["subgroup_count"], sizes["row_threads"] // lanes),
            "thread": root.per_loop(0, (root.reduced, 1), (columns, sizes["vector_width"])),
        }
