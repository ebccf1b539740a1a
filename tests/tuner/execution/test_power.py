"""Power from a counter that ticks: on a simulated clock, and through a stand-in NVML."""

import json
import math
import subprocess

import pytest

from tests.backends.harness import ON_REAL_GPU, cuda_environment
from tests.command import run
from tests.conftest import ROOT
from tiletune.backends.interface import Device
from tiletune.common.errors import InputError, UnavailableError
from tiletune.execution import power
from tiletune.spaces.targets import TARGETS


class SimulatedGpu:
    """It draws 300 W, after 50 W before time 0. Its counter moves every 100 ms."""

    def __init__(self, phase, watts=300):
        self.now, self._phase, self._watts = 0.0, phase, watts

    def counter(self):
        self.now += 0.002
        tick = math.floor((self.now + self._phase) * 10) / 10 - self._phase
        return 10**6 + round(1e3 * tick * (self._watts if tick > 0 else min(self._watts, 50)))

    def wait(self, seconds):
        self.now += seconds
        return False

    def watts(self, seconds):
        return power.watch_window(self.counter, seconds, self.wait, lambda: self.now)


@pytest.mark.parametrize("phase", [0, 0.013, 0.05, 0.099])
@pytest.mark.parametrize("seconds", [0.25, 0.5])
def test_a_window_is_aligned_to_the_ticks(phase, seconds):
    assert SimulatedGpu(phase).watts(seconds) == pytest.approx(300, rel=0.012)


@pytest.mark.parametrize(("watts", "words"), [(0, "is stuck at"), (-300, "ran backwards")])
def test_a_broken_counter_is_named(watts, words):
    with pytest.raises(UnavailableError, match=words):
        SimulatedGpu(0, watts).watts(0.5)


def test_a_launch_that_fails_ends_the_window():
    with pytest.raises(ZeroDivisionError):
        power.measure_power(lambda: 0, lambda count: count / 0, 10)


def test_a_device_without_nvml_is_refused():
    cpu = Device(backend="opencl", index=0, name="A", kind="cpu", driver="", target=TARGETS["cpu"])
    with pytest.raises(UnavailableError, match="on A: it is not an NVIDIA GPU"):
        power.open_counter(cpu)


@pytest.mark.parametrize("text", ["soon", "0", "nan", "60"])
def test_a_bad_window_is_refused(monkeypatch, text):
    monkeypatch.setenv(power.WINDOW_VARIABLE, text)
    with pytest.raises(InputError, match=power.WINDOW_VARIABLE):
        power.window_seconds()


@pytest.mark.slow
@pytest.mark.skipif(ON_REAL_GPU, reason="it replaces the machine's own NVML")
def test_stored_trials_are_tuned_for_energy(folder):
    library = ["cc", "-shared", "-fPIC", ROOT / "tests/stand_ins/nvml.c", "-o", "libnvidia-ml.so.1"]
    subprocess.run(library, check=True)
    environment = cuda_environment() | {power.WINDOW_VARIABLE: "0.1", "NVML_TICK_MS": "1"}
    environment["LD_LIBRARY_PATH"] = f"{folder}:{environment.get('LD_LIBRARY_PATH', '')}"

    def tune(*flags, **variables):
        command = "tune reduction --shape 4x64 --backend cuda --cache warm --sampler random --json"
        return run(*command.split(), *flags, env=environment | variables)

    (timed,) = json.loads(tune("--budget", 1, NVML_WATTS="300").stdout)["trials"]
    assert timed["metrics"].keys() == {"GB/s"}
    refused = tune("--budget", 1, "--objective", "energy")
    assert refused.returncode == 2
    assert "NVML answers 'Not Supported'" in refused.stderr
    found = json.loads(tune("--budget", 2, "--objective", "energy", NVML_WATTS="300").stdout)
    assert (found["objective"], found["measured"], found["interval"]) == ("min energy", 1, None)
    assert found["trials"][0]["time_ms"] == timed["time_ms"]
    assert found["gain_interval"][0] <= found["gain_interval"][1]
    for each in (*found["trials"], found["best"], found["default"]):
        watts, joules = each["metrics"]["power"], each["metrics"]["energy"]
        assert joules == pytest.approx(watts * each["time_ms"] / 1e3)
        assert watts == pytest.approx(300, rel=0.2)
