"""What is checked, and what the caller's tensors see."""

import pytest
import torch
import triton
import triton.language as tl

import tiletune
from tests.tuner.triton.interpreted.kernels import (
    add_to,
    adder,
    adds_once,
    configs,
    count,
    grid,
    scale,
    statuses,
    time_by_block,
    total,
)
from tiletune.triton import autotune


def test_trials_do_not_corrupt_data_in_place_as_stock_trials_do(said):
    assert not adds_once(triton.autotune(configs(32, 64), ["n"], do_bench=time_by_block)(add_to))
    assert adds_once(autotune(configs(32, 64), ["n"])(add_to))
    assert {each.setup.device_kind for each in tiletune.trials()} == {"emulated"}
    assert said() == []


def test_a_wrong_config_is_named_and_never_wins(said):
    kernel = adder(16, (128, 1), 32)
    assert adds_once(kernel)
    assert kernel.best_config is kernel.configs[2]
    assert statuses() == {(16, 0): "ok", (128, 1): "wrong_result", (32, 0): "ok"}
    (warning,) = said()
    assert "BUG=1 gives a wrong result" in warning
    assert "1 of 100 elements are wrong; the worst, at [99]" in warning
    assert kernel.configs_timings[kernel.configs[1]] == [float("inf")] * 3


def test_the_reference_outranks_the_first_config():
    assert adds_once(adder((128, 1), (64, 1), 16, reference=lambda x, y: x + y))
    assert statuses() == {(128, 1): "wrong_result", (64, 1): "wrong_result", (16, 0): "ok"}


def in_place(x, y):
    y += x


@pytest.mark.parametrize("reference", [in_place, lambda **all: {"y": all["x_ptr"] + all["y_ptr"]}])
def test_forms_of_reference(reference):
    assert adds_once(adder((128, 1), 64, reference=reference))
    assert statuses() == {(128, 1): "wrong_result", (64, 0): "ok"}


def test_nothing_is_launched_if_the_reference_refuses_every_config():
    x, y = torch.ones(100), torch.ones(100)
    for _ in range(2):
        with pytest.raises(tiletune.NoResultError, match="2 of 2 ended in wrong_result"):
            adder(64, 128, reference=lambda x, y: x - y)[grid](x, y, 100)
    assert y.eq(1).all()
    assert len(tiletune.runs()) == 1


def test_a_majority_overrules_the_first_config_once_and_for_all(said):
    for _ in range(2):
        assert adds_once(adder((128, 1), 16, 32, 64))
        assert statuses() == {(128, 1): "wrong_result", (16, 0): "ok", (32, 0): "ok", (64, 0): "ok"}
        assert count() == 4
    assert "BUG=1,num_warps=4,num_stages=3 gives a wrong result" in said()[0]


def test_strides_are_kept_and_an_output_that_was_right_already_hides_nothing():
    listed = [triton.Config({"BLOCK": 16, "SKIP": skip}) for skip in (0, 16)]
    x = torch.randn(64, 9)[:, 1:4].T
    out = (2 * x).contiguous()
    autotune(listed, ["rows", "columns"])(scale)[(3,)](x, out, 3, 64, *x.stride())
    assert torch.equal(out, 2 * x)
    assert {e.config["SKIP"]: e.status for e in tiletune.trials()} == {0: "ok", 16: "wrong_result"}


def test_two_names_for_one_tensor_stay_one_tensor():
    x = torch.ones(100)
    adder(32, 64, reference=lambda x: {"y": 2 * x})[grid](x, x, 100)
    assert x.eq(2).all()
    assert set(statuses().values()) == {"ok"}


def test_sums_in_another_order_pass_and_reset_to_zero_leaves_the_caller_alone():
    x, result = torch.rand(1000), torch.full((1,), 5.0)
    kernel = autotune(configs(64, 256, 1024), ["n"], reset_to_zero=["sum_ptr"])(total)
    kernel[grid](x, result, 1000)
    torch.testing.assert_close(result[0], 5 + x.sum())
    assert set(statuses().values()) == {"ok"}


def test_a_configs_hook_runs_before_every_launch():
    listed = configs(64, 256, pre_hook=lambda named: named["sum_ptr"].zero_())
    x, result = torch.rand(300), torch.full((1,), 5.0)
    kernel = autotune(listed, ["n"], reference=lambda x: x.sum())(total)
    for _ in range(2):
        kernel[grid](x, result, 300)
        torch.testing.assert_close(result[0], x.sum())


def test_a_config_that_faults_hangs_or_overruns_leaves_this_process_running(said):
    assert adds_once(adder((128, 5), 64, (128, 2), (128, 3), (128, 4), timeout=2))
    assert statuses() == {
        (128, 5): "compile_failed",
        (64, 0): "ok",
        (128, 2): "wrong_result",
        (128, 3): "runtime_failed",
        (128, 4): "timeout",
    }
    (summary,) = said()
    assert "Left out 3 of 5 configs" in summary
    assert all(each in summary for each in ("wrote outside 'y_ptr'", "faults", "takes too long"))


def test_what_no_child_can_take_is_tuned_here_with_one_warning(said):
    import threading

    lock = threading.Lock()

    def reference(x, y):
        with lock:
            return x + y

    kernel = adder((128, 1), 64, reference=reference)
    assert adds_once(kernel, 100)
    assert adds_once(kernel, 200)
    assert sum("is tuned in this process" in each for each in said()) == 1
    assert statuses(shape="200") == {(128, 1): "wrong_result", (64, 0): "ok"}


def test_the_interpreters_bfloat16_is_never_held_against_a_config(folder, said):
    kernel = adder(32, 64, reference=lambda x, y: x + y)
    adds_once(kernel, dtype=torch.bfloat16)
    assert kernel.best_config is kernel.configs[0]
    assert "computes bfloat16 wrongly" in said()[0]
    assert not (folder / "tiletune.db").exists()


@triton.jit
def by_whole_blocks(x_ptr, out_ptr, n, BLOCK: tl.constexpr, WORK: tl.constexpr):
    """A block that does not divide `n` drops the tail."""
    sums = tl.zeros((BLOCK,), tl.float32)
    for step in range(n // BLOCK):
        at = step * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(x_ptr + at)
        sums += values
        if WORK == "mask":
            tl.store(out_ptr + at, values > 2)
        if WORK == "clamp":
            tl.store(x_ptr + at, tl.minimum(values, 9.0))
    if WORK == "sum":
        tl.store(out_ptr, tl.sum(sums))


def with_a_peak():
    return torch.rand(96).index_fill_(0, torch.tensor(3), 5.0)


@pytest.mark.parametrize(
    ("work", "x", "out", "reference"),
    [
        ("sum", torch.zeros(96), torch.zeros(1), None),
        ("sum", torch.full((96,), torch.nan), torch.zeros(1), lambda x: x.sum()),
        ("mask", with_a_peak(), torch.zeros(96, dtype=torch.bool), lambda x: x > 2),
        ("mask", with_a_peak(), torch.zeros(96, dtype=torch.int32), None),
        ("clamp", with_a_peak(), torch.zeros(1), None),
    ],
)
def test_data_on_which_all_configs_agree_hides_no_dropped_tail(work, x, out, reference):
    kernel = autotune(configs(16, 32, 64), ["n"], reference=reference)(by_whole_blocks)
    kernel[(1,)](x, out, 96, WORK=work)
    assert statuses() == {(16, 0): "ok", (32, 0): "ok", (64, 0): "wrong_result"}


def test_a_sum_that_cancels_is_right_and_a_dropped_tail_is_not():
    x = torch.randn(96) * 1e3
    kernel = autotune(configs(8, 32, 64), ["n"], reference=lambda x: x.double().sum())
    kernel(by_whole_blocks)[(1,)](x - x.mean(), torch.ones(1), 96, WORK="sum")
    assert statuses() == {(8, 0): "ok", (32, 0): "ok", (64, 0): "wrong_result"}


def test_zeros_written_beside_a_slice_of_zeros_are_a_stray_write():
    @autotune(configs(16, 32, 64), ["n"])
    @triton.jit
    def padded_copy(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
        for start in range(0, n, BLOCK):
            at = start + tl.arange(0, BLOCK)
            tl.store(out_ptr + tl.program_id(0) * 64 + at, tl.load(x_ptr + at, at < n, 0.0))

    padded_copy[(2,)](torch.randn(48), torch.zeros(2, 64)[:, :48], 48)
    failed = tiletune.trials(status="wrong_result")
    assert {e.config["BLOCK"]: e.mismatch.kind for e in failed} == {32: "stray", 64: "stray"}


def test_what_the_reference_calls_and_closes_over_counts():
    def shifted(by):
        def helper(x, y):
            return x + y + by

        return adder(64, 128, reference=lambda x, y: helper(x, y))

    with pytest.raises(tiletune.NoResultError, match="This verdict is stored"):
        adds_once(shifted(1))
    assert adds_once(shifted(0))
