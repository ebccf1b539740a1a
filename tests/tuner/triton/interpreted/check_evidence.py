"""Which configs are right: by a tolerance for each element, and with no reference by evidence."""

import pytest
import torch
import triton
import triton.language as tl

import tiletune
from tests.command import call
from tests.tuner.triton.interpreted.kernels import (
    adder,
    adds_once,
    configs,
    count,
    grid,
    one_program,
    statuses,
    sum_blocks,
    summed,
    time_by_block,
)
from tiletune.triton import autotune, install


def wrong_blocks():
    return {each.config["BLOCK"] for each in tiletune.trials(status="wrong_result")}


@triton.jit
def scores(q, k, out, depth, fill, BLOCK: tl.constexpr):
    rows, total = tl.arange(0, 32), tl.zeros((32, 32), tl.float32)
    for step in range(depth // BLOCK):
        at = step * BLOCK + tl.arange(0, BLOCK)
        left = tl.load(q + rows[:, None] * depth + at[None, :])
        total += tl.dot(left, tl.load(k + rows[None, :] * depth + at[:, None]))
    masked = tl.where(rows[:, None] >= rows[None, :], total, fill)
    tl.store(out + rows[:, None] * 32 + rows[None, :], masked)


@pytest.mark.parametrize("fill", [-1e4, -100.0])
def test_a_mask_hides_no_error(fill):
    def reference(q, k, fill):
        return torch.where(torch.ones(32, 32).tril().bool(), q.float() @ k.float().T, fill)

    q, k = torch.nn.functional.normalize(torch.randn(2, 32, 160), dim=2).half()
    kernel = autotune(configs(32, 128), ["depth"], reference=reference)(scores)
    kernel[(1,)](q, k, torch.empty(32, 32).half(), 160, fill)
    assert wrong_blocks() == {128}


@pytest.mark.parametrize("reference", [None, lambda x: x.sum()])
def test_one_infinity_approves_nothing(reference):
    x = torch.ones(80).index_fill_(0, torch.tensor(3), torch.inf)
    kernel = autotune(configs(8, 16, 64), ["n"], do_bench=time_by_block, reference=reference)
    summed(kernel(sum_blocks), x)
    assert wrong_blocks() == {64}
    assert summed(kernel(sum_blocks), torch.ones(80)) == 80


def test_a_check_that_cannot_tell_is_stored_as_unchecked(said):
    @autotune(configs(8, 16), [])
    @triton.jit
    def clip(x, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(x + at, tl.minimum(tl.load(x + at), 100))

    clip[(1,)](torch.arange(16))
    assert "did nothing would pass" in tiletune.best()[0].unchecked
    assert "is unchecked" in said()[0]


@triton.jit
def double(x, out, n, BLOCK: tl.constexpr, BUG: tl.constexpr = 0):
    """Only one block is done. Bug 1 gives NaN, and bug 2 forgets the sign."""
    at = tl.arange(0, BLOCK)
    values = tl.load(x + at, at < n)
    if BUG == 1:
        values = tl.sqrt(values - 0.5)
    if BUG == 2:
        values = tl.abs(values)
    tl.store(out + at, 2 * values, at < n)


@pytest.mark.parametrize("start", ["zeros", "filled", "right already"])
def test_a_first_config_that_leaves_elements_unwritten_loses_to_a_lone_right_one(start):
    x = torch.rand(64)
    out = {"zeros": 0 * x, "filled": 0 * x + 9, "right already": 2 * x}[start]
    autotune(configs(16, 32, 64), ["n"])(double)[(1,)](x, out, 64)
    assert torch.equal(out, 2 * x)
    assert statuses() == {(16, 0): "wrong_result", (32, 0): "wrong_result", (64, 0): "ok"}
    assert {each.mismatch.kind for each in tiletune.trials(status="wrong_result")} == {"unwritten"}


def test_nan_from_finite_inputs_loses_also_offline(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TILETUNE_MODE", "record")
        autotune(configs((64, 1), (128, 1), 256), ["n"])(double)[(1,)](*torch.rand(2, 64), 64)
    assert call("tune", "tiletune.calls").returncode == 0
    assert wrong_blocks() == {64, 128}


@pytest.mark.parametrize("reference", [None, lambda x: 2 * x])
def test_finalists_meet_other_signs_even_if_the_first_config_has_the_bug(reference):
    kernel = autotune(configs((64, 2), 128, 256), ["n"], reference=reference)(double)
    kernel[(1,)](torch.rand(64), torch.empty(64), 64)
    (wrong,) = tiletune.trials(status="wrong_result")
    assert (wrong.config["BLOCK"], wrong.mismatch.inputs) == (64, "wide-range")


def test_inputs_that_no_config_is_meant_for_do_not_count(said):
    kernel = autotune(configs((64, 2), (128, 2)), ["n"], reference=lambda x: 2 * x)(double)
    kernel[(1,)](torch.rand(64), torch.empty(64), 64)
    checks = tiletune.best()[0].verdict.checks
    assert (checks.other_inputs, checks.unchecked) == ((), "")
    assert "No finalist agrees" in checks.skipped_inputs["negative"]
    assert "and negative inputs, no finalist agrees" in said()[0]


@triton.jit
def partial_sums(x, sums, n, BLOCK: tl.constexpr, BUG: tl.constexpr = 0):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for row in range(2):
        values = tl.load(x + row * n + at, at < n - BUG, 0.0)
        tl.store(sums + row * 16 + tl.program_id(0), tl.sum(values))


@pytest.mark.parametrize("make", [torch.zeros, torch.rand])
def test_partial_sums_are_checked_by_their_totals(make, said):
    kernel = autotune(configs(64, 16, 256, (128, 1)), ["n"])(partial_sums)
    kernel[grid](torch.rand(2, 256), make(2, 16), 256)
    assert wrong_blocks() == {128}
    assert "was checked" in said()[0]


def test_equal_totals_excuse_neither_a_short_softmax_nor_a_permutation():
    @autotune(
        [
            triton.Config({"BLOCK": b, "TURN": t})
            for b, t in [(64, 0), (128, 0), (256, 0), (32, 0), (64, 1)]
        ],
        [],
    )
    @triton.jit
    def softmax(x, out, BLOCK: tl.constexpr, TURN: tl.constexpr):
        at = tl.arange(0, BLOCK)
        powers = tl.exp(tl.load(x + at, at < 64, -float("inf")))
        tl.store(out + (at + TURN) % 64, powers / tl.sum(powers), at < 64)

    softmax[(1,)](torch.randn(1024), torch.empty(64))
    assert {
        (e.config["BLOCK"], e.config["TURN"]) for e in tiletune.trials(status="wrong_result")
    } == {(32, 0), (64, 1)}


@triton.jit
def sum_through(x, workspace, out, n, BLOCK: tl.constexpr, BUG: tl.constexpr = 0):
    for step in range(n // BLOCK):
        values = tl.load(x + step * BLOCK + tl.arange(0, BLOCK))
        tl.store(workspace + step, tl.max(values) + BUG)
    at = tl.arange(0, 16)
    tl.store(out, tl.max(tl.load(workspace + at, at < n // BLOCK, -float("inf"))))


def test_scratch_may_differ_while_what_is_computed_from_it_agrees():
    kernel = autotune(configs(8, 16, 64, (32, 1)), ["n"])(sum_through)
    kernel[(1,)](torch.randn(128), torch.randn(16), torch.empty(1), 128)
    assert wrong_blocks() == {32}


@triton.jit
def split_sum(x, out, n, SPLIT: tl.constexpr, BLOCK: tl.constexpr):
    sums = tl.zeros((BLOCK,), tl.float32)
    for start in range(tl.program_id(0) * BLOCK, n, BLOCK * SPLIT):
        sums += tl.load(x + start + tl.arange(0, BLOCK))
    if SPLIT == 1:
        tl.store(out, tl.sum(sums))
    else:
        tl.atomic_add(out, tl.sum(sums))


def split(count, block, hook=None):
    return triton.Config({"SPLIT": count, "BLOCK": block}, pre_hook=hook)


def zero(named):
    named["out"].zero_()


def splits(meta):
    one_program(meta)
    return (meta["SPLIT"],)


def sums_from_any_contents(kernel):
    for leftover in (0.0, 100.0):
        out = torch.full((1,), leftover)
        kernel[splits](torch.ones(256), out, 256)
    return out.item() == 256


@pytest.mark.parametrize("reference", [None, lambda x: x.sum()])
@pytest.mark.parametrize("step", [1, -1])
def test_a_split_config_without_its_hook_never_wins(reference, step):
    listed = [split(1, 16), split(2, 16, zero), split(2, 64)][::step]
    kernel = autotune(listed, ["n"], do_bench=time_by_block, reference=reference)(split_sum)
    assert sums_from_any_contents(kernel)
    assert wrong_blocks() == {64}


def test_a_config_from_a_space_gets_the_hook_that_it_needs():
    options = {"space": {"SPLIT": [4], "BLOCK": [64]}, "rules": "SPLIT == 4 or BLOCK == 16"}
    kernel = autotune([split(1, 16), split(2, 16, zero)], ["n"], do_bench=time_by_block, **options)
    kernel = kernel(split_sum)
    assert sums_from_any_contents(kernel)
    assert (kernel.best_config.kwargs, wrong_blocks()) == ({"SPLIT": 4, "BLOCK": 64}, set())


def test_a_pass_does_not_outlive_its_hook():
    for hook, block in [(zero, 64), (None, 16)]:
        kernel = autotune([split(1, 16), split(2, 64, hook)], ["n"], do_bench=time_by_block)
        kernel = kernel(split_sum)
        assert sums_from_any_contents(kernel)
        assert kernel.best_config.kwargs["BLOCK"] == block


@triton.jit
def with_a_note(x, out, note, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, at < 8), at < 8)
    tl.store(note, 1 + BLOCK / 1024)


def noted(kernel):
    x, out = torch.rand(8), torch.zeros(8)
    kernel(with_a_note)[one_program](x, out, torch.zeros(1))
    return torch.equal(out, 2 * x)


def test_where_nothing_decides_a_decorated_kernel_raises_and_names_the_cure():
    for _ in range(2):
        with pytest.raises(
            tiletune.NoResultError, match=r"disagree.*'note'.*\n.*ignore=\["
        ) as error:
            noted(autotune(configs(8, 16), []))
    assert "reference=" in str(error.value)
    measured = sum(each.measured for each in tiletune.runs())
    assert (measured, wrong_blocks()) == (2, set())
    assert noted(autotune(configs(8, 16), [], ignore=["note"]))
    assert noted(autotune(configs(8, 16), [], atol={"note": 0.1}))
    with pytest.raises(tiletune.NoResultError):
        noted(autotune(configs(8, 16), [], atol={"out": 0.1}))


def test_a_dispute_ends_when_the_list_is_mended():
    with pytest.raises(tiletune.NoResultError, match="disagree"):
        noted(autotune(configs(8, 16), []))
    assert noted(autotune([triton.Config({"BLOCK": 8}, num_warps=e) for e in (4, 8)], []))
    assert tiletune.best()[0].unchecked == ""


def test_under_install_a_dispute_gives_stocks_config_unchecked(said):
    def library_kernel(function):
        tuned.append(triton.autotune(configs(8, 16), [], do_bench=time_by_block)(function))
        return tuned[-1]

    tuned = []
    install()
    assert noted(library_kernel)
    assert tuned[-1].best_config.kwargs == {"BLOCK": 16}
    assert "is unchecked. Its configs disagree" in said()[0]
    assert ("disagree" in tiletune.best()[0].unchecked, wrong_blocks()) == (True, set())
    install(strict=True)
    with pytest.raises(tiletune.NoResultError, match="disagree"):
        noted(lambda _: tuned[0])
    for cure in (
        {"ignore": {"with_a_note": ["note"]}},
        {"reference": {"with_a_note": lambda x: {"out": 2 * x, "note": None}}},
    ):
        install(strict=True, **cure)
        assert noted(library_kernel)
        assert not tiletune.best()[0].unchecked
    install(skip=["with_a_note"])
    before = count()
    assert noted(library_kernel)
    assert (count(), len(tuned[-1].configs_timings)) == (before, 2)


@pytest.mark.parametrize("blocks", [((128, 1), 64), (64, (128, 1))])
def test_between_two_that_work_in_place_the_one_that_skips_elements_loses(blocks):
    assert adds_once(adder(*blocks))
    assert wrong_blocks() == {128}


@triton.jit
def add_and_sum(x, residual, out, BLOCK: tl.constexpr, BUG: tl.constexpr = 0):
    """Block 16 passes its sums through `residual`. Bug 1 forgets to update it."""
    at = tl.arange(0, 16)
    sums = tl.load(x + at) + tl.load(residual + at)
    if BUG == 0:
        tl.store(residual + at, sums)
    if BLOCK == 16:
        sums = tl.load(residual + at)
    tl.store(out, tl.sum(sums))


@pytest.mark.parametrize(("first", "wrong"), [(16, set()), (32, {64})])
def test_an_input_is_scratch_only_if_what_is_stored_in_it_is_read_back(first, wrong):
    kernel = autotune(configs(first, (64, 1)), [])(add_and_sum)
    kernel[(1,)](torch.randn(16), torch.randn(16), torch.empty(1))
    assert wrong_blocks() == wrong


@triton.jit
def scale_by_group(x, scales, out, BLOCK: tl.constexpr):
    """Each scale is for 32 elements, and a smaller block steps through them too fast."""
    for step in range(64 // BLOCK):
        at = step * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at) * tl.load(scales + step))


def test_a_config_that_differs_by_what_it_reads_beyond_an_input_loses():
    listed = [triton.Config({"BLOCK": b}, num_warps=w) for b, w in [(16, 2), (16, 4), (32, 4)]]
    x, scales, out = torch.rand(64), torch.rand(2), torch.empty(64)
    autotune(listed, [])(scale_by_group)[(1,)](x, scales, out)
    assert torch.equal(out, x * scales.repeat_interleave(32))
    assert [each.mismatch.kind for each in tiletune.trials(config="BLOCK=16")] == ["stray_read"] * 2


@triton.jit
def lower_blocks(x, out, BLOCK: tl.constexpr):
    """It writes only the blocks that touch the lower triangle, so a block of 16 writes all."""
    rows, columns = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    values = tl.where(rows >= columns, tl.load(x + rows * 16 + columns), 0)
    tl.store(out + rows * 16 + columns, values, rows // BLOCK >= columns // BLOCK)


@pytest.mark.parametrize(
    ("blocks", "zeroed", "wrong"),
    [((8, 4), (), set()), ((16, 4), (), {4}), ((4, 16), (), {4}), ((16, 4), ["out"], set())],
)
def test_zeros_are_relied_on_only_if_all_configs_do_or_the_caller_says_so(blocks, zeroed, wrong):
    kernel = autotune(configs(*blocks), [], reset_to_zero=zeroed)(lower_blocks)
    kernel[(1,)](torch.rand(16, 16), torch.zeros(16, 16))
    assert wrong_blocks() == wrong


def test_a_type_that_a_config_names_sets_the_tolerance():
    @autotune([triton.Config({"KIND": each}) for each in (tl.float32, tl.float16)], [])
    @triton.jit
    def square(x, out, KIND: tl.constexpr):
        values = tl.load(x + tl.arange(0, 64)).to(KIND)
        tl.store(out + tl.arange(0, 64), values * values)

    square[(1,)](torch.rand(64), torch.empty(64))
    assert (count(status="ok"), tiletune.best()[0].unchecked) == (2, "")


def test_floats_that_decide_an_address_are_not_made_up(said):
    @autotune(configs(16, 32), ["n"])
    @triton.jit
    def histogram(x, bins, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(bins + (8 * tl.load(x + at)).to(tl.int32), 1)

    x, bins = torch.rand(64), torch.zeros(8, dtype=torch.int32)
    histogram[grid](x, bins, 64)
    assert bins.tolist() == torch.histc(x, 8, 0, 1).tolist()
    assert (wrong_blocks(), said()) == (set(), [])


@triton.jit
def padded_max(x, out, n, BLOCK: tl.constexpr):
    """Its padding of zeros is wrong for negative numbers, unless the block divides `n`."""
    best = tl.full((BLOCK,), -float("inf"), tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        best = tl.maximum(best, tl.load(x + at, at < n, 0.0))
    tl.store(out, tl.max(best))


def test_an_answer_that_equals_the_outputs_zeros_hides_no_disagreement():
    kernel = autotune(configs(16, 8), ["n"])(padded_max)
    with pytest.raises(tiletune.NoResultError, match="disagree"):
        kernel[(1,)](-1 - torch.rand(40), torch.zeros(1), 40)


def test_the_largest_camp_is_no_majority():
    with pytest.raises(tiletune.NoResultError, match="disagree"):
        summed(autotune(configs(8, 16, 32, 64), ["n"])(sum_blocks), torch.rand(88))


def test_integers_that_are_all_zero_hide_no_dropped_tail():
    kernel = autotune(configs(16, 64), ["n"], reference=lambda x: x.sum())(sum_blocks)
    summed(kernel, torch.zeros(112, dtype=torch.int32))
    assert wrong_blocks() == {64}


def test_a_name_that_install_never_meets_is_warned_of(said):
    from tiletune.triton import autotuner

    install(skip=["with_a_note", "with_a_nose"])
    assert noted(triton.autotune(configs(8, 16), [], do_bench=time_by_block))
    autotuner._installation.warn_of_unmet()
    assert "names with_a_nose, which no call had" in said()[0]
