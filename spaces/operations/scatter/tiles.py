"""IREE's rule for which scatters `tile_and_fuse` takes, and the tiles that it starts from.

A shape here is that of the updates: the batch, then the dimensions of one slice.
"""

import math
from collections.abc import Sequence
from typing import Any

from tiletune.spaces.shapes import Shape

FALLBACK_RULE = "scatter_fallback"
BATCH_ONLY_REASON = (
    "tile_and_fuse cannot distribute only the batch dimension to workgroups, and every other "
    "workgroup tile is 0 or the whole dimension."
)
REPEATED_INDICES_REASON = "tile_and_fuse needs unique indices."
FALLBACK_SUBGROUPS = 2

_PREFERRED_COPY_BYTES = 16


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
