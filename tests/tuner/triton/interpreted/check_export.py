"""`--format triton`."""

import runpy
from types import SimpleNamespace

import pytest
import torch
import triton

import tiletune
from tests.command import call
from tests.tuner.triton.interpreted.kernels import (
    add_to,
    adder,
    adds_once,
    configs,
    dividing,
    grid,
    sum_blocks,
    summed,
    time_by_block,
    total,
    unmasked_double,
)
from tiletune.triton import autotune


def exported(folder):
    finished = call("export", "--format", "triton", "-o", "tuned.py")
    assert finished.returncode == 0, finished.stderr
    assert "import tiletune" not in (folder / "tuned.py").read_text()
    return SimpleNamespace(**runpy.run_path("tuned.py"), notes=finished.stdout)


def test_the_module_launches_a_checked_config_once_at_any_size(folder):
    kernel = adder(32, 64, 256, (512, 1))
    assert all(adds_once(kernel, n) for n in (200, 250, 500))
    tuned = exported(folder)
    assert "emulated" in tuned.notes
    assert tuned.configs("add_to") == configs(256)
    shipped = tuned.autotune(["n"])(add_to)
    assert isinstance(shipped, triton.runtime.Autotuner)
    assert all(adds_once(shipped, n) for n in (200, 1, 3000))
    x = torch.ones(1)
    assert tuned.rank("add_to", {"x": x, "y": x, "n": 7}) == [0]
    assert tuned.rank("add_to", {"x": x, "y": x, "n": 7}, target="sm_90") == []
    assert tuned.rank("add_to", {"x": x.half(), "y": x, "n": 7}) == []
    with pytest.raises(ValueError, match="No configs were exported for 'total'"):
        tuned.autotune(["n"])(total)


def test_configs_that_need_their_hook_or_their_pruning_do_not_go_without(folder):
    def zero(named):
        named["sum_ptr"].zero_()

    x, result = torch.ones(100), torch.ones(1)
    autotune(configs(16, 64, 256, pre_hook=zero), ["n"], rules="BLOCK <= n")(total)[grid](
        x, result, 100
    )
    tuned = exported(folder)
    pruning = {"early_config_prune": lambda found, named, **_: found}
    with pytest.raises(ValueError, match="needs config_hook="):
        tuned.autotune(["n"], prune_configs_by=pruning)(total)
    with pytest.raises(ValueError, match="needs prune_configs_by="):
        tuned.autotune(["n"], config_hook=zero)(total)
    tuned.autotune(["n"], config_hook=zero, prune_configs_by=pruning)(total)[grid](x, result, 100)
    assert result.item() == 100
    with pytest.raises(tiletune.NoResultError):
        tiletune.export(format="c-header")


def test_a_dtype_that_was_not_tuned_sees_one_launch(folder):
    pruning = {"early_config_prune": lambda found, named, **_: found[: 2 + named["n"] // 100]}
    kernel = adder(8, 16, 128, prune_configs_by=pruning)
    assert all(adds_once(kernel, n) for n in (50, 500))
    tuned = exported(folder)
    assert len(tuned.configs("add_to")) == 3
    shipped = tuned.autotune(["n"], prune_configs_by=pruning, do_bench=time_by_block)(add_to)
    assert adds_once(shipped, 500, torch.float16)


@pytest.mark.parametrize("key", [["n"], []])
def test_pruning_holds_for_the_only_config(folder, key):
    pruning = {"early_config_prune": dividing}
    summed(
        autotune(configs(16, 256), key, pruning, do_bench=time_by_block)(sum_blocks),
        torch.ones(1024),
    )
    tuned = exported(folder)
    assert tuned.configs("sum_blocks") == configs(256, 16)[: 1 + len(key)]
    shipped = tuned.autotune(key, prune_configs_by=pruning)(sum_blocks)
    assert [summed(shipped, torch.ones(n)) for n in (1024, 400, 512)] == [1024, 400, 512]
    with pytest.raises(ValueError, match="Pruning refuses every config"):
        summed(shipped, torch.ones(7))


def test_an_untuned_size_gets_a_config_that_has_passed_at_sizes_like_it(folder):
    kernel = autotune(configs(32, 64, 128), ["n"], do_bench=time_by_block)(unmasked_double)
    for n in (128, 256):
        kernel[grid](torch.randn(n), torch.empty(n), n)
    shipped = exported(folder).autotune(["n"])(unmasked_double)
    for n, block in {256: 128, 640: 128, 192: 64, 64: 64, 160: 32}.items():
        x, pool = torch.randn(n), torch.zeros(1024)
        shipped[grid](x, pool[:n], n)
        assert shipped.best_config.kwargs == {"BLOCK": block}
        assert torch.equal(pool, torch.cat([2 * x, torch.zeros(1024 - n)]))


def test_a_winner_that_has_passed_at_a_ragged_size_serves_all(folder):
    assert all(adds_once(adder(32, 64, 128), n) for n in (256, 1000))
    shipped = exported(folder).autotune(["n"])(add_to)
    for n in (192, 160, 3001):
        assert adds_once(shipped, n)
        assert shipped.best_config.kwargs == {"BLOCK": 128}


def test_an_untuned_size_is_ranked_by_its_alignment(folder):
    assert adds_once(adder(32, 64), 200)
    tuned = exported(folder)
    (selector,) = tuned.KERNELS["add_to"]["selectors"]
    selector |= {"tree": ((0,), 16, 0, [0], [1]), "proven": {0: [], 1: []}}
    x = torch.ones(1)
    assert [tuned.rank("add_to", {"x": x, "y": x, "n": n}) for n in (48, 50)] == [[0, 1], [1, 0]]
