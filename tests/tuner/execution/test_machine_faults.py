"""A machine's fault ends the run with its cause, or is waited out, and blames no config."""

import errno
import os
import shutil
import signal
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import tiletune
from tests.command import call_json
from tests.samples import trap_kernel
from tiletune.backends.interface import CandidateError
from tiletune.backends.native.program import KernelProgram
from tiletune.backends.opencl.backend import OpenCLToolchain
from tiletune.common.errors import MachineError
from tiletune.execution import supervisor, time_limits
from tiletune.execution.child import Child, ChildDiedError
from tiletune.spaces.outcomes import Status


def _fail(how):
    if how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    raise {
        "busy": MachineError("The device is busy."),
        "memory": MemoryError(),
        "disk": OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
        "log": CandidateError(Status.COMPILE_FAILED, "ld: write: No space left on device"),
        "silent": CandidateError(Status.COMPILE_FAILED, ""),
        "unknown": RuntimeError("error 999"),
    }[how]


@dataclass(frozen=True)
class FaultyToolchain(OpenCLToolchain):
    """The real toolchain, on a machine whose faults are lines of a file: STEP HOW TIMES [TEXT].

    A fault with TEXT hits only the builds whose source has it.
    """

    script: Path = None

    def _strike(self, step, text=""):
        faults = [line.split(maxsplit=3) for line in self.script.read_text().splitlines()]
        for fault in faults:
            if fault[0] == step and int(fault[2]) and all(each in text for each in fault[3:]):
                fault[2] = str(int(fault[2]) - 1)
                self.script.write_text("\n".join(map(" ".join, faults)))
                _fail(fault[1])

    def compile(self, source, launches, dtypes):
        self._strike("build", source.text)
        return super().compile(source, launches, dtypes)

    def open(self, device, cache):
        self._strike("open")
        queue = super().open(device, cache)
        load = queue.load

        def faulty_load(*arguments):
            self._strike("load")
            return load(*arguments)

        queue.load = faulty_load
        return queue


@pytest.fixture
def faults(folder, monkeypatch):
    script = folder / "faults.txt"
    script.touch()
    monkeypatch.setenv("TILETUNE_CACHE", str(folder / "cache"))
    monkeypatch.setattr(supervisor, "PAUSES", (0.0,))
    monkeypatch.setattr(
        "tiletune.backends.opencl.backend.OpenCLBackend.program",
        lambda _, workload, target, device: KernelProgram(
            workload, target, FaultyToolchain(device, script=script)
        ),
    )
    return script


def tune(modes, **settings):
    return tiletune.tune(trap_kernel(modes), sampler="exhaustive", jobs=1, **settings)


def statuses():
    return {each.config["mode"]: each.status for each in tiletune.trials()}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("open busy", "The device is busy"),
        ("build silent", "Even a trivial kernel fails"),
        ("open unknown", "error 999"),
        ("load unknown", "Even a trivial kernel fails"),
        ("load memory", "out of memory"),
        ("build disk", "No space left"),
        ("build log", "No space left"),
        ("build killed", "SIGKILL"),
    ],
)
def test_a_lasting_fault_ends_the_run_and_the_next_one_is_whole(faults, fault, cause):
    faults.write_text(f"{fault} 1000")
    with pytest.raises(tiletune.UnavailableError, match=f"(?s){cause}.*No config was blamed"):
        tune([9, 0])
    assert statuses() == {}
    assert tiletune.runs()[0].state == "failed"
    faults.write_text("")
    assert tune([9, 0]).best
    assert statuses() == {9: "ok", 0: "ok"}


@pytest.mark.parametrize("fault", ["load busy", slow("build killed"), slow("open memory")])
def test_a_passing_fault_is_waited_out(faults, fault):
    faults.write_text(f"{fault} 1")
    assert tune([9]).best
    assert faults.read_text() == f"{fault} 0"
    assert statuses() == {9: "ok"}


@pytest.mark.slow
def test_a_config_that_exhausts_memory_is_skipped_and_left_for_a_later_run(faults, caplog):
    faults.write_text("build memory 1000 #define mode 0")
    assert tune([9, 0]).best
    assert statuses() == {9: "ok"}
    assert "Skipped mode=0" in caplog.text
    faults.write_text("")
    assert tune([9, 0]).measured == 1


@pytest.mark.slow
def test_several_configs_in_a_row_that_exhaust_memory_end_the_run(faults):
    assert tune([9]).best
    faults.write_text("build memory 1000 #define mode")
    with pytest.raises(tiletune.UnavailableError, match="out of memory"):
        tune([9, 0, 4, 5, 6])
    assert statuses() == {9: "ok"}


def test_a_missing_temporary_folder_is_named(folder, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(folder / "gone"))
    with pytest.raises(tiletune.UnavailableError, match=r"gone.*TMPDIR"):
        tune([9])


@pytest.mark.slow
def test_a_failed_default_is_retried_and_so_are_those_that_failed_like_it(faults):
    faults.write_text("build silent 1000 #define mode")
    assert not tune([9, 0]).best
    assert tune([9, 0]).measured == 1
    faults.write_text("")
    assert tune([9, 0]).measured == 2
    assert statuses() == {9: "ok", 0: "ok"}


@pytest.mark.slow
def test_other_failures_stand_until_a_retry_is_asked_for(faults):
    faults.write_text("build silent 1 #define mode 0")
    tune([9, 0, 4])
    assert tune([9, 0, 4]).measured == 0
    result = tune([9, 0, 4], retry=True, budget=1)
    assert (result.measured, len(result.trials)) == (2, 3)
    assert statuses() == {9: "ok", 0: "ok", 4: "wrong_result"}


def test_the_retry_flag_measures_a_tables_failures_again(folder):
    (folder / "times.csv").write_text("x,time_ms,status\n1,2.0,ok\n2,,runtime_failed\n")
    call_json("tune", "times.csv")
    assert call_json("tune", "times.csv", "--retry")["measured"] == 1


@pytest.mark.slow
def test_a_timeout_is_tried_again_under_a_longer_limit(faults):
    assert not tune([9, 0], timeout="1ms").best
    assert statuses() == {9: "timeout", 0: "timeout"}
    assert tune([9, 0], timeout="1ms").measured == 1
    assert tune([9, 0], timeout="60s").best
    assert statuses() == {9: "ok", 0: "ok"}


@pytest.mark.slow
def test_a_hang_gets_one_longer_try_unless_the_user_set_the_limit(folder, monkeypatch):
    monkeypatch.setattr(time_limits.LaunchLimit, "learn", lambda *_: None)
    monkeypatch.setattr(time_limits, "FIRST_LAUNCH_SECONDS", 5.0)
    kernel = trap_kernel([2])
    kernel = replace(kernel, parameters={"mode": [2], "block_size_x": [32, 64]})
    logs = [each.log.split(".")[0] for each in tiletune.tune(kernel).trials]
    assert logs == ["No answer in 15 s", "No answer in 5 s"]


@pytest.mark.parametrize(("free_mib", "is_the_machines"), [(1, True), (100, False)])
def test_a_crash_on_a_nearly_full_disk_is_blamed_on_the_disk(
    monkeypatch, free_mib, is_the_machines
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_mib << 20))
    with Child() as child, pytest.raises(ChildDiedError, match="SIGABRT") as caught:
        child.call(os.abort, timeout=60)
    assert isinstance(caught.value, MachineError) == is_the_machines
    assert ("Only 1.0 MiB are free" in str(caught.value)) == is_the_machines
