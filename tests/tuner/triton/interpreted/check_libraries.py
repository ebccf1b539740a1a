"""Liger's and flash-linear-attention's kernels, unchanged, and torch.compile."""

import pytest
import torch
import triton
from triton.runtime.autotuner import Autotuner

import tiletune
from tests.tuner.triton.interpreted.kernels import add_to, configs
from tiletune.triton import autotune, install


def liger_swiglu():
    from liger_kernel.ops.mlp import gemm_swiglu

    a, gate, up = torch.randn(1, 64, 64) / 8, *torch.randn(2, 64, 64)
    return gemm_swiglu(a, gate, up, 1.0, False)[0], torch.nn.functional.silu(a @ gate.T) * (
        a @ up.T
    )


def fla_cumsum():
    from fla.ops.utils.cumsum import chunk_local_cumsum

    gates = torch.randn(1, 64, 2, 32)
    return chunk_local_cumsum(gates, 64), gates.cumsum(1)


def fla_l2norm():
    from fla.modules.norm.l2norm import l2norm

    x = torch.randn(16, 128)
    return l2norm(x), torch.nn.functional.normalize(x, dim=-1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("operation", [liger_swiglu, fla_cumsum, fla_l2norm])
def test_a_library_gives_its_stock_results(operation, monkeypatch, said):
    used = []

    def untimed(tuner, *_, **__):
        """Triton's own timing needs a GPU."""
        used.append(tuner)
        return [1.0] * 3

    with monkeypatch.context() as patch:
        patch.setattr(Autotuner, "_bench", untimed)
        stock, wanted = operation()
    for tuner in used:
        tuner.cache.clear()
    install()
    torch.manual_seed(0)
    ours, _ = operation()
    torch.testing.assert_close(ours, stock, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(ours, wanted, atol=1e-3, rtol=1e-3)
    assert len(tiletune.trials(status="ok")) == len(used) > 1
    assert not [each for each in said() if each.startswith("tiletune")]


def test_torch_compile_takes_it_for_tritons_own(monkeypatch):
    import torch._dynamo.variables.builder as builder
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

    # Dynamo looks for Triton's types only where it finds a GPU.
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda **_: True)
    monkeypatch.setattr(builder, "has_triton", lambda **_: True, raising=False)
    kernel, graphs = autotune(configs(64, 128), ["n"])(triton.JITFunction(add_to.fn)), []

    def model(x, y):
        kernel[(1,)](x, y, 64)
        return y

    def backend(graph, inputs):
        graphs.append(graph.graph)
        return lambda x, y: [y]

    torch.compile(model, backend=backend, fullgraph=True)(torch.ones(64), torch.ones(64))
    (node,) = [each for each in graphs[0].nodes if "kernel_idx" in each.kwargs]
    seen = kernel_side_table.get_kernel(node.kwargs["kernel_idx"])
    assert isinstance(seen, triton.runtime.Autotuner)
    assert seen.configs == kernel.configs
