"""torchao's matmuls with four-bit and eight-bit integers."""

import torch

from libraries.answers import Answer


def torchao_mixed_mm() -> Answer:
    from torchao.prototype.hqq import pack_2xint4, triton_mixed_mm

    # The kernel loads scales with no mask, so there are as many columns as its widest block has.
    inner, columns, group = 128, 256, 64
    a, b = torch.randn(16, inner).half(), torch.randint(16, (inner, columns), dtype=torch.uint8)
    shape = (inner // group, columns)
    scales, zeros = (torch.rand(shape) / 16 + 0.01).half(), (torch.rand(shape) + 7).half()
    plain = (b - zeros.float().repeat_interleave(group, 0)) * scales.repeat_interleave(group, 0)
    result = triton_mixed_mm(a, pack_2xint4(b), scales, zeros, group)
    return Answer([result], [a.float() @ plain], tolerance=1e-2)


def torchao_int8_mm() -> Answer:
    """`scaled_int8_mm` dispatches to this function, but only for tensors on a GPU."""
    from torchao.prototype.quantized_training.int8_mm import scaled_int8_mm_cuda

    a, b = (torch.randint(-128, 128, size, dtype=torch.int8) for size in ((24, 96), (96, 48)))
    rows, columns = torch.rand(24, 1), torch.rand(1, 48)
    right = (a.long() @ b.long()) * rows * columns
    return Answer([scaled_int8_mm_cuda(a, b, rows, columns)], [right])


OPERATIONS = (torchao_mixed_mm, torchao_int8_mm)
