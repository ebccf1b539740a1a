"""The configs that PyTorch's tracing hands to Inductor. No graph is run."""

from dataclasses import replace

import pytest
import torch
import triton
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
from torch.fx.experimental.proxy_tensor import make_fx
from triton.runtime.interpreter import interpreter_builder

from tests.tuner.triton.interpreted.kernels import (
    add_to,
    configs,
    dividing,
    sum_blocks,
    unmasked_double,
)
from tiletune.backends.triton.frontend import first_effects
from tiletune.backends.triton.sources import layers
from tiletune.triton import autotune, graphs, install, measuring, traced_calls


@pytest.fixture(autouse=True)
def _as_with_a_gpu(monkeypatch):
    # Dynamo looks for Triton's types only where it finds a GPU.
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda **_: True)
    monkeypatch.setattr(measuring, "admits_child", lambda _: False)

    # The compiler needs a driver to say what a kernel writes, unless that is interpreted.
    def effects(call, listed):
        return first_effects(replace(call, kernel=triton.jit(layers(call.kernel)[-1].fn)), listed)

    monkeypatch.setattr(graphs, "first_effects", effects)
    torch._dynamo.reset()


def handed_on(graph):
    nodes = [each for each in graph.graph.nodes if "kernel_idx" in each.kwargs]
    return [kernel_side_table.get_kernel(each.kwargs["kernel_idx"]).configs for each in nodes]


class Compiled:
    """Calling it gives the blocks of the graph that serves a size."""

    def __init__(self, kernel, model=None, **options):
        self.graphs, model = [], model or doubles
        self._call = torch.compile(
            lambda x: model(kernel, x), backend=self._backend, fullgraph=True, **options
        )

    def _backend(self, graph, _):
        self.graphs.append(found := handed_on(graph))
        return lambda *_: setattr(self, "_latest", found) or [torch.zeros(1)]

    def __call__(self, n):
        self._call(torch.ones(n))
        return [config.kwargs["BLOCK"] for each in self._latest for config in each]


def doubles(kernel, x):
    out, n = torch.empty_like(x), x.numel()

    def programs(block):
        return (n + block - 1) // block

    kernel[lambda meta: (programs(meta["BLOCK"]),)](x, out, n)
    return out


def sums(kernel, x):
    out = torch.empty(1)
    kernel[(1,)](x, out, x.numel())
    return out


def jitted(function):
    """Dynamo takes no interpreted function."""
    return triton.JITFunction(function.fn)


def tuned_at(sizes, *blocks, decorate=autotune):
    """The interpreter tunes it, and Dynamo gets the same kernel."""
    decorator = decorate(configs(*blocks), ["n"], do_bench=time_by_programs)
    for n in sizes:
        doubles(decorator(unmasked_double), torch.randn(n))
    return decorator(jitted(unmasked_double))


def time_by_programs(launch, quantiles):
    """The largest block wins."""
    launch()
    return [float(interpreter_builder.grid_dim[0])] * len(quantiles)


def test_rules_and_space_hold():
    def blocks(listed, **options):
        return Compiled(autotune(listed, ["n"], **options)(jitted(sum_blocks)), sums)(400)

    assert blocks(configs(16, 256), rules=["n % BLOCK == 0"]) == [16]
    assert blocks([], space={"BLOCK": [16]}) == [16]
    assert sorted(blocks(configs(16), space={"BLOCK": [4, 8, 32]}, rules="BLOCK < 32")) == [
        4,
        8,
        16,
    ]
    pruning = {"early_config_prune": dividing}
    assert blocks(configs(32, 16), space={"BLOCK": [64]}, prune_configs_by=pruning) == [16]
    with pytest.raises(Exception, match="The rules refuse every config"):
        blocks(configs(32, 256), rules=["n % BLOCK == 0"])


@pytest.mark.parametrize("condition", ["rule", "function", "pruning"])
def test_a_dynamic_graph_serves_only_the_sizes_that_its_configs_are_allowed_at(condition):
    options = {
        "rule": {"rules": ["n % BLOCK == 0"]},
        "function": {"rules": [lambda n, BLOCK: n % BLOCK == 0]},
        "pruning": {"prune_configs_by": {"early_config_prune": dividing}},
    }[condition]
    kernel = autotune(configs(256, 16), ["n"], **options)(jitted(sum_blocks))
    compiled = Compiled(kernel, sums, dynamic=True)
    assert [compiled(n)[0] for n in (512, 1024, 400, 48)] == [256, 256, 16, 16]
    assert len(compiled.graphs) == 2


@pytest.mark.parametrize("is_installed", [False, True])
def test_a_stored_winner_is_the_only_config(is_installed, said):
    if is_installed:
        install()
    kernel = tuned_at(
        [256, 192], 32, 64, 128, decorate=triton.autotune if is_installed else autotune
    )
    said()

    def twice(kernel, x):
        doubles(kernel, x[:192])
        return doubles(kernel, x)

    compiled = Compiled(kernel, twice, dynamic=False)
    assert [compiled(256), compiled(256), len(compiled.graphs), said()] == [[64, 128]] * 2 + [1, []]
    # The largest block is known to write out of bounds, and the next does not divide 96.
    unstored = Compiled(kernel, dynamic=False)
    assert (sorted(unstored(512)), unstored(96)) == ([32, 64], [32])
    assert "Run it once without torch.compile" in said()[0]
    assert Compiled(kernel, dynamic=True)(256) == [64]


def test_a_dynamic_winner_serves_only_sizes_like_those_that_it_passed_at():
    compiled = Compiled(tuned_at([256], 64, 128), dynamic=True)
    assert [compiled(n) for n in (256, 1024, 192)] == [[128], [128], [64]]
    assert len(compiled.graphs) == 2


def test_wrap_triton_gets_the_winner_too():
    kernel = torch.library.wrap_triton(tuned_at([256], 64, 128))
    graph = make_fx(lambda x: doubles(kernel, x), tracing_mode="symbolic")(torch.ones(256))
    assert handed_on(graph) == [configs(128)]


def test_inductor_times_no_kernel_that_would_spoil_the_callers_tensors(monkeypatch):
    def in_place(kernel, x):
        kernel[(1,)](x, out := x.clone(), 64)
        return out

    install()
    library = triton.autotune(configs(64, 128), ["n"])(jitted(add_to))
    restoring = triton.autotune(configs(64, 128), ["n"], restore_value=["y_ptr"])(jitted(add_to))
    decorated = autotune(configs(64, 128), ["n"])(jitted(add_to))
    blocks = [Compiled(each, in_place)(64) for each in (library, restoring, decorated)]
    assert blocks == [[64, 128], [64], [64]]
    monkeypatch.setenv("TILETUNE_MODE", "serve")
    torch._dynamo.reset()
    assert Compiled(library, in_place)(64) == [64]


def test_heuristics_models_and_plain_kernels_work_as_without_tiletune():
    install(skip=["sum_blocks"])
    guessed = triton.heuristics({"BUG": lambda named: named["BLOCK"] // 128})(jitted(add_to))
    compiled = Compiled(
        autotune(configs(16), ["n"], space={"BLOCK": [128]}, rules="BLOCK > 16")(guessed)
    )
    assert (compiled(64), compiled(64), len(compiled.graphs)) == ([128], [128], 1)
    assert compiled.graphs[0][0][0].kwargs == {"BLOCK": 128, "BUG": 1}

    model = {"perf_model": lambda BLOCK, **_: -BLOCK, "top_k": 0.5}
    assert Compiled(autotune(configs(16, 32), ["n"], model)(jitted(add_to)))(64) == [32]

    def with_warps(kernel, x):
        kernel[(1,)](x, out := x.clone(), 64, BLOCK=64, num_warps=2)
        return out

    plain = Compiled(jitted(add_to), with_warps)
    plain._call(torch.ones(64))
    assert plain.graphs[0][0][0].num_warps == 2
    skipped = triton.autotune(configs(16, 32), ["n"])(jitted(sum_blocks))
    assert skipped.early_config_prune is None
    assert Compiled(skipped, sums)(64) == [16, 32]


def test_outside_tracing_the_hook_is_the_users_pruning():
    kernel = autotune(configs(16, 256), ["n"], {"early_config_prune": dividing})(sum_blocks)
    assert kernel.early_config_prune(kernel.configs, {"n": 400}) == configs(16)
    rewrapped = {"early_config_prune": kernel.early_config_prune}
    other = autotune(configs(256, 16), ["n"], rewrapped)(jitted(sum_blocks))
    assert Compiled(other, sums)(400) == [16]


def test_a_call_that_cannot_be_read_gets_one_config_unless_it_has_rules(monkeypatch, said):
    monkeypatch.setattr(traced_calls, "read", lambda _: 1 / 0)
    install()
    kernel = triton.autotune(configs(256, 16, 8), ["n"], {"early_config_prune": dividing})
    assert Compiled(kernel(jitted(sum_blocks)), sums)(400) == [16]
    assert "ZeroDivisionError" in said()[0]
    ruled = autotune(configs(256, 16), ["n"], rules="n % BLOCK == 0")(jitted(sum_blocks))
    with pytest.raises(Exception, match="division by zero"):
        Compiled(ruled, sums)(400)
