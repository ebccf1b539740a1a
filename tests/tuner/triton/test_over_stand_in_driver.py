"""The path that GPU users take: Triton's real compiler, cache and launcher, in child processes.

Each process takes seconds to start, so there are few, and each shows several things.
"""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.stand_ins.cuda import environment, seen_by_triton
from tiletune.backends.triton import stopwatch

USER = Path(__file__).with_name("stand_in_user.py")


class Machine:
    """Two stand-in GPUs, with a Triton cache and a database."""

    def __init__(self, folder, torch_folders):
        self.folder = folder
        self._environment = os.environ | seen_by_triton(environment(), *torch_folders)
        self._environment |= {
            "TILETUNE_EMULATOR_DEVICES": "2",
            "TILETUNE_EMULATOR_TRACE": str(folder / "trace"),
            "TILETUNE_DB": str(folder / "results.db"),
            "TRITON_CACHE_DIR": str(folder / "triton"),
            "TRITON_INTERPRET": "0",
            # Without its bytecode, each process takes twice as long to import PyTorch.
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def python(self, *arguments, **variables):
        command, variables = [sys.executable, *arguments], self._environment | variables
        done = subprocess.run(
            command, env=variables, cwd=self.folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def user(self, *steps, **variables):
        lines = self.python(USER, *steps, **variables).stdout.splitlines()
        return {step: seen for line in lines for step, seen in json.loads(line).items()}

    def rows(self, view, kernel, size):
        with closing(sqlite3.connect(self.folder / "results.db")) as db:
            db.row_factory = sqlite3.Row
            query = f"SELECT * FROM {view} WHERE workload = ? AND shape = ?"
            return db.execute(query, (kernel, str(size))).fetchall()

    def trials(self, kernel, size, parameter):
        rows = self.rows("v_trials", kernel, size)
        return {json.loads(each["config"])[parameter]: each for each in rows}


@pytest.fixture
def machine(tmp_path):
    if not (find_spec("triton") and find_spec("cuda")):
        pytest.skip("the extras `triton` and `cuda` are not installed")
    torch_folder = os.environ.get("TILETUNE_TORCH_PATH")
    if not (torch_folder or find_spec("torch")):
        pytest.skip("set TILETUNE_TORCH_PATH to what scripts/install_torch prints")
    return Machine(tmp_path, filter(None, [torch_folder]))


def is_one_right_launch(seen):
    return seen["is_right"] and seen["launches"] == 1


def measures_nothing(seen):
    return is_one_right_launch(seen) and len(seen["device_work"]) == 1


def only_checks(seen):
    work = seen["device_work"]
    return is_one_right_launch(seen) and len(work) > 2 and "event" not in work


def check_capture_only_postpones_tuning(first):
    assert measures_nothing(first["captured:192"])
    assert "event" in first["add:192"]["device_work"]


def check_builders_compile_for_everyone(machine, first):
    assert first["matmul"]["cache_hits"] == [True]
    # Had the runner compiled a config differently from its builder, there would be more.
    assert len([*machine.folder.glob("triton/*/matmul.cubin")]) == 3
    trials = machine.trials("matmul", 32, "tile")
    for tile in (16, 32):
        resources = json.loads(trials[tile]["resources"])
        assert (trials[tile]["status"], trials[tile]["device_kind"]) == ("ok", "emulated")
        assert 0 < resources["registers"] < 256
        assert resources["shared_bytes"] >= 2 * tile * tile


def check_bad_first_configs_end_nothing(machine, first):
    too_large = machine.trials("matmul", 32, "tile")[64]
    assert too_large["status"] == "compile_failed"
    assert "shared memory" in too_large["log"]
    faulting = machine.trials("faulty", 192, "stray")[1 << 44]
    assert faulting["status"] == "runtime_failed"
    assert "illegal memory access" in faulting["log"]
    assert first["faulty:192"]["config"] == {"stray": 0}
    assert "faults" in "".join(first["faulty:192"]["warnings"])


@pytest.mark.slow
def test_calls_are_tuned_in_children_and_a_second_process_measures_nothing(machine):
    calls = ("add:192", "matmul", "faulty:192")
    first = machine.user("captured:192", *calls)
    assert all(map(is_one_right_launch, first.values())), first
    assert first["add:192"]["warnings"] == first["matmul"]["warnings"] == []
    check_capture_only_postpones_tuning(first)
    check_builders_compile_for_everyone(machine, first)
    check_bad_first_configs_end_nothing(machine, first)

    second = machine.user(*calls)
    assert all(map(measures_nothing, second.values())), second
    assert [second[each]["config"] for each in calls] == [first[each]["config"] for each in calls]


@pytest.mark.slow
def test_a_recorded_call_is_tuned_offline_on_two_devices_and_then_served(machine):
    assert only_checks(machine.user("mode:record", "add:250")["add:250"])

    # In exclusive-process mode, a context in any process but the runner would fail the run.
    exclusive = {"TILETUNE_EMULATOR_EXCLUSIVE": str(machine.folder / "gpu")}
    tune = ("-m", "tiletune", "tune", "tiletune.calls", "--device", "all")
    assert "and 1 more like it" in machine.python(*tune, **exclusive).stderr
    trials = machine.trials("add", 250, "block")
    assert {block: each["status"] for block, each in trials.items()} == {32: "ok", 256: "ok"}
    (best,) = machine.rows("v_best", "add", 250)

    served = machine.user("mode:serve", "add:250", "add:251", "captured:252", "add:252")
    assert measures_nothing(served["add:250"])
    assert only_checks(served["add:251"])
    assert served["add:250"]["warnings"] == served["add:251"]["warnings"] == []
    assert measures_nothing(served["captured:252"])
    assert "while a graph is captured" in served["captured:252"]["warnings"][0]
    assert only_checks(served["add:252"])
    assert served["add:250"]["config"]["block"] == json.loads(best["config"])["block"]
    assert served["add:250"]["cache_hits"] == [True]


@pytest.mark.slow
def test_a_lack_of_memory_is_the_machines_and_passes(machine):
    context, module = (
        f"failing:{e}:OUT_OF_MEMORY" for e in ("cuDevicePrimaryCtxRetain", "cuModuleLoadData")
    )
    seen = machine.user(context, "add:64", module, "add:96", "failing:", "faulty:192")
    for size in (64, 96):
        assert seen[f"add:{size}"]["is_right"]
        assert {each["status"] for each in machine.rows("v_trials", "add", size)} == {"ok"}
    assert "is tuned in this process" in seen["add:64"]["warnings"][0]
    assert is_one_right_launch(seen["faulty:192"])


@pytest.mark.slow
def test_trials_on_the_callers_own_tensors_are_undone(machine):
    """A tensor of another library has no copy, and the export has only the caller's."""
    exclusive = {"TILETUNE_EMULATOR_COMPUTE_MODE": "3"}
    seen = machine.user("foreign:250", "add:20", **exclusive)
    assert all(each["is_right"] and each["launches"] > 2 for each in seen.values()), seen
    assert "not a tensor of PyTorch's" in seen["foreign:250"]["warnings"][0]
    machine.python("-m", "tiletune", "export", "--format", "triton", "-o", "tuned.py")
    path = machine.folder / "tuned.py"
    # Times are the host's, so either config may have won at both sizes.
    both = "[dict(kwargs={'block': each}) for each in (32, 256)]"
    path.write_text(f"{path.read_text()}KERNELS['add']['configs'] = {both}\n")
    (untuned,) = machine.user("exported:250").values()
    assert (untuned["is_right"], untuned["launches"]) == (True, 2 * 3 + 1)


class QueuedGpu:
    """Runs work behind the host's back, which the stand-in driver does not. Time is in ms."""

    FLUSH_MS = 0.1

    def __init__(self, monkeypatch):
        self.now = self.free_at = 0.0
        self.flushes = self.launches = 0
        monkeypatch.setattr(stopwatch, "active_driver", lambda: self)
        clock = SimpleNamespace(perf_counter=lambda: self.now / 1e3)
        monkeypatch.setattr(stopwatch, "time", clock)
        self._stopwatch = stopwatch.GpuStopwatch()

    def enqueue(self, milliseconds):
        self.free_at = max(self.free_at, self.now) + milliseconds
        return self.free_at

    def get_device_interface(self):
        return SimpleNamespace(Event=lambda enable_timing: QueuedEvent(self))

    def get_empty_cache_for_benchmark(self):
        return None

    def clear_cache(self, cache):
        self.flushes += 1
        self.enqueue(self.FLUSH_MS)

    def time(self, kernel_ms, *host_ms):
        """The host takes each of `host_ms` in turn to launch, and then always the last."""
        self.flushes = self.launches = 0

        def launch():
            self.now += host_ms[min(self.launches, len(host_ms) - 1)]
            self.launches += 1
            self.enqueue(kernel_ms)

        return self._stopwatch.time(lambda: None, launch)


class QueuedEvent:
    def __init__(self, gpu):
        self._gpu = gpu

    def record(self):
        self.reached_at = self._gpu.enqueue(0.0)

    def query(self):
        return self.reached_at <= self._gpu.now

    def synchronize(self):
        self._gpu.now = max(self._gpu.now, self.reached_at)

    def elapsed_time(self, end):
        return end.reached_at - self.reached_at


def test_the_hosts_delays_are_not_timed_and_do_not_make_later_launches_dearer(monkeypatch):
    gpu = QueuedGpu(monkeypatch)
    for _ in range(5):
        # A config's first launch also loads it.
        assert gpu.time(0.01, 500, 0.05) == pytest.approx(0.01)
        assert (gpu.launches, gpu.flushes) == (2, 2)
    assert gpu.time(0.01, 0.7) == pytest.approx(0.01)
    assert [gpu.time(0.01, 0.05) for _ in range(100)] == pytest.approx([0.01] * 100)
    assert gpu.flushes == 1


def test_a_launch_is_not_repeated_in_vain(monkeypatch):
    gpu = QueuedGpu(monkeypatch)
    assert gpu.time(1000, 0.2) == pytest.approx(1000, rel=1e-3)
    assert gpu.launches == 1
    # No number of flushes would hide this host.
    gpu.time(0.01, 50)
    gpu.time(0.01, 50)
    assert gpu.launches == 1
