"""Liger's and flash-linear-attention's kernels, unchanged."""

import pytest
import torch
from triton.runtime.autotuner import Autotuner

import tiletune
from tiletune.triton import install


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
