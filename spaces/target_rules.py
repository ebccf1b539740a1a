"""The rules and parameters that operations share, because they come from the target."""

import numpy as np

from tiletune.spaces.shapes import powers_of_two
from tiletune.spaces.space import Derived, Parameter, Rule
from tiletune.spaces.targets import Target

WHOLE_VECTORS_ALONG_ROW = Rule(
    "tile_divisibility",
    "The partial-reduction tile is a whole number of vectors for each thread of a row.",
    lambda partial_reduction, row_threads, vector_width: (
        partial_reduction % np.maximum(row_threads * vector_width, 1) == 0
    ),
)


def subgroup_count() -> Parameter:
    return Parameter("subgroup_count", powers_of_two(1, 32))


def flat_workgroup_size(target: Target, *count_names: str) -> Derived:
    """A workgroup is `[subgroup size x every subgroup count, 1, 1]`."""

    def threads(*counts: int) -> int:
        size = target.subgroup_size
        for count in counts:
            size = size * count
        return size

    return Derived("workgroup_size", threads, reads=count_names or ("subgroup_count",))


def max_threads(target: Target) -> Rule:
    return Rule(
        "max_threads",
        f"A workgroup on {target.name} has at most {target.max_workgroup_size} threads.",
        lambda workgroup_size: workgroup_size <= target.max_workgroup_size,
    )


def max_shared_memory(target: Target) -> Rule:
    return Rule(
        "max_shared_memory",
        f"A workgroup on {target.name} has {target.max_shared_bytes:,} bytes of shared memory.",
        lambda shared_bytes: shared_bytes <= target.max_shared_bytes,
    )


def max_workgroup_count(target: Target) -> Rule:
    return Rule(
        "max_workgroup_count",
        f"A launch on {target.name} has at most {target.max_workgroup_count:,} workgroups.",
        lambda workgroup_count: workgroup_count <= target.max_workgroup_count,
    )


def max_vector_bytes(target: Target, element_bytes: int) -> Rule:
    return Rule(
        "max_vector_bytes",
        f"One load or store on {target.name} moves at most {target.max_vector_bytes} bytes.",
        lambda vector_width: vector_width * element_bytes <= target.max_vector_bytes,
    )
