"""Which loops of each kind of root op are tuned on the CPU, and over which sizes."""

from collections.abc import Sequence

from tiletune.spaces.iree.cpu import MAX_VECTOR_VOLUME, Axis, CpuTiling
from tiletune.spaces.iree.root_ops import (
    AttentionRoot,
    ContractionRoot,
    ConvolutionRoot,
    LoopNest,
    Loops,
    ReductionRoot,
    RootOp,
    ScatterRoot,
    WindowRoot,
)
from tiletune.spaces.shapes import next_power_of_two, powers_of_two

_REMAINDERS = ("mask", "peel")
# Six rows of four vectors, or twelve of two, fill the registers of AVX-512 best.
_BLOCK_ROWS = (1, 2, 4, 6, 8, 12, 16)
# Blocks of six rows divide 48, 96 and 192.
_ROW_TILES = (16, 32, 48, 64, 96, 128, 192, 256)
_LANES = powers_of_two(8, 64)
# With AVX2, the compiler rejects a product of 4,096 points that has a remainder.
_MAX_PRODUCT_VOLUME = 3072
# Each vector of a softmax or a norm unrolls into an exponential or a division.
_MAX_SHARED_ROWS_VOLUME = 256


def cpu_tiling(root: RootOp) -> CpuTiling:
    match root:
        case ContractionRoot():
            return _contraction(root)
        case ReductionRoot():
            return _reduction(root)
        case ConvolutionRoot():
            return _convolution(root)
        case WindowRoot():
            return _window(root)
        case AttentionRoot():
            return _attention(root)
        case ScatterRoot():
            return _scatter(root)


def _divisor_up_to(extent: int, limit: int) -> int:
    return next(size for size in range(min(limit, extent), 0, -1) if extent % size == 0)


def _axis(
    name: str,
    root: LoopNest,
    loops: Loops,
    *,
    tiles: Sequence[int] = (),
    vectors: Sequence[int] = (),
    aligned: bool = False,
) -> tuple[Axis, ...]:
    """The innermost of the loops that is longer than 1, if any, with sizes that suit its extent."""
    long_loops = [loop for loop in loops if root.sizes[loop] > 1]
    if not long_loops:
        return ()
    extent = root.sizes[long_loops[-1]]
    tile_values = {_divisor_up_to(extent, size) for size in tiles}
    if aligned:
        vector_values = {_divisor_up_to(extent, size) for size in vectors}
    else:
        tile_values = {size for size in tile_values if 2 * size > tiles[0]}
        tile_values |= {min(size, extent) for size in tiles}
        vector_values = {min(size, next_power_of_two(extent)) for size in vectors}
    return (Axis(name, long_loops[-1], tuple(sorted(tile_values)), tuple(sorted(vector_values))),)


def _contraction(root: ContractionRoot) -> CpuTiling:
    # A matrix-vector product has one parallel loop, so it gets both small and full vector sizes.
    either = (1, 2, 4, *_LANES)
    rows = _BLOCK_ROWS if root.extent(root.n) > 1 else either
    lanes = _LANES if root.extent(root.m) > 1 else either
    axes = (
        *_axis("m", root, root.m, tiles=_ROW_TILES, vectors=rows),
        *_axis("n", root, root.n, tiles=powers_of_two(16, 256), vectors=lanes),
        *_axis("k", root, root.k, vectors=powers_of_two(1, 16 if rows != either else 64)),
    )
    return CpuTiling(
        root=root,
        pipelines=("double_tiling_expert",),
        axes=axes,
        reduced=root.k,
        remainders=_REMAINDERS,
        max_volume=_MAX_PRODUCT_VOLUME,
    )


def _reduction(root: ReductionRoot) -> CpuTiling:
    axes = (
        *_axis("m", root, root.parallel, tiles=powers_of_two(8, 512), vectors=powers_of_two(1, 64)),
        *_axis("k", root, root.reduced, vectors=powers_of_two(1, 128)),
    )
    return CpuTiling(
        root=root,
        pipelines=("double_tiling_expert",),
        axes=axes,
        reduced=root.reduced,
        remainders=_REMAINDERS,
        max_volume=_MAX_SHARED_ROWS_VOLUME if root.shares_rows else MAX_VECTOR_VOLUME,
    )


def _convolution(root: ConvolutionRoot) -> CpuTiling:
    tiles, channels = powers_of_two(32, 256), root.output_channel
    axes = (
        *_axis("outer_m", root, root.image[:-1], tiles=powers_of_two(1, 32), aligned=True),
        *_axis("m", root, root.image[-1:], tiles=tiles, vectors=range(1, 17), aligned=True),
        *_axis("n", root, channels, tiles=tiles, vectors=_LANES, aligned=True),
        *_axis("k", root, root.input_channel, vectors=powers_of_two(1, 16), aligned=True),
    )
    return CpuTiling(
        root=root,
        pipelines=("conv_tile_and_decompose_expert",),
        axes=axes,
        reduced=root.window + root.input_channel,
    )


def _window(root: WindowRoot) -> CpuTiling:
    """The innermost loop is the channels with channels last, and otherwise the width."""
    loops, tiles = root.parallel, powers_of_two(16, 256)
    axes = (
        *_axis("outer_m", root, loops[:-2], tiles=powers_of_two(1, 32), aligned=True),
        *_axis("m", root, loops[-2:-1], tiles=tiles, vectors=range(1, 9), aligned=True),
        *_axis("n", root, loops[-1:], tiles=tiles, vectors=_LANES, aligned=True),
    )
    pipelines = ("conv_tile_and_decompose_expert", "double_tiling_expert")
    return CpuTiling(root=root, pipelines=pipelines, axes=axes, reduced=root.reduced)


def _attention(root: AttentionRoot) -> CpuTiling:
    tiles = powers_of_two(16, 128)
    axes = (
        *_axis("m", root, root.m, tiles=tiles, vectors=powers_of_two(1, 16), aligned=True),
        *_axis("n", root, root.n, tiles=tiles, vectors=_LANES, aligned=True),
        *_axis("k", root, root.k2, vectors=powers_of_two(1, 64), aligned=True),
    )
    return CpuTiling(
        root=root,
        pipelines=("linalg_ext_tile_and_vectorize",),
        axes=axes,
        reduced=root.k2,
        untiled=root.k1,
        sizes_fused_ops=False,
    )


def _scatter(root: ScatterRoot) -> CpuTiling:
    loops = root.other_loops(())
    if not root.unique_indices:
        # Two threads could update one row, so the scatter runs serially.
        return CpuTiling(
            root=root, pipelines=("default",), axes=(), untiled=loops, sizes_fused_ops=False
        )
    batch, slice_loops = loops[: root.batch_rank], loops[root.batch_rank :]
    axes = (
        *_axis("m", root, batch, tiles=powers_of_two(4, 4096)),
        *_axis("n", root, slice_loops[-1:], tiles=powers_of_two(64, 4096)),
    )
    return CpuTiling(
        root=root,
        pipelines=("default",),
        axes=axes,
        untiled=slice_loops[:-1],
        sizes_fused_ops=False,
    )
