"""The Python API for a user's kernel."""

import logging

import numpy as np
import pytest

import tiletune
from tests.samples import SIZE, TRAPS, trap_kernel
from tiletune.common.errors import InputError

DATA = np.arange(SIZE, dtype=np.float32)
ARGUMENTS = {"out": DATA * 0, "in_": DATA, "n": SIZE}


def test_rules_are_expressions_or_functions_and_the_target_adds_its_own():
    kernel = trap_kernel(
        [],
        parameters={"block_size_x": [0, 16, 64, 2048], "mode": range(4)},
        rules={
            "text": "mode != 1",
            "named": lambda mode: mode != 2,
            "dict": lambda p: p["mode"] < 3,
        },
    )
    assert tiletune.space(kernel).legal == 4
    summary = tiletune.space(kernel, target="gfx942")
    assert (summary.legal, summary.default) == (2, {"block_size_x": 16, "mode": 0})
    broken = tiletune.check(kernel, "block_size_x=2048,mode=2", target="gfx942").violations
    assert [each.rule for each in broken] == ["named", "max_threads"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"n": np.float32(1)}, "number 3 is a float32 scalar, and the kernel takes a scalar int"),
        ({"in_": DATA.astype(float)}, "'in_' of float64, and the kernel takes a pointer to float"),
        ({"extra": 1}, "it takes 3, and 4 are given"),
    ],
)
def test_arguments_that_do_not_fit_are_reported_before_the_search(folder, change, cause):
    with pytest.raises(InputError, match=cause):
        tiletune.tune(trap_kernel([9, 0], arguments=ARGUMENTS | change), jobs=1)
    assert tiletune.trials() == []


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"rules": ["mod > 1"]}, "Did you mean 'mode'"),
        ({"rules": ["mode > 99"]}, "No config is legal. Refused by: rule_1"),
        ({"rules": ["mode == 9"], "default": {"mode": 0}}, "default: illegal"),
        ({"parameters": {"a b": [1]}}, "cannot name a macro"),
        ({"parameters": {"block_size_x": ["1\n#include <x>"]}}, "one #define line"),
        ({"parameters": {"block_size_x": range(10**12)}}, "1 to 100,000 values"),
        ({"outputs": ["otu"]}, "Did you mean 'out'"),
        ({"outputs": []}, "Name the arrays that the kernel writes"),
        ({"reference": lambda in_: in_[:5]}, "must be numbers of the shape"),
        ({"reference": lambda in_, m: in_}, "Unknown argument of the reference 'm'"),
        ({"shared_bytes": 64}, "OpenCL has no dynamic shared memory"),
        ({"size": None}, "Give `grid`, or the `size`"),
        ({"sizes": [1, 2], "size": None}, "`arguments` is a function of the size"),
        ({"source": "missing.cl"}, "Cannot read missing.cl"),
    ],
)
def test_a_mistake_is_named(folder, fields, cause):
    with pytest.raises(tiletune.TiletuneError, match=cause):
        tiletune.tune(trap_kernel([0, 9], **fields))


@pytest.mark.slow
def test_a_kernel_that_always_fails_alike_stops_early_and_says_why(folder, caplog):
    result = tiletune.tune(trap_kernel(range(100, 200), source=TRAPS + "oops"), budget=100)
    assert len(result.trials) < 20
    assert "oops" in result.failure
    assert result.failure in str(result)
    assert ("tiletune", logging.WARNING, result.failure) in caplog.record_tuples


@pytest.mark.slow
def test_without_a_reference_the_default_is_the_answer_and_that_is_said(folder, caplog):
    result = tiletune.tune(trap_kernel([9, 4], reference=None))
    assert [each.status for each in result.trials] == ["ok", "wrong_result"]
    assert result.setup.checked_against == "default"
    assert "weaker" in caplog.text
    with pytest.raises(InputError, match="default fails"):
        tiletune.tune(trap_kernel([1, 9], reference=None))


@pytest.mark.slow
def test_kernel_tuners_conventions_includes_local_memory_and_sizes(folder):
    (folder / "lib").mkdir()
    (folder / "lib/outer.h").write_text('#include "../inner.h"\n')
    (folder / "inner.h").write_text("#define FACTOR 2\n")
    (folder / "k.cl").write_text("""#include <outer.h>
        __kernel void reverse(__global half *out, __constant float *in, __local float *staged) {
          const int i = get_local_id(0), base = get_group_id(0) * block_size_x;
          staged[i] = in[base + i] * FACTOR * SIGN * kernel_tuner * block_size_y;
          barrier(CLK_LOCAL_MEM_FENCE);
          vstore_half(staged[i] + grid_size_x * block_size_x, base + i, out);
        }""")

    def kernel():
        return tiletune.Kernel(
            "reverse",
            "k.cl",
            parameters={"block_size_x": [16]},
            sizes=[32, 64],
            arguments=lambda n: [
                np.zeros(n, np.float16),
                DATA[:n],
                tiletune.Local("4 * block_size_x"),
            ],
            outputs=[0],
            reference=lambda out, data: len(data) - 2 * data,
            flags=["-I lib", "-D SIGN=-1"],
        )

    assert [each.trials[0].status for each in tiletune.sweep(kernel())] == ["ok", "ok"]
    assert tiletune.tune(kernel(), shape=32).measured == 0
    (folder / "inner.h").write_text("#define FACTOR 3\n")
    assert tiletune.tune(kernel(), shape=32).trials[0].status == "wrong_result"
