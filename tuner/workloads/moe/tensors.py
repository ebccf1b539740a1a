"""A layer's weights and batches, made on the device, and its answer in plain PyTorch.

They are scaled so that each token's output has a root mean square of about 0.6, whatever the
sizes. One absolute tolerance then suits every layer.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tiletune.workloads.moe.layer import MoeLayer

# Fp8 weights are spread this widely, which keeps them within the 240 of AMD's type.
_FP8_DEVIATION, _FP8_LIMIT = 32.0, 224.0
# A power of two times 448, which is the largest value of fp8.
_LARGEST_INPUT = 3.5
_TOLERANCES = {"f16": 0.01, "bf16": 0.06}


@dataclass(frozen=True)
class Experts:
    """`up` has the gate's rows, and then as many more.

    `local_ids` gives each of the model's experts its place on this GPU, or -1.
    """

    up: Any
    down: Any
    up_scales: Any
    down_scales: Any
    local_ids: Any


@dataclass(frozen=True)
class Batch:
    """For each token: its activations, and its experts' weights and numbers."""

    tokens: Any
    weights: Any
    ids: Any
    local_ids: Any


def tolerance(layer: MoeLayer) -> float:
    """The engines round the activations between the GEMMs to fp8 in several ways, and the
    reference does not. The narrower an expert, the less those errors average out.
    """
    return 0.15 + 2 / math.sqrt(layer.intermediate) if layer.block else _TOLERANCES[layer.dtype]


def _dtype(layer: MoeLayer) -> Any:
    import torch

    return torch.float16 if layer.dtype == "f16" else torch.bfloat16


def make_experts(layer: MoeLayer, fp8: Any, device: str) -> Experts:
    import torch

    def matrices(gemm: int, rows: int, columns: int) -> tuple[Any, Any]:
        values = torch.empty(layer.local_experts, rows, columns, dtype=_dtype(layer), device=device)
        if not layer.block_shapes:
            return values.normal_(0, columns**-0.5), None
        height, width = layer.block_shapes[gemm]
        blocks = layer.local_experts, rows // height, columns // width
        # The scales' own spread adds to a product's variance, as do the tokens' largest values.
        variance = columns * 13 / 12 * (1 + (gemm == 0) * _LARGEST_INPUT**2 / width)
        scales = (torch.rand(blocks, device=device) + 0.5) / (_FP8_DEVIATION * variance**0.5)
        return values.normal_(0, _FP8_DEVIATION).clamp_(-_FP8_LIMIT, _FP8_LIMIT).to(fp8), scales

    up, up_scales = matrices(0, 2 * layer.intermediate, layer.hidden)
    down, down_scales = matrices(1, layer.hidden, layer.intermediate)
    # This GPU has the first of the routed experts, and the shared ones, which come last.
    routed = layer.experts // layer.ep
    ids = torch.arange(layer.experts + layer.shared, dtype=torch.int32, device=device)
    elsewhere = torch.where(ids < layer.experts, -1, ids - (layer.experts - routed))
    return Experts(up, down, up_scales, down_scales, torch.where(ids < routed, ids, elsewhere))


def make_batch(layer: MoeLayer, experts: Experts, count: int, device: str) -> Batch:
    """Every expert is equally likely."""
    import torch

    tokens = torch.randn(count, layer.hidden, device=device)
    if layer.block:
        # Fp8 holds these exactly, however an engine rounds its scales.
        is_first = torch.arange(layer.hidden, device=device) % layer.token_block == 0
        tokens = tokens.clamp(-_LARGEST_INPUT, _LARGEST_INPUT).masked_fill(is_first, _LARGEST_INPUT)
        tokens = tokens.to(torch.float8_e4m3fn)
    scores = torch.rand(count, layer.experts, device=device)
    # A small batch could miss this GPU's experts, and leave nothing to time or to check.
    chosen = torch.randint(layer.experts // layer.ep, (1, 1), device=device)
    ids = scores.scatter(1, chosen, 2.0).topk(layer.top_k).indices
    shared = torch.arange(layer.experts, layer.experts + layer.shared, device=device)
    ids = torch.cat([ids, shared.expand(count, -1)], dim=1)
    local_ids = torch.take(experts.local_ids, ids)
    weights = torch.rand(ids.shape, device=device) + 0.5
    weights = weights / (weights * (local_ids >= 0)).norm(dim=1, keepdim=True).clamp(min=0.5)
    return Batch(tokens.to(_dtype(layer)), weights, ids.int(), local_ids)


def expected_outputs(layer: MoeLayer, experts: Experts, batches: Sequence[Batch]) -> list[Any]:
    """In float32, one expert at a time, so that it needs little memory."""
    import torch

    def matrix(values: Any, scales: Any, expert: int) -> Any:
        if scales is None:
            return values[expert].float()
        height, width = (values.shape[axis] // scales.shape[axis] for axis in (1, 2))
        spread = scales[expert].repeat_interleave(height, 0).repeat_interleave(width, 1)
        return values[expert].float() * spread

    outputs = [torch.zeros_like(each.tokens, dtype=torch.float32) for each in batches]
    for expert in range(layer.local_experts):
        up = matrix(experts.up, experts.up_scales, expert)
        down = matrix(experts.down, experts.down_scales, expert)
        for batch, output in zip(batches, outputs, strict=True):
            rows, places = torch.where(batch.local_ids == expert)
            gate, values = (batch.tokens[rows].float() @ up.T).chunk(2, dim=1)
            hidden = torch.nn.functional.silu(gate) * values
            output[rows] += batch.weights[rows, places, None] * (hidden @ down.T)
    return outputs
