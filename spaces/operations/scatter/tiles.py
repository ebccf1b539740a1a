"""What the built-in scatter shares with IREE's: rules, a fallback, and the tiles to start from.

A shape here is that of the updates: the batch, then the dimensions of one slice.
"""

import math
from collections.abc import Sequence
from typing import Any

from tiletune.spaces.config import Config
from tiletune.spaces.shapes import Shape
from tiletune.spaces.space import Derived, Parameter, Rule

FALLBACK_RULE = "scatter_fallback"
BATCH_ONLY_REASON = (
    "tile_and_fuse cannot distribute only the batch dimension to workgroups, and every other "
    "workgroup tile is 0 or the whole dimension."
)
REPEATED_INDICES_REASON = "tile_and_fuse needs unique indices."
FALLBACK_SUBGROUPS = 2
FALLBACK: Config = {
    "pipeline": "distribute",
    "slice_tile": 0,
    "subgroup_count": FALLBACK_SUBGROUPS,
    "vector_width": 1,
    "vectors_per_thread": 1,
}
PIPELINES = Parameter("pipeline", ("tile_and_fuse", "distribute"))
WORKGROUP_TILE = Derived(
    "workgroup_tile",
    lambda workgroup_size, vector_width, vectors_per_thread: (
        workgroup_size * vector_width * vectors_per_thread
    ),
)

_PREFERRED_COPY_BYTES = 16


def vector_divides_slice(extent: int) -> Rule:
    return Rule(
        "vector_divides_slice",
        "A slice and its tile are whole numbers of vectors, so that each one is aligned.",
        lambda vector_width, slice_tile: (
            (extent % vector_width == 0) & (slice_tile % vector_width == 0)
        ),
    )


def splits_slice(tiles: Sequence[Any], extents: Sequence[Any]) -> Any:
    """Whether some non-batch workgroup tile is neither 0 nor its whole dimension.

    Both arguments leave the batch out. Takes integers and columns alike.
    """
    split: Any = False
    for tile, extent in zip(tiles, extents, strict=True):
        split = split | ((tile > 0) & (tile < extent))
    return split


def preferred_vector_width(shape: Shape, element_bytes: int) -> int:
    return math.gcd(_PREFERRED_COPY_BYTES // element_bytes, shape[-1]) if len(shape) > 1 else 1


def preferred_workgroup_tiles(shape: Shape, vector_width: int, threads: int) -> Shape:
    """One vector for each thread, from the inner dimension outward."""
    inner_threads = min(shape[-1] // vector_width, threads)
    tiles = [inner_threads * vector_width]
    spare = threads // inner_threads
    for extent in reversed(shape[:-1]):
        tiles.insert(0, max(1, min(spare, extent)))
        spare //= extent
    return tuple(tiles)
