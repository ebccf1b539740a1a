"""gemlite's matmuls with four-bit weights. Its pruning makes new configs, some with hooks."""

import torch

from libraries.answers import Answer


def _linear(kind: str, rows: int, inputs: int = 256, outputs: int = 64, group: int = 64) -> Answer:
    from gemlite import GemLiteLinear

    weights = torch.randint(16, (outputs, inputs), dtype=torch.uint8)
    groups = outputs * inputs // group
    scales, zeros = (torch.rand(groups, 1) / 16 + 0.01).half(), (torch.rand(groups, 1) + 7).half()
    layer = GemLiteLinear(4, group, inputs, outputs)
    layer.pack(weights, scales, zeros)
    x = torch.randn(rows, inputs).half()
    plain = ((weights.view(groups, group) - zeros.float()) * scales).view(outputs, inputs)
    return Answer([layer.forward_manual(x, kind)], [x.float() @ plain.T], tolerance=1e-2)


def gemlite_gemm() -> Answer:
    return _linear("GEMM", 32)


def gemlite_gemm_split_k() -> Answer:
    return _linear("GEMM_SPLITK", 8)


def gemlite_gemv() -> Answer:
    return _linear("GEMV", 1)


def gemlite_gemv_split_k() -> Answer:
    return _linear("GEMV_SPLITK", 1)


def gemlite_gemv_reverse_split_k() -> Answer:
    return _linear("GEMV_REVSPLITK", 1)


OPERATIONS = (
    gemlite_gemm,
    gemlite_gemm_split_k,
    gemlite_gemv,
    gemlite_gemv_split_k,
    gemlite_gemv_reverse_split_k,
)
