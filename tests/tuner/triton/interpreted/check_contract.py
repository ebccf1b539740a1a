"""What holds on every path: one launch, nothing that is known to do harm, and one config a key."""

import ctypes
import fcntl
import logging
import os
import threading
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from torch.overrides import TorchFunctionMode

import tiletune
from tests.tuner.triton.interpreted.kernels import (
    add_to,
    adder,
    adds_once,
    configs,
    count,
    dividing,
    grid,
    statuses,
    sum_blocks,
    summed,
    time_by_block,
)
from tiletune.triton import autotune, install, measuring, room


@pytest.fixture
def launches(monkeypatch):
    """The arguments of each launch in this process, as they were before it."""
    seen, interpreted = [], type(add_to)
    run = interpreted.run

    def noting(function, *args, warmup, **kwargs):
        if not warmup:
            seen.append([(e.data_ptr(), e.clone()) for e in args if isinstance(e, torch.Tensor)])
        return run(function, *args, warmup=warmup, **kwargs)

    monkeypatch.setattr(interpreted, "run", noting)
    return seen


def test_an_integer_that_looks_like_an_address_is_only_an_integer(launches):
    @autotune(configs(32, 64), ["n"], reference=lambda x: x + 1)
    @triton.jit
    def bump(x, seed, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(x + at, tl.load(x + at, at < n) + 1 + 0 * tl.load(seed), at < n)

    x = torch.zeros(128)
    bump[grid](x, torch.tensor([1_798_708_376_000]), 128)
    assert x.eq(1).all()
    assert (len(launches), set(statuses().values())) == (1, {"ok"})


@triton.jit
def bump_through(table, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    target = tl.load(table).to(tl.pointer_type(tl.float32)) + at
    tl.store(target, tl.load(target, at < 8) + 1, at < 8)


def low_memory():
    """Where CUDA's stream-ordered allocator puts its memory."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    address = libc.mmap(ctypes.c_void_p(0x302000000), 4096, 3, 0x22, -1, ctypes.c_long(0))
    assert address < 2**40
    return torch.frombuffer((ctypes.c_float * 8).from_address(address), dtype=torch.float32)


@pytest.mark.parametrize("make", [lambda: torch.zeros(8), low_memory])
def test_behind_a_table_of_pointers_nothing_is_timed(make, said):
    x = make()
    kernel = autotune(configs(8, 16), [], rules="BLOCK > 8")(bump_through)
    for _ in range(2):
        kernel[(1,)](torch.tensor([x.data_ptr()]))
    assert x.eq(2).all()
    assert kernel.best_config is kernel.configs[1]
    (summary,) = said()
    assert "is unchecked" in summary
    assert "addresses of other tensors" in summary


@pytest.mark.parametrize("options", [None, {"restore_value": ["table"]}])
def test_triton_takes_a_table_of_pointers_if_the_kernel_was_written_for_it(options, said):
    install()
    decorate = autotune if options else triton.autotune
    kernel = decorate(configs(8, 16), [], do_bench=time_by_block, **options or {})(bump_through)
    x = torch.zeros(8)
    kernel[(1,)](torch.tensor([x.data_ptr()]))
    assert len(kernel.configs_timings) == 2
    assert "Triton's own autotuner takes it" in said()[0]


@triton.jit
def unmasked_copy(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, tl.load(x_ptr + at, at < n, 0.0))


@pytest.mark.parametrize("is_slice", [False, True])
def test_no_config_is_launched_if_all_write_out_of_bounds(is_slice, launches, monkeypatch):
    y = torch.zeros(256)[:50] if is_slice else torch.zeros(50)

    def call(blocks, n=50):
        autotune(configs(*blocks), ["n"])(unmasked_copy)[grid](torch.rand(n), y, n)

    with pytest.raises(tiletune.NoResultError, match="wrote outside 'y_ptr'"):
        call((64, 128))
    with pytest.raises(tiletune.NoResultError, match="wrote outside 'y_ptr'"):
        call((64,))
    monkeypatch.setenv("TILETUNE_MODE", "serve")
    with pytest.raises(tiletune.NoResultError, match="wrote outside 'y_ptr'"):
        call((64, 128), 40)
    monkeypatch.setattr(measuring, "admits_child", lambda _: False)
    with pytest.raises(tiletune.NoResultError, match="written out of bounds for some call"):
        call((64, 128), 40)
    assert launches == []


def test_a_failure_of_tuning_itself_launches_no_config_that_is_known_to_fault(monkeypatch, said):
    assert adds_once(adder((128, 2), 64, 32))
    monkeypatch.setattr(measuring.CallTuner, "measure", lambda _: 1 / 0)
    kernel = adder((128, 2), 64, 32)
    assert adds_once(kernel, 50)
    assert kernel.best_config is not kernel.configs[0]
    assert "ZeroDivisionError" in said()[-1]


def test_a_kernel_may_read_far_beyond_its_slice():
    @autotune(configs(8, 16), [])
    @triton.jit
    def last_row(first_row, out, step, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(first_row + step + at, at < 8), at < 8)

    rows, out = torch.zeros(2, 1 << 25), torch.empty(8)
    rows[1, :8] = 3
    last_row[(1,)](rows[0, :8], out, 1 << 25)
    assert out.eq(3).all()


def test_one_key_has_one_config_in_every_process():
    def by_size(launch, quantiles):
        """The small block is the faster for a size that is no multiple of 16."""
        (ms, *_) = time_by_block(launch, quantiles)
        return [1 / ms if Path("ragged").exists() else ms] * 3

    def chosen(*sizes):
        kernel, blocks = autotune(configs(8, 32, 128), [], do_bench=by_size)(add_to), set()
        for n in sizes:
            Path("ragged").touch() if n % 16 else Path("ragged").unlink(missing_ok=True)
            assert adds_once(kernel, n)
            blocks.add(kernel.best_config.kwargs["BLOCK"])
        return blocks

    assert chosen(64, 50) == chosen(1, 50, 64) == {128}
    assert (count(variant="aligned"), count()) == (3, 5)


def test_a_new_specialisation_gets_another_config_only_if_the_keys_fails():
    kernel = autotune(configs(1, 2, 32), [], do_bench=time_by_block)(sum_blocks)
    assert summed(kernel, torch.ones(64)) == 64
    assert kernel.best_config is kernel.configs[2]
    assert summed(kernel, torch.ones(50)) == 50
    assert kernel.best_config is kernel.configs[1]
    assert summed(kernel, torch.ones(96)) == 96
    assert kernel.best_config is kernel.configs[2]


def test_pruning_holds_for_an_argument_that_the_key_leaves_out():
    pruning = {"early_config_prune": dividing}
    kernel = autotune(configs(8, 16, 64), [], pruning, do_bench=time_by_block)(sum_blocks)
    for n, block in [(128, 64), (48, 16), (192, 64), (48, 16)]:
        assert summed(kernel, torch.ones(n)) == n
        assert kernel.best_config.kwargs == {"BLOCK": block}
    with pytest.raises(Exception, match="after pruning"):
        summed(autotune(configs(64), ["n"], pruning)(sum_blocks), torch.ones(48))


def test_words_in_the_source_set_no_precision():
    x = torch.rand(1000)
    x[992:] = 0.01
    kernel = autotune(configs(32, 8), ["n"], reference=lambda x: x.sum())(sum_blocks)
    assert summed(kernel, x) == pytest.approx(x.sum().item(), rel=1e-6)
    assert statuses() == {(32, 0): "wrong_result", (8, 0): "ok"}


def without_room(monkeypatch, *places):
    for place in places:
        monkeypatch.setattr(room.Room, place, lambda *_, **__: False)


def test_a_passing_lack_of_memory_changes_nothing_for_later_calls(monkeypatch, launches, said):
    x, y = torch.randn(100), torch.randn(100)
    given, wanted = [x.clone(), y.clone()], x + y
    with monkeypatch.context() as patch:
        without_room(patch, "for_child")
        adder(32, 64, (128, 1))[grid](x, y, 100)
    assert torch.equal(y, wanted)
    assert [each[1][0] == y.data_ptr() for each in launches].count(True) == 1
    assert all(
        torch.equal(a, b) for each in launches for (_, a), b in zip(each, given, strict=True)
    )
    assert "is tuned in this process" in said()[0]
    launches.clear()
    assert all(adds_once(adder(32, 64, (128, 1)), n) for n in (100, 200))
    assert len(launches) == 2
    assert all(each.verdict.checks.other_inputs for each in tiletune.best())


@pytest.mark.parametrize("reference", [None, lambda x, y: y + x.mul_(2) / 2])
def test_with_no_room_for_copies_what_is_written_is_put_back(reference, monkeypatch):
    without_room(monkeypatch, "for_child", "for_copies")
    pool, x = torch.randn(300), torch.randn(100)
    wanted, source = pool.clone(), x.clone()
    wanted[100:200] += x
    adder(32, (128, 2), 64, (128, 1), reference=reference)[grid](x, pool[100:200], 100)
    assert torch.equal(pool, wanted)
    assert torch.equal(x, source)
    assert sorted(statuses().values()) == ["ok", "ok", "wrong_result", "wrong_result"]


def test_trials_in_this_process_leave_out_what_has_faulted_at_another_size(monkeypatch):
    assert adds_once(adder(32, 64, (128, 3)))
    without_room(monkeypatch, "for_child")
    assert adds_once(adder(32, 64, (128, 3)), 50)
    assert set(statuses(shape="50")) == {(32, 0), (64, 0)}


def test_with_no_room_at_all_tuning_waits_for_a_later_call(monkeypatch, launches, said):
    kernel = adder(32, 64)
    with monkeypatch.context() as patch:
        without_room(patch, "for_child", "for_copies", "for_saving")
        assert adds_once(kernel)
    assert "will be tuned at a later call" in said()[0]
    assert adds_once(kernel)
    assert (len(launches), count(), kernel.best_config) == (2, 2, kernel.configs[1])


def held_locks():
    """Those of this test run, by any process; and the one between threads."""
    held = ["thread"] * measuring._child_turn.locked()
    for folder in Path(os.environ["TILETUNE_LOCKS"]).iterdir():
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            held.append(folder.name)
        os.close(descriptor)
    return held


@pytest.mark.parametrize("places", [(), ("for_child",)])
def test_no_lock_is_held_while_the_stream_may_wait_for_another_rank(places, monkeypatch):
    held = []

    class Watching(TorchFunctionMode):
        """On a GPU these calls wait for the stream, and so for any receive that is queued."""

        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("copy_", "cpu", "item", "equal", "tolist", "__int__"):
                held.append(held_locks())
            return function(*args, **kwargs or {})

    without_room(monkeypatch, *places)
    x, y = torch.randn(100), torch.randn(100)
    with Watching():
        adder(32, 64)[grid](x, y, 100)
    assert count() == 2
    assert held
    assert not any(held)


def test_a_tuner_that_is_stopped_only_puts_tuning_off(monkeypatch, said):
    monkeypatch.setattr(measuring, "_PATIENCE", replace(measuring._PATIENCE, lock_seconds=0.2))
    lock = Path(os.environ["TILETUNE_LOCKS"], "tiletune-lock-host")
    lock.mkdir(exist_ok=True)
    descriptor, kernel = os.open(lock, os.O_RDONLY), adder(32, 64)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        assert adds_once(kernel)
    finally:
        os.close(descriptor)
    assert "Gave up after 0.2 s" in said()[0]
    assert adds_once(kernel)
    assert count() == 2


def test_a_kernel_has_one_summary_however_many_sizes_and_configs(said, caplog):
    kernel = adder(16, 32, (64, 1), (128, 1), (256, 1), reference=lambda x, y: x + y)
    assert all(adds_once(kernel, n) for n in (100, 200, 300))
    (summary,) = said()
    assert summary.startswith("tiletune: add_to: the answer that you get was checked against the")
    assert "Left out 3 of 5 configs" in summary
    assert len(summary.splitlines()) == 3
    with caplog.at_level(logging.INFO, "tiletune"):
        adds_once(adder(16, 32))
    assert "was checked against the other configs" in caplog.messages[-1]


def test_a_thread_that_tunes_holds_no_other_threads_known_call_up(monkeypatch):
    known, tuning, done = adder(32, 64), threading.Event(), threading.Event()
    adds_once(known)
    measure = measuring.CallTuner.measure

    def after_the_other(tuner):
        tuning.set()
        assert done.wait(60)
        measure(tuner)

    monkeypatch.setattr(measuring.CallTuner, "measure", after_the_other)
    other = threading.Thread(target=lambda: tuning.wait(60) and adds_once(known) and done.set())
    other.start()
    assert adds_once(known, 200)
    assert count(shape="200") == 2


def test_a_config_that_does_harm_under_a_key_is_dropped_for_all_of_it():
    def copied(kernel, n):
        pool = torch.zeros(n + 64)
        kernel[grid](torch.ones(n), pool[:n], n)
        return pool.sum().item() == n, kernel.best_config.kwargs["BLOCK"]

    def new_kernel():
        return autotune(configs(4, 8, 64), [], do_bench=time_by_block)(unmasked_copy)

    kernel = new_kernel()
    assert [copied(kernel, n)[1] for n in (128, 40, 48, 128)] == [64, 8, 8, 8]
    assert copied(new_kernel(), 48) == (True, 8)


def test_one_bad_call_does_not_bar_the_good_ones_after_it():
    kernel = adder(32, 64)
    for _ in range(2):
        with pytest.raises(tiletune.NoResultError, match="wrote outside"):
            kernel[grid](torch.ones(100), torch.ones(90), 100)
    assert len(tiletune.runs()) == 1
    assert adds_once(kernel)
    assert set(statuses().values()) == {"ok"}


def test_with_no_room_at_all_triton_takes_a_kernel_that_restores_its_values(monkeypatch, said):
    without_room(monkeypatch, "for_child", "for_copies", "for_saving")
    kernel = adder(32, 64, restore_value=["y_ptr"])
    assert adds_once(kernel)
    assert kernel.best_config is kernel.configs[1]
    assert "Triton's own autotuner takes it" in said()[0]
