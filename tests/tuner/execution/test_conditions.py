"""Clocks, throttling and other processes, through NVIDIA's Python bindings and a stand-in NVML."""

import ctypes
import json
import os
import subprocess

import pytest

from tests.backends.harness import ON_REAL_GPU, cuda_environment
from tests.command import call_json, run
from tests.conftest import ROOT
from tiletune.backends.cuda import libcuda
from tiletune.backends.interface import Device
from tiletune.execution import conditions
from tiletune.execution.child import Child
from tiletune.spaces.targets import TARGETS

pytestmark = pytest.mark.skipif(ON_REAL_GPU, reason="it replaces the machine's own NVML")

UID = "GPU-01234567-89ab-cdef-0123-456789abcdef"
CALM = {
    "NVML_SM_CLOCK": "1980",
    "NVML_MAX_CLOCK": "1980",
    "NVML_MEMORY_CLOCK": "2619",
    "NVML_TEMPERATURE": "41",
    "NVML_THROTTLING": "0x3",
    "NVML_PROCESSES": "1",
}


@pytest.fixture(scope="module")
def nvml(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    source = ROOT / "tests/stand_ins/nvml.c"
    subprocess.run(
        ["cc", "-shared", "-fPIC", source, "-o", folder / "libnvidia-ml.so.1"], check=True
    )
    return str(folder)


@pytest.fixture(scope="module")
def child(nvml):
    with Child({"LD_LIBRARY_PATH": nvml}) as opened:
        yield opened


@pytest.fixture(autouse=True)
def _no_doubt_given(monkeypatch):
    monkeypatch.setattr(conditions, "_given", set())


def summary_of(*states, uid=UID):
    device = Device(
        backend="cuda", index=0, name="", kind="gpu", driver="", target=TARGETS["sm_90"], uid=uid
    )
    readings = []
    for state in states:
        for name in (*CALM, "NVML_UUID"):
            os.environ.pop(name, None)
        os.environ.update(state)
        monitor = conditions.Monitor(device)
        monitor.read()
        readings += monitor.take_readings()
    return conditions.summarize(readings)


@pytest.mark.parametrize("uuid", [UID, UID.replace("GPU", "MIG")])
def test_a_calm_gpu_or_slice_is_recorded_and_raises_no_doubt(child, uuid):
    (summary,) = child.call(summary_of, CALM | {"NVML_UUID": uuid}, timeout=60)
    assert summary == {
        "device": UID,
        "readings": 1,
        "max_sm_clock_mhz": 1980,
        "sm_clock_mhz": [1980, 1980],
        "memory_clock_mhz": [2619, 2619],
        "temperature_c": [41, 41],
        "other_processes": [0, 0],
        "throttled_readings": 0,
        "throttling": [],
    }
    assert not list(conditions.doubts(summary))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"NVML_PROCESSES": "3"}, "2 other processes used"),
        ({"NVML_THROTTLING": "0x24"}, "throttled (power cap, software thermal slowdown) in 1 of 2"),
        ({"NVML_SM_CLOCK": "1200"}, "between 1200 and 1980 MHz"),
    ],
)
def test_what_makes_times_doubtful_is_named(child, change, words):
    (summary,) = child.call(summary_of, CALM, CALM | change, timeout=60)
    (doubt,) = conditions.doubts(summary)
    assert words in doubt


def test_each_kind_of_doubt_is_given_once(child):
    shared, more = CALM | {"NVML_PROCESSES": "2"}, {"NVML_PROCESSES": "3", "NVML_THROTTLING": "4"}
    given = [
        list(conditions.doubts(*child.call(summary_of, state, timeout=60)))
        for state in (shared, shared, shared | more, shared | more)
    ]
    assert list(map(len, given)) == [1, 0, 1, 0]
    assert "throttled" in given[2][0]


def others_as_a_context_comes_and_goes():
    def others(uid, listed=2):
        (summary,) = summary_of(CALM | {"NVML_PROCESSES": str(listed)}, uid=uid)
        return summary["other_processes"][0]

    found = {"no driver": others(UID)}
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        assert "/libcuda.so" not in maps.read()
    first, second = (each.uid for each in libcuda.gpus())
    found["no context"] = others(second)
    driver = ctypes.CDLL("libcuda.so.1")
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 1) == 0
    found |= {"held": others(second), "a third": others(second, 3), "another GPU": others(first)}
    assert driver.cuDevicePrimaryCtxRelease_v2(1) == 0
    return found | {"released": others(second)}


def test_in_a_container_the_caller_is_ours_only_where_it_holds_a_context(nvml):
    environment = cuda_environment() | {"TILETUNE_EMULATOR_DEVICES": "2"}
    environment["LD_LIBRARY_PATH"] = f"{nvml}:{environment['LD_LIBRARY_PATH']}"
    with Child(environment) as caller:
        found = caller.call(others_as_a_context_comes_and_goes, timeout=60)
    assert found.pop("held") == 0
    assert found == dict.fromkeys(found, 1)


def test_what_nvml_does_not_know_is_left_out(child):
    (summary,) = child.call(summary_of, {}, timeout=60)
    assert (summary["sm_clock_mhz"], list(conditions.doubts(summary))) == (None, [])
    assert child.call(summary_of, {"NVML_UUID": "GPU-another"}, timeout=60) == []
    assert summary_of({}) == []


@pytest.mark.slow
def test_a_run_stores_its_conditions_and_warns(folder, nvml):
    environment = cuda_environment() | CALM | {"NVML_PROCESSES": "2"}
    environment["LD_LIBRARY_PATH"] = f"{nvml}:{environment.get('LD_LIBRARY_PATH', '')}"
    command = "tune reduction --shape 16x256 --backend cuda --budget 2 --json"
    finished = run(*command.split(), env=environment)
    assert "1 other process used GPU-" in finished.stderr
    assert json.loads(finished.stdout)["checks"]["launches"] >= 48
    (stored,) = call_json("runs")[0]["conditions"]
    assert (stored["sm_clock_mhz"], stored["other_processes"]) == ([1980, 1980], [1, 1])
