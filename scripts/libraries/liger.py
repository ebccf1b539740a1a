"""Liger's mixture of experts, DyT, gated MLP and two-bit matmul."""

import torch
import torch.nn.functional as functional

from libraries.answers import Answer, with_gradients


def liger_moe() -> Answer:
    from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

    tokens, experts, width, inner = 8, 2, 32, 96
    chosen = torch.rand(tokens, experts).argsort(1).int()

    def library(x, gate_up, down, weights):
        return LigerFusedMoEFunction.apply(x, gate_up, down, chosen, weights)

    def reference(x, gate_up, down, weights):
        gate, up = torch.einsum("th,tkih->tki", x, gate_up[chosen]).chunk(2, -1)
        return torch.einsum("tki,tkhi,tk->th", functional.silu(gate) * up, down[chosen], weights)

    x, weights = torch.randn(tokens, width), torch.rand(tokens, experts)
    gate_up, down = torch.randn(experts, 2 * inner, width), torch.randn(experts, width, inner)
    return with_gradients(library, reference, x, gate_up / 4, down / 4, weights)


def liger_dyt() -> Answer:
    """A row of 1,536 is one block or two, and each block has a slot for alpha's gradient."""
    from liger_kernel.ops.dyt import LigerDyTFunction

    def reference(x, alpha, gamma, beta):
        return (alpha * x).tanh() * gamma + beta

    inputs = torch.randn(3, 1536), torch.tensor([0.5]), *torch.randn(2, 1536)
    return with_gradients(LigerDyTFunction.apply, reference, *inputs)


def liger_mlp() -> Answer:
    """The steps of `LigerMLPFunction`, which itself refuses tensors on the CPU."""
    from liger_kernel.ops.mlp import gemm_swiglu, swiglu_backward_dGU, swiglu_backward_dI

    (x, upstream), (gate, up, down) = torch.randn(2, 1, 32, 128), torch.randn(3, 128, 128) / 8
    inferred, _ = gemm_swiglu(x, gate, up, 1.0, False)
    saved, config = gemm_swiglu(x, gate, up, 1.0, True)
    trained = saved[..., :128].clone()
    swiglu_backward_dGU(upstream, down, saved, config, 1.0, 1.0)
    results = [inferred, trained, swiglu_backward_dI(gate, up, saved)]

    leaf = x.clone().requires_grad_()
    hidden = functional.silu(leaf @ gate.T) * (leaf @ up.T)
    return Answer(results, [hidden, hidden, *torch.autograd.grad(hidden @ down.T, leaf, upstream)])


def liger_int2_matmul() -> Answer:
    from liger_kernel.ops.experimental.mm_int8int2 import matmul, pack_weights

    a = torch.randint(-128, 128, (16, 512), dtype=torch.int8)
    b = torch.randint(-1, 2, (512, 32))
    return Answer([matmul(a, pack_weights(b.clone()))], [a.long() @ b], tolerance=0)


OPERATIONS = (liger_moe, liger_dyt, liger_mlp, liger_int2_matmul)
