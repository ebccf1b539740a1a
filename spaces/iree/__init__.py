"""IREE's search spaces, by root op and target, and the attributes that express their configs."""

from tiletune.common.errors import InputError
from tiletune.spaces.iree.attributes import Tuning
from tiletune.spaces.iree.cpu_axes import cpu_tiling
from tiletune.spaces.iree.gpu_attention import GpuAttention
from tiletune.spaces.iree.gpu_contraction import GpuContraction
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
from tiletune.spaces.iree.targets import compiled_target
from tiletune.spaces.targets import Target

# Up to this many rows or columns, most of a matrix instruction would work on padding.
_MAX_THIN_EXTENT = 4


def tuning_for(root: RootOp, target: Target) -> Tuning:
    target = compiled_target(target)
    if target.family == "cpu":
        return cpu_tiling(root)
    match root:
        case ContractionRoot() if min(root.extent(root.m), root.extent(root.n)) <= _MAX_THIN_EXTENT:
            return GpuReduction(root.as_reduction(), target)
        case ContractionRoot():
            return GpuContraction(root, target)
        case ConvolutionRoot() if root.extent(root.output_channel) == 1:
            raise InputError(
                "A convolution with one filter is no implicit GEMM, which a GPU's space needs."
            )
        case ConvolutionRoot():
            return GpuContraction(root.as_implicit_gemm(), target, is_convolution=True)
        case WindowRoot():
            return GpuWindow(root, target)
        case ReductionRoot():
            return GpuReduction(root, target)
        case AttentionRoot():
            return GpuAttention(root, target)
        case ScatterRoot():
            return GpuScatter(root, target) if root.unique_indices else GpuSerialScatter(target)
