"""mamba_ssm's chunked scan, its parts, and its layer norm."""

import torch
import torch.nn.functional as functional
from torch import Tensor

from libraries.answers import Answer, with_gradients

# A chunk of 64 is one block for some configs and two for others, so their partial sums differ.
CHUNK, CHUNKS, HEADS, HEAD_SIZE, STATE_SIZE = 64, 2, 1, 32, 16
LENGTH = CHUNK * CHUNKS


def _recurrence(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """One step at a time, where the library's own reference works in chunks as its kernels do."""
    state, steps = 0, []
    for t in range(x.shape[1]):
        step = dt[:, t, :, None, None]
        state = state * (step * a[:, None, None]).exp()
        state = state + step * x[:, t, :, :, None] * b[:, t, :, None, :]
        steps.append((state * c[:, t, :, None, :]).sum(-1))
    return torch.stack(steps, 1)


def mamba_scan() -> Answer:
    from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

    def library(x, dt, a, b, c, d, z, bias):
        return mamba_chunk_scan_combined(x, dt, a, b, c, CHUNK, d, z, bias, dt_softplus=True)

    def reference(x, dt, a, b, c, d, z, bias):
        scanned = _recurrence(x, functional.softplus(dt + bias), a, b, c)
        return (scanned + x * d) * functional.silu(z)

    x, z = torch.randn(2, 1, LENGTH, HEADS, HEAD_SIZE)
    b, c = torch.randn(2, 1, LENGTH, 1, STATE_SIZE)
    dt, a = torch.randn(1, LENGTH, HEADS) - 3, -0.2 - torch.rand(HEADS) / 4
    d, bias = torch.randn(HEADS, HEAD_SIZE), torch.rand(HEADS)
    return with_gradients(library, reference, x, dt, a, b, c, d, z, bias)


def mamba_chunk_state() -> Answer:
    from mamba_ssm.ops.triton.ssd_chunk_state import chunk_state, chunk_state_ref

    b, x = torch.randn(1, LENGTH, 1, STATE_SIZE), torch.randn(1, LENGTH, HEADS, HEAD_SIZE)
    dt = torch.rand(1, HEADS, CHUNKS, CHUNK) / 8
    return with_gradients(chunk_state, chunk_state_ref, b, x, dt, -dt.cumsum(-1) / 4)


def mamba_state_passing() -> Answer:
    """A state of 192 gives one to three partial sums, and the caller reads as many as were made."""
    from mamba_ssm.ops.triton.ssd_state_passing import state_passing, state_passing_ref

    inputs = torch.randn(1, 3, 2, 192), -torch.rand(1, 2, 3), torch.randn(1, 2, 192)
    return with_gradients(state_passing, state_passing_ref, *inputs)


def mamba_layer_norm() -> Answer:
    from mamba_ssm.ops.triton.layer_norm import layer_norm_fn

    def reference(x, weight, bias, residual):
        return functional.layer_norm(x + residual, (96,), weight, bias, 1e-6)

    (x, residual), (weight, bias) = torch.randn(2, 4, 96), torch.randn(2, 96)
    return with_gradients(layer_norm_fn, reference, x, weight, bias, residual)


def mamba_swiglu() -> Answer:
    from mamba_ssm.ops.triton.k_activations import swiglu

    def reference(both):
        return functional.silu(both[:, :96]) * both[:, 96:]

    return with_gradients(swiglu, reference, torch.randn(2, 192))


OPERATIONS = (mamba_scan, mamba_chunk_state, mamba_state_passing, mamba_layer_norm, mamba_swiglu)
