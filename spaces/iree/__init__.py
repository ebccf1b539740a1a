"""IREE's search spaces, by root op and target, and the attributes that express their configs."""

from tiletune.spaces.iree.attributes import Tuning
from tiletune.spaces.iree.cpu_axes import cpu_tiling
from tiletune.spaces.iree.gpu_attention import matrix_attention
from tiletune.spaces.iree.gpu_attention_reduction import GpuAttentionReduction
from tiletune.spaces.iree.gpu_contraction import matrix_contraction, threads_contraction
from tiletune.spaces.iree.gpu_reduction import GpuReduction
from tiletune.spaces.iree.gpu_scatter import GpuScatter, GpuSerialScatter
from tiletune.spaces.iree.gpu_window import GpuWindow
from tiletune.spaces.iree.root_ops import (
    AttentionRoot,
    ContractionRoot,
    ConvolutionRoot,
    ReductionRoot,
    RootOp,
    ScatterRoot,
    WindowRoot,
)
from tiletune.spaces.iree.schemes import any_of
from tiletune.spaces.iree.targets import compiled_target
from tiletune.spaces.targets import Target

# Up to this many rows or columns, most of a matrix instruction would work on padding.
_MAX_THIN_EXTENT = 4


def tuning_for(root: RootOp, target: Target) -> Tuning:
    """An op gets each scheme that may be the fastest for it, or that the compiler may choose."""
    target = compiled_target(target)
    if target.family == "cpu":
        return cpu_tiling(root)
    match root:
        case ContractionRoot():
            return _contraction(root, target)
        case ConvolutionRoot() if root.extent(root.output_channel) == 1:
            return GpuWindow(root.as_window(), target)
        case ConvolutionRoot():
            return _product(root, target)
        case WindowRoot():
            matrix = matrix_contraction(root.grouped, target) if root.grouped else None
            return any_of(window=GpuWindow(root, target), matrix=matrix)
        case ReductionRoot():
            matrix = matrix_contraction(root.products, target) if root.products else None
            return any_of(reduction=GpuReduction(root, target), matrix=matrix)
        case AttentionRoot():
            matrix = matrix_attention(root, target)
            reduction = GpuAttentionReduction(root, target)
            is_matrix_alone = matrix and matrix.is_compilers_scheme
            return any_of(matrix=matrix, reduction=None if is_matrix_alone else reduction)
        case ScatterRoot():
            return GpuScatter(root, target) if root.unique_indices else GpuSerialScatter(target)


def _contraction(root: ContractionRoot, target: Target) -> Tuning:
    reduction = GpuReduction(root.as_reduction(), target)
    thinnest = min(root.extent(root.m), root.extent(root.n))
    if thinnest <= _MAX_THIN_EXTENT:
        matrix = matrix_contraction(root, target) if thinnest > 1 else None
        return any_of(reduction=reduction, matrix=matrix)
    # The compiler lowers a dynamic or a strided contraction as a reduction.
    may_reduce = root.dynamic or root.early_passes
    return any_of(matrix=_product(root, target), reduction=reduction if may_reduce else None)


def _product(root: ContractionRoot | ConvolutionRoot, target: Target) -> Tuning:
    return matrix_contraction(root, target) or threads_contraction(root, target)
