"""A CUDA tensor map, as a launch passes it."""

from dataclasses import dataclass

# The size of a CUtensorMap.
MAP_BYTES = 128
MAX_RANK = 5


@dataclass(frozen=True, kw_only=True)
class TiledMap:
    """The arguments of cuTensorMapEncodeTiled, with a buffer's name in place of its address.

    Axes run from the innermost. `strides` are in bytes, and leave that axis out. The plain numbers
    are values of the driver's enums.
    """

    buffer: str
    data_type: int
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    interleave: int
    swizzle: int
    l2_promotion: int
    oob_fill: int
