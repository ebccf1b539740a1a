"""What is measured, and what is taken from the database."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl

import tiletune
from tests.command import call
from tests.conftest import ROOT
from tests.tuner.triton.interpreted.kernels import (
    add_to,
    adder,
    adds_once,
    configs,
    count,
    grid,
    statuses,
)
from tiletune.triton import autotune, room


def many():
    return [triton.Config({"BLOCK": b}, num_warps=w) for b in (64, 128, 256) for w in (1, 2, 4, 8)]


def test_only_an_added_config_is_measured():
    for blocks, trials, runs in [
        ((16, 32), 2, 1),
        ((16, 32), 2, 1),
        ((32, 16), 2, 1),
        ((16, 128, 32), 3, 2),
        ((16, 128), 3, 2),
        ((16, 32), 3, 3),
    ]:
        kernel = adder(*blocks)
        assert adds_once(kernel)
        assert kernel.best_config in kernel.configs
        assert (count(), len(tiletune.runs())) == (trials, runs)


def test_a_list_that_gains_a_parameter_keeps_its_trials():
    adds_once(adder(16, 32))
    adds_once(adder(16, 32, (64, 0)))
    assert count() == 3


def test_dtypes_and_specialisations_are_told_apart_and_other_values_are_not():
    kernel, x = autotune(configs(64, 128), [])(add_to), torch.ones(200)
    calls = [(x, 64), (x, 96), (x, 50), (x, 51), (x, 1), (x[1:], 64), (x.half(), 64)]
    for tensor, n in calls:
        kernel[grid](tensor, tensor.clone(), n)
    assert sorted((e.setup.problem.dtype, e.setup.variant) for e in tiletune.runs()) == [
        ("f16", "aligned"),
        ("f32", "aligned"),
        ("f32", "one=n"),
        ("f32", "unaligned=n"),
        ("f32", "unaligned=x_ptr"),
    ]


def test_an_edit_counts_and_a_comment_or_a_move_does_not(folder, script_kernel):
    text = (
        "import triton, triton.language as tl\nSTEP = tl.constexpr({})\n{}"
        "@triton.jit\ndef step(x):\n    return x + STEP\n"
        "@triton.jit\ndef bump(x_ptr, BLOCK: tl.constexpr):\n{}"
        "    tl.store(x_ptr, step(tl.load(x_ptr)))\n"
    )
    for parts, trials in [((1, "", ""), 2), ((1, "\n\n", "    # Why.\n"), 2), ((2, "", ""), 4)]:
        x = torch.zeros(1)
        autotune(configs(1, 2), [])(script_kernel(text.format(*parts)).bump)[(1,)](x)
        assert (x.item(), count(include_stale=True)) == (parts[0], trials)


@pytest.fixture
def script_kernel(folder):
    import runpy
    from types import SimpleNamespace

    def load(text):
        path = folder / f"script{len(list(folder.glob('*.py')))}.py"
        path.write_text(text)
        return SimpleNamespace(**runpy.run_path(str(path)))

    return load


def test_new_sizes_cost_a_few_trials():
    kernel, sizes = autotune(many(), ["n"])(add_to), (100, 120, 90, 110)
    assert all(adds_once(kernel, n) for n in sizes)
    assert [count(shape=str(n)) for n in sizes] == [12, 8, 6, 5]


def test_the_search_goes_outward_from_the_list_under_rules_and_budget():
    space = {"BLOCK": [16, 32, 64, 128, 256], "num_warps": [2, 4]}
    options = {"space": space, "rules": ["BLOCK <= 2 * n"]}
    assert adds_once(adder(16, budget=4, **options))
    assert count() == 4
    assert tiletune.trials()[0].config["BLOCK"] == 16
    kernel = adder(16, **options)
    assert adds_once(kernel)
    assert count() == 8
    assert max(each.config["BLOCK"] for each in tiletune.trials()) == 128
    assert isinstance(kernel.best_config, triton.Config)


def test_a_space_needs_no_list_and_is_pruned_as_a_list_is():
    def prune(found, named, **_):
        return [each for each in found if each.kwargs["BLOCK"] < named["n"]]

    options = {"space": {"BLOCK": [32, 64, 128]}, "prune_configs_by": {"early_config_prune": prune}}
    assert adds_once(autotune([], ["n"], **options)(add_to))
    assert set(statuses()) == {(32, 0), (64, 0)}


def test_serve_measures_nothing_and_avoids_what_was_wrong_elsewhere(monkeypatch, folder, said):
    blocks = 8, (256, 1), 128
    with monkeypatch.context() as patch:
        patch.setenv("TILETUNE_MODE", "Serve")
        assert adds_once(adder(*blocks))
        assert "Nothing is stored" in said()[0]
        assert list(folder.iterdir()) == []
    adds_once(adder(*blocks))
    monkeypatch.setenv("TILETUNE_MODE", "serve")
    kernel = adder((256, 1), 8, 128)
    for n in (100, 777):
        assert adds_once(kernel, n)
        assert kernel.best_config.kwargs == {"BLOCK": 128}
    assert count() == 3


def test_recorded_calls_are_tuned_offline_and_then_known(monkeypatch, folder):
    def kernel():
        return adder(16, (256, 1), 128, reference=lambda x, y: x + y)

    with monkeypatch.context() as patch:
        patch.setenv("TILETUNE_MODE", "record")
        assert all(adds_once(kernel(), n) for n in (100, 300, 100))
    assert len(list((folder / "tiletune.calls").iterdir())) == 2
    assert not (folder / "tiletune.db").exists()
    tuned = call("tune", "tiletune.calls")
    assert tuned.returncode == 0, tuned.stderr
    assert tuned.stdout.count("2 ok") == 2
    later = kernel()
    assert adds_once(later, 300)
    assert later.best_config.kwargs == {"BLOCK": 128}
    assert (count(), len(tiletune.runs())) == (6, 2)
    for command in ("best", "runs", "report", "export"):
        assert call(command).returncode == 0


def test_threads_that_meet_a_new_call_together_tune_it_once():
    kernel, together = adder(32, 64), threading.Barrier(6)

    def work(number):
        together.wait()
        return adds_once(kernel, 100 + number % 2)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))
    assert (count(), len(tiletune.runs())) == (4, 2)


def test_a_call_with_no_data_settles_nothing():
    kernel = autotune(configs(32, 64), [])(add_to)
    kernel[grid](torch.ones(0), torch.ones(0), 0)
    assert adds_once(kernel, 96)
    assert count() == 2


@pytest.mark.parametrize("text", ["", "not a database, and longer than its header would be" * 9])
def test_a_database_that_cannot_be_opened_costs_one_warning(text, folder, said):
    path = folder / "tiletune.db"
    path.write_text(text) if text else path.mkdir()
    kernel = adder(8, 128)
    for n in (100, 200):
        assert adds_once(kernel, n)
        assert kernel.best_config is kernel.configs[1]
    (warning,) = said()
    assert "only until this process ends" in warning
    assert path.is_dir() or path.read_text() == text


def test_a_library_may_write_and_clear_the_cache():
    kernel, own = adder(8, 128), triton.Config({"BLOCK": 64})
    adds_once(kernel)
    (key,) = kernel.cache
    assert key == (100, "torch.float32", "torch.float32")
    kernel.cache[key] = own
    assert adds_once(kernel)
    assert kernel.best_config is own
    kernel.cache.clear()
    assert adds_once(kernel)
    assert kernel.best_config is kernel.configs[1]


def test_heuristics_keywords_and_dtypes_as_parameters(capsys, monkeypatch):
    listed = [triton.Config({"KIND": kind, "HINT": None}) for kind in (tl.float32, tl.float64)]

    @triton.heuristics({"HAS_BIAS": lambda named: named["bias"] is not None})
    @autotune(listed, ["n"], reference=lambda x, gain: x * gain)
    @triton.heuristics({"BLOCK": lambda named: triton.next_power_of_2(named["n"])})
    @triton.jit
    def gained(
        x, out, bias, n, KIND: tl.constexpr, HINT: tl.constexpr, HAS_BIAS: tl.constexpr,
        BLOCK: tl.constexpr, gain=3,
    ):  # fmt: skip
        at = tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at < n).to(KIND) * gain, at < n)

    monkeypatch.setattr(triton.knobs.autotuning, "print", True)
    x, out = torch.randn(50), torch.empty(50)
    gained[(1,)](n=50, out=out, x=x, bias=None)
    torch.testing.assert_close(out, 3 * x)
    assert {each.config["KIND"] for each in tiletune.trials()} == {"<fp32>", "<fp64>"}
    assert "measured 2 configs of gained" in capsys.readouterr().out
    with pytest.raises(ValueError, match="Conflicting meta-parameters: KIND"):
        gained[(1,)](x, out, None, 50, KIND=tl.float16)


def test_serve_says_so_when_every_config_has_been_wrong(monkeypatch, said):
    kernel = adder((64, 1), (128, 1), reference=lambda x, y: x + y)
    with pytest.raises(tiletune.NoResultError):
        adds_once(kernel)
    monkeypatch.setenv("TILETUNE_MODE", "serve")
    with pytest.raises(tiletune.NoResultError, match="Nothing was launched"):
        adds_once(kernel, 200)
    monkeypatch.setattr(room, "host_bytes", lambda: 0)
    adds_once(kernel, 300)
    assert "HAS BEEN WRONG" in said()[-1]


def test_a_call_that_commit_ef2890b_recorded_is_tuned():
    """It sums 96 elements by whole blocks of 16, 32 or 64, under a rule and with a reference."""
    if sys.version_info[:2] != (3, 11):
        pytest.xfail("the file holds functions of Python 3.11")
    assert call("tune", ROOT / "tests/compatibility/released/total.call").returncode == 0
    assert statuses() == {(16, 0): "ok", (32, 0): "ok", (64, 0): "wrong_result"}
