"""Candidates that crash, hang or lie, and tuners that are stopped, on the real OpenCL device."""

import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

import tiletune
from tests.conftest import ROOT
from tests.samples import MODES, SIZE, trap_kernel
from tests.servers import survivors, wait_until

pytestmark = pytest.mark.slow


def test_each_failure_is_a_stored_trial_and_the_search_goes_on(folder):
    before = set(psutil.Process().children(recursive=True))
    result = tiletune.tune(trap_kernel(MODES), sampler="exhaustive", timeout="8s")
    stored = {each.config["mode"]: each for each in tiletune.trials()}
    assert {mode: each.status for mode, each in stored.items()} == MODES
    logs = {
        1: "SIGSEGV",
        2: "No answer",
        3: "kernel:7",
        4: "at [7]",
        5: "is nan",
        6: "past the end",
    }
    for mode, words in (logs | {7: "its input", 8: "died of"}).items():
        assert words in stored[mode].log
    assert result.best.config["mode"] == 9
    assert result.interval[0] > 1
    assert not survivors(set(psutil.Process().children(recursive=True)) - before)


def test_an_independent_reference_catches_a_wrong_default(folder):
    result = tiletune.tune(trap_kernel([4, 9]))
    assert (result.default.config["mode"], result.default.time_ms) == (4, None)
    assert (result.best.config["mode"], result.speedup) == (9, None)


def test_every_launch_sees_fresh_state_and_the_callers_arrays_stay(folder):
    # With a count left over from an earlier launch, it would spin until it timed out.
    source = """__kernel void twice(volatile __global int *count) {
      if (atomic_inc(count) >= 300) while (*count) {}
    }"""
    count = np.int32([7])

    def reference(count):
        count += SIZE
        return count

    kernel = trap_kernel(
        [0],
        source=source,
        arguments={"count": count},
        outputs=[],
        in_place=["count"],
        reference=reference,
    )
    (trial,) = tiletune.tune(kernel).trials
    assert (trial.status, count.tolist()) == ("ok", [7])
    assert len(trial.samples_ms) >= 3


HANGING = """
import tiletune
from tests.samples import trap_kernel
tiletune.tune(trap_kernel([9, 2], outputs=[], in_place=["out"]), timeout="1h", jobs=1,
              progress=lambda _: print(flush=True))
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_a_stopped_tuner_keeps_its_trials_and_leaves_no_process(folder, monkeypatch, how):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    # Its hung kernel holds the lock on this machine's CPU.
    monkeypatch.setenv("TILETUNE_LOCKS", str(folder))
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen(
        [sys.executable, "-c", handler + HANGING], stdout=subprocess.PIPE
    ) as tuner:
        tuner.stdout.readline()
        children = psutil.Process(tuner.pid).children(recursive=True)
        (runner,) = (each for each in children if "runner" in each.cmdline())
        busy = runner.cpu_times().user
        wait_until(lambda: runner.cpu_times().user > busy + 0.5)
        tuner.send_signal(how)
    assert not survivors(children)
    assert [each.status for each in tiletune.trials()] == ["ok"]
    assert tiletune.runs()[0].state == ("interrupted" if how == signal.SIGINT else "unfinished")
    assert not tiletune.best()[0].confirmed
    with pytest.raises(tiletune.NoResultError, match="cut short"):
        tiletune.export()
