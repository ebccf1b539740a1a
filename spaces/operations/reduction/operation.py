"""Row reductions: sum, max, min, argmax and argmin.

A workgroup keeps a `rows_per_workgroup` x `partial_reduction` accumulator, filled with the
identity. It walks its rows in steps of `partial_reduction` columns with no communication between
threads, masks the ragged last step, and reduces the accumulator once at the end.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np

from tiletune.spaces import target_rules
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import DTYPES, Array
from tiletune.spaces.layouts import NestedLayout
from tiletune.spaces.operations.base import KernelOperation, OptionReader, memory_rates, one_of
from tiletune.spaces.operations.reduction.case import reduction_case
from tiletune.spaces.operations.scaled_rows import scaled_rows
from tiletune.spaces.other_inputs import OtherInputs
from tiletune.spaces.shapes import ceil_div, next_power_of_two, powers_of_two
from tiletune.spaces.space import Derived, Parameter, Rule, Space, hidden_values
from tiletune.spaces.symbols import sizes_in, suffixed
from tiletune.spaces.targets import Target
from tiletune.spaces.verification import Case
from tiletune.spaces.workload import Buffer, KernelPlan, Language, Launch

# A 1024-thread workgroup leaves each thread 64 registers, and the loads in flight need half.
_MAX_ACCUMULATOR_WORDS = 32
_MAX_CPU_ACCUMULATOR_WORDS = 128
# Kernels count the steps along a row in 32 bits.
_MAX_STEPS = 2**31 - 1


class Reduction(KernelOperation):
    name = "reduction"
    shape_help = "ROWSxCOLUMNS"
    default_shape = "4096x4096"
    case_hash = "1"
    ranks = (2,)
    dtypes = ("f32", "f16", "bf16")
    option_readers: ClassVar[Mapping[str, OptionReader]] = {
        "op": one_of("sum", "max", "min", "argmax", "argmin")
    }

    @property
    def op(self) -> str:
        return str(self.options["op"])

    @property
    def finds_index(self) -> bool:
        return self.op.startswith("arg")

    def _span(self, vector_width: Array | int) -> Array:
        """The columns to walk. A row is entered at the aligned address at or before its start."""
        rows, columns = self.shape
        return np.asarray(columns + (vector_width - np.gcd(columns, vector_width)) * (rows > 1))

    def _max_accumulators(self, target: Target) -> int:
        words = _MAX_CPU_ACCUMULATOR_WORDS if target.family == "cpu" else _MAX_ACCUMULATOR_WORDS
        return words // 2 if self.finds_index else words

    def space(self, target: Target, language: Language) -> Space:
        parameters = (
            target_rules.subgroup_count(),
            Parameter("rows_per_workgroup", powers_of_two(1, 256)),
            Parameter("partial_reduction", powers_of_two(1, 32768)),
            Parameter("vector_width", powers_of_two(1, 16)),
            Parameter("split", powers_of_two(1, 4096)),
        )
        return Space(parameters, self._rules(target), self._derived(target, language))

    def _derived(self, target: Target, language: Language) -> tuple[Derived, ...]:
        rows = self.shape[0]
        partial_bytes = 12 if self.finds_index else 4

        def shared_bytes(workgroup_size: Array, row_threads: Array) -> Array:
            # CUDA reduces within a subgroup by shuffles. OpenCL 1.2 has none.
            sharers = target.subgroup_size if language == "cuda" else 1
            return np.where(row_threads > sharers, workgroup_size // sharers * partial_bytes, 0)

        hidden = hidden_values(
            row_threads=lambda workgroup_size, rows_per_workgroup: (
                workgroup_size // rows_per_workgroup
            ),
            span=self._span,
            steps=lambda span, partial_reduction: ceil_div(span, partial_reduction),
            workgroup_count=lambda rows_per_workgroup, split: (
                ceil_div(rows, rows_per_workgroup) * split
            ),
            shared_bytes=shared_bytes,
        )
        pipeline = Derived("pipeline", lambda: "vector_distribute")
        return (pipeline, target_rules.flat_workgroup_size(target), *hidden)

    def _rules(self, target: Target) -> tuple[Rule, ...]:
        rows = self.shape[0]
        most_accumulators = self._max_accumulators(target)
        return (
            target_rules.max_threads(target),
            target_rules.max_vector_bytes(target, self.element.itemsize),
            Rule(
                "rows_divide_threads",
                "The threads of a workgroup are shared evenly among its rows.",
                lambda workgroup_size, rows_per_workgroup: workgroup_size % rows_per_workgroup == 0,
            ),
            target_rules.WHOLE_VECTORS_ALONG_ROW,
            Rule(
                "max_accumulators",
                f"A thread holds at most {most_accumulators} partial results, or they spill.",
                lambda partial_reduction, row_threads: (
                    partial_reduction <= most_accumulators * row_threads
                ),
            ),
            Rule(
                "tile_fits_problem",
                "No tile of a workgroup of several subgroups is twice the problem's size.",
                lambda subgroup_count, rows_per_workgroup, partial_reduction, span, row_threads: (
                    (rows_per_workgroup < 2 * rows)
                    & (
                        (partial_reduction < 2 * span)
                        | ((subgroup_count == 1) & (partial_reduction == row_threads))
                    )
                ),
            ),
            Rule(
                "split_has_work",
                "Each workgroup of a split row has at least one step to do.",
                lambda split, steps: split <= steps,
            ),
            Rule(
                "max_steps",
                "A row takes fewer than 2^31 steps.",
                lambda steps: steps <= _MAX_STEPS,
            ),
            target_rules.max_shared_memory(target),
            target_rules.max_workgroup_count(target),
        )

    def default(self, target: Target, language: Language) -> Config:
        """Widest loads, four in flight, 256 threads, and rows split until the device is full."""
        rows, columns = self.shape
        lanes = target.subgroup_size
        widest = min(target.max_vector_bytes // self.element.itemsize, 16)
        # Below a subgroup of vectors, narrower ones keep every lane busy.
        vector = max(1, min(widest, next_power_of_two(columns) // max(lanes // rows, 1)))
        vector = 1 << vector.bit_length() - 1
        vectors = next_power_of_two(ceil_div(columns, vector))
        loads = min(4, self._max_accumulators(target) // vector)
        threads = min(256, 1 << target.max_workgroup_size.bit_length() - 1)
        # A CPU runs the threads of a workgroup one after another, so each should stream one row.
        wanted_row_threads = 1 if target.family == "cpu" else max(vectors // loads, 1)
        row_threads = min(threads, max(wanted_row_threads, lanes // next_power_of_two(rows)))
        row_count = min(threads // row_threads, next_power_of_two(rows))
        if target.family == "cpu":
            row_count = lanes // row_threads
        tile = row_threads * vector * max(1, min(loads, vectors // row_threads))
        steps = ceil_div(int(self._span(vector)), tile)
        # Splitting costs a second launch, so each part must be worth a few steps.
        wanted = ceil_div(4 * target.compute_units, ceil_div(rows, row_count))
        split = min(next_power_of_two(wanted), 1 << max(steps // 4, 1).bit_length() - 1, 4096)
        return {
            "subgroup_count": row_threads * row_count // lanes,
            "rows_per_workgroup": row_count,
            "partial_reduction": tile,
            "vector_width": vector,
            "split": split,
        }

    def universal_config(self, target: Target, language: Language) -> Config:
        """A config that is legal for every shape: one subgroup walks each row."""
        ones = ("subgroup_count", "rows_per_workgroup", "vector_width", "split")
        return {"partial_reduction": target.subgroup_size, **dict.fromkeys(ones, 1)}

    def plan(self, config: Config, target: Target, language: Language) -> KernelPlan:
        rows, columns = self.shape
        sizes = sizes_in(config)
        lanes, split = target.subgroup_size, sizes["split"]
        row_threads, vector = sizes["row_threads"], sizes["vector_width"]
        layout = NestedLayout(
            subgroup_tile=ceil_div(row_threads, lanes),
            batch_tile=sizes["partial_reduction"] // (row_threads * vector),
            thread_tile=min(row_threads, lanes),
            element_tile=vector,
        )
        # The second pass gives each row up to a workgroup, and each thread a few partial results.
        merge_size = min(256, 1 << target.max_workgroup_size.bit_length() - 1)
        merge_threads = 1 if target.family == "cpu" else min(merge_size, ceil_div(split, 4))
        defines = {
            f"OP_{self.op.upper()}": 1,
            "ELEMENT": self.dtype,
            "ROWS": suffixed(rows, "L"),
            "COLUMNS": suffixed(columns, "L"),
            "WORKGROUP_SIZE": sizes["workgroup_size"],
            "ROW_THREADS": row_threads,
            "PARTIAL_REDUCTION": sizes["partial_reduction"],
            "VECTOR_WIDTH": vector,
            "BATCH": layout.batch_tile,
            "STEPS": sizes["steps"],
            "ROWS_ARE_ALIGNED": sizes["span"] == columns,
            "ROWS_ARE_WHOLE_VECTORS": columns % vector == 0,
            "SPLIT": split,
            "MERGE_WORKGROUP_SIZE": merge_size,
            "MERGE_ROW_THREADS": merge_threads,
            "THREAD_OFFSET(thread)": layout.offset_expression("thread", lanes),
            "CONSTANT_INDEX(vector, element)": layout.constant_expression("vector", "element"),
        }
        scratch = (
            Buffer("partial_values", (rows, split), DTYPES["f32"], "scratch"),
            Buffer(
                "partial_indices",
                (rows, split if self.finds_index else 1),
                DTYPES["i64"],
                "scratch",
            ),
        )
        arguments = ("input", "initial", "output", "partial_values", "partial_indices")
        launches = [
            Launch(
                kernel="reduce_rows",
                grid=(sizes["workgroup_count"],),
                workgroup=(sizes["workgroup_size"],),
                arguments=arguments,
            ),
            Launch(
                kernel="merge_splits",
                grid=(ceil_div(rows, merge_size // merge_threads),),
                workgroup=(merge_size,),
                arguments=arguments[1:],
            ),
        ]
        holdings = (
            f"thread {thread}: row {thread // row_threads}, "
            f"columns {layout.describe(thread, lanes)}"
            for thread in range(sizes["workgroup_size"])
        )
        heading = f"What each thread holds of one step of a workgroup.\n{layout}\n\n"
        return KernelPlan(
            defines=defines,
            launches=tuple(launches if split > 1 else launches[:1]),
            scratch=scratch,
            notes={"layout.txt": heading + "\n".join(holdings) + "\n"},
        )

    @cached_property
    def metrics(self) -> dict[str, str]:
        return memory_rates(sum(each.nbytes for each in self.buffers()))

    def buffers(self) -> tuple[Buffer, ...]:
        rows = self.shape[:1]
        return (
            Buffer("input", self.shape, self.element, "input"),
            Buffer("initial", rows, DTYPES["f32"], "input"),
            Buffer("output", rows, DTYPES["i64" if self.finds_index else "f32"], "output"),
        )

    def case(self) -> Case:
        return reduction_case(self.op, self.shape, self.element)

    def other_inputs(self, case: Case) -> Mapping[str, OtherInputs]:
        return scaled_rows(case, ["input", "initial"]) if self.op == "sum" else {}
