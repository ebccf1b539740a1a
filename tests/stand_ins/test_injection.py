"""The stand-in's other machines and their faults."""

import fcntl

import numpy as np
import pytest

from tests.stand_ins.device import CudaError, Device, run_in_child

pytest.importorskip("cuda.bindings")


def under(function, arguments=None, **settings):
    variables = {f"TILETUNE_EMULATOR_{name}": str(value) for name, value in settings.items()}
    run_in_child(function, variables=variables, **(arguments or {}))


def allocations(expected):
    device, outcomes = Device(), []
    for _ in expected:
        try:
            outcomes.append(bool(device.cuMemAlloc(1000)))
        except CudaError as error:
            outcomes.append(str(error) != "CUDA_ERROR_OUT_OF_MEMORY")
    assert outcomes == expected


def test_calls_are_counted_across_processes(tmp_path):
    settings = {"FAIL": "cuMemAlloc:OUT_OF_MEMORY:2-3", "COUNTS": tmp_path, "FREE_BYTES": 2500}
    under(allocations, {"expected": [True, False]}, **settings)
    under(allocations, {"expected": [False, True, True, False]}, **settings)


def is_busy():
    with pytest.raises(CudaError, match="DEVICE_UNAVAILABLE"):
        Device()


def test_an_exclusive_device_is_busy_while_its_lock_is_held(tmp_path):
    with (tmp_path / "gpu0").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        under(is_busy, EXCLUSIVE=tmp_path / "gpu")
    under(allocations, {"expected": [True]}, EXCLUSIVE=tmp_path / "gpu")


def launches():
    device = Device()
    module = device.load('extern "C" __global__ void one(int* out) { *out = 1; }')
    with pytest.raises(CudaError, match="OUT_OF_MEMORY"):
        device.run(module, "one", np.int32([0]))
    assert device.run(module, "one", np.int32([0])) == [1]
    device.launch(module, "one", device.upload(np.int32([0])))
    for _ in range(2):
        with pytest.raises(CudaError, match="ECC_UNCORRECTABLE"):
            device.cuCtxSynchronize()


@pytest.mark.slow
def test_a_launch_fails_at_once_and_a_running_kernel_late():
    under(launches, FAIL="one:OUT_OF_MEMORY:1,running one:ECC_UNCORRECTABLE:2")
