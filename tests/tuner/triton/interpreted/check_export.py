"""`--format triton`."""

import runpy
from types import SimpleNamespace

import pytest
import torch
import triton

import tiletune
from tests.command import call
from tests.tuner.triton.interpreted.kernels import add_to, adder, adds_once, configs, grid, total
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
