"""At a size that is not stored, `serve` checks its prediction, and capture takes the safest."""

from dataclasses import replace

import pytest
import torch
import triton

import tiletune
from tests.tuner.triton.interpreted.kernels import (
    add_to,
    adder,
    adds_once,
    configs,
    count,
    grid,
    sum_blocks,
    summed,
    time_by_block,
    unmasked_double,
)
from tiletune.triton import autotune, checking, choosing, install, measuring, room


@pytest.fixture(autouse=True)
def _in_this_process(request, monkeypatch):
    """Each write out of bounds costs a new child, so only one test has them."""
    if "with_child" not in request.fixturenames:
        monkeypatch.setattr(measuring, "admits_child", lambda _: False)


@pytest.fixture
def with_child():
    pass


@pytest.fixture
def serve(monkeypatch):
    return lambda: monkeypatch.setenv("TILETUNE_MODE", "serve")


@pytest.fixture
def checks(monkeypatch):
    """The blocks that each check has tried, and how they fared."""
    seen, measure = [], checking.CallChecker.measure

    def noting(checker):
        measure(checker)
        seen.append({each.config["BLOCK"]: each.status for each in checker.trials})

    monkeypatch.setattr(checking.CallChecker, "measure", noting)
    return seen


def doubler(*blocks, key=("n",), **options):
    return autotune(configs(*blocks), key, do_bench=time_by_block, **options)(unmasked_double)


def summer(*blocks, decorate=autotune, **options):
    return decorate(configs(*blocks), ["n"], do_bench=time_by_block, **options)(sum_blocks)


def block_that_doubles(kernel, n):
    """Asserts that the answer is right, and that nothing beside it is written."""
    x, pool = torch.randn(1024)[:n], torch.ones(1024)
    kernel[grid](x, pool[:n], n)
    assert torch.equal(pool, torch.cat([2 * x, torch.ones(1024 - n)]))
    return kernel.best_config.kwargs["BLOCK"]


@pytest.mark.usefixtures("with_child")
def test_a_prediction_that_writes_out_of_bounds_is_never_launched(serve, checks, folder, said):
    assert [block_that_doubles(doubler(32, 64, 128), n) for n in (128, 256)] == [128, 128]
    stored = (folder / "tiletune.db").read_bytes()
    serve()
    kernel = doubler(32, 64, 128)
    blocks = [block_that_doubles(kernel, n) for n in (256, 384, 192, 192, 384)]
    assert blocks == [128, 128, 64, 64, 128]
    assert checks == [{32: "ok", 128: "ok"}, {32: "ok", 128: "wrong_result", 64: "ok"}]
    (warning,) = said()
    assert "BLOCK=128" in warning
    assert "tiletune trials" not in warning
    assert (folder / "tiletune.db").read_bytes() == stored


def test_a_check_times_nothing_and_raises_if_none_passes(serve, checks):
    timed = []

    def do_bench(launch, quantiles):
        timed.append(launch)
        return time_by_block(launch, quantiles)

    kernel = autotune(configs(64, 128), ["n"], do_bench=do_bench)(unmasked_double)
    assert (block_that_doubles(kernel, 256), len(timed) > 0) == (128, True)
    serve()
    timed.clear()
    assert (block_that_doubles(kernel, 192), timed) == (64, [])
    assert checks == [{64: "ok", 128: "wrong_result"}]
    with pytest.raises(tiletune.NoResultError, match="Nothing was launched"):
        block_that_doubles(kernel, 200)
    assert block_that_doubles(kernel, 256) == 128


def test_a_reference_needs_no_second_config_and_record_checks_too(monkeypatch, checks):
    monkeypatch.setenv("TILETUNE_MODE", "record")
    kernel = summer(128, 64, 16, reference=lambda x: x.sum())
    assert [summed(kernel, torch.ones(n)) for n in (256, 192)] == [256, 192]
    assert checks == [{128: "ok"}, {128: "wrong_result", 64: "ok"}]


def test_evidence_decides_against_a_wrong_baseline(serve, checks):
    serve()
    kernel = adder(64, 128, (4, 1))
    assert adds_once(kernel)
    assert checks == [{64: "ok", 128: "ok", 4: "wrong_result"}]


def test_tiles_that_miss_the_same_remainder_do_not_outvote_one_that_fits(serve, said):
    blocks = 16, 32, 64, 128
    summed(summer(*blocks), torch.ones(256))
    serve()
    with pytest.raises(tiletune.NoResultError, match="never passed at a size like this one"):
        summed(summer(*blocks), torch.ones(400))
    install()
    assert summed(summer(*blocks, decorate=triton.autotune), torch.ones(400)) == 400
    assert "unchecked" in said()[-1]


def test_a_keys_config_is_checked_at_a_new_specialisation(serve, checks):
    assert block_that_doubles(doubler(1, 32, key=[]), 64) == 32
    serve()
    kernel = doubler(1, 32, key=[])
    assert [block_that_doubles(kernel, n) for n in (64, 7, 9, 64)] == [32, 1, 1, 1]
    assert checks == [{1: "ok", 32: "wrong_result"}]


def test_with_no_room_the_safest_config_serves_until_a_check(serve, monkeypatch, checks, said):
    block_that_doubles(doubler(64, 128), 256)
    serve()
    kernel = doubler(64, 128)
    with monkeypatch.context() as patch:
        patch.setattr(room, "host_bytes", lambda: 0)
        assert block_that_doubles(kernel, 192) == 64
    assert "checked at a later call" in said()[-1]
    assert block_that_doubles(kernel, 192) == 64
    assert checks == [{64: "ok", 128: "wrong_result"}]


@pytest.fixture
def capturing(monkeypatch):
    """The interpreter has no streams. tests/tuner/triton/stand_in_user.py captures on a driver."""

    def call(function, *arguments):
        device = replace(choosing.current_device(is_interpreted=True), is_interpreter=False)
        with monkeypatch.context() as patch:
            patch.setattr(choosing, "can_be_measured", lambda *_, **__: False)
            patch.setattr(choosing, "current_device", lambda **_: device)
            patch.setattr(choosing, "_is_capturing", lambda: True)
            return function(*arguments)

    return call


def test_capture_takes_what_has_passed_at_unlike_sizes(serve, capturing, checks, said):
    for blocks, n in [((32, 64, 128), 256), ((16, 32), 1024)]:
        assert adds_once(adder(*blocks), n)
    serve()
    said()
    kernel = adder(16, 32, 64, 128)
    for n in (512, 640):
        assert capturing(adds_once, kernel, n)
        assert kernel.best_config.kwargs == {"BLOCK": 32}
    (warning,) = said()
    assert "while a graph is captured" in warning
    assert capturing(adds_once, kernel, 48)
    assert (kernel.best_config.kwargs, checks) == ({"BLOCK": 16}, [])
    assert adds_once(kernel, 512)
    assert (kernel.best_config.kwargs, len(checks), count()) == ({"BLOCK": 32}, 1, 5)


def test_a_captured_config_that_fails_its_check_is_reported(serve, capturing, said):
    serve()
    kernel = autotune(configs((64, 1), 32, 16), ["n"])(add_to)
    assert not capturing(adds_once, kernel)
    assert adds_once(kernel)
    assert any("Capture it again" in each for each in said())
    assert capturing(adds_once, kernel, 200)
