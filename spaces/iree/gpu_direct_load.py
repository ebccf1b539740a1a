"""gfx950 can load a matmul's operands straight into shared memory, as IREE does by default.

Such a tile cannot be padded, so one whose rows run along K is swizzled against bank conflicts.
"""

import numpy as np

from tiletune.spaces.iree.root_ops import ContractionRoot, LoopNest
from tiletune.spaces.space import Rule
from tiletune.spaces.targets import Target

_LOAD = "#iree_gpu.use_global_load_dma"
_SWIZZLED = (
    f"#iree_gpu.swizzle_operand<copy_config = {_LOAD}, swizzle = #iree_codegen.xor_shuffle<64, 8>>"
)
# The swizzle moves 16 bytes at a time, which a lane of only these intrinsics reads at once.
_SHAPES = ("16x16x32", "32x32x16")
_INTRINSICS = [f"MFMA_F32_{shape}_{dtype}" for shape in _SHAPES for dtype in ("F16", "BF16")]

RULE = Rule(
    "direct_load",
    "A direct load needs tile_and_fuse, a deep intrinsic, and unpadded tiles of powers of two.",
    lambda direct_load, pipeline, intrinsic, pad_shared_memory, is_power_of_two: (
        ~direct_load
        | (
            (pipeline == "tile_and_fuse")
            & np.isin(intrinsic, _INTRINSICS)
            & ~pad_shared_memory
            & is_power_of_two
        )
    ),
)


def choices(op: LoopNest, target: Target) -> tuple[bool, ...]:
    is_matmul = isinstance(op, ContractionRoot) and len(op.m) == len(op.n) == len(op.k) == 1
    can_load = is_matmul and op.input_dtype in ("f16", "bf16") and target.name == "gfx950"
    return (False, True) if can_load else (False,)


def promotion_types(root: ContractionRoot) -> str:
    return f"[{', '.join(_SWIZZLED if each in root.along_k else _LOAD for each in (0, 1))}]"
