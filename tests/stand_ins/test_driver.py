"""The stand-in behaves as a driver does, through both of its unmodified clients."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.stand_ins.device import (
    KERNELS,
    ROOT,
    CudaError,
    Device,
    compile_cubin,
    in_child,
    run_in_child,
)

SOURCE = """
    extern "C" __global__ void __launch_bounds__(64) store(int* out, int value) {
      __shared__ int staged[100];
      staged[threadIdx.x] = value;
      __syncthreads();
      *out = staged[0];
    }
    extern "C" __global__ void spin() {
      for (long long start = clock64(); clock64() - start < 1000000;) {}
    }
"""


@pytest.mark.slow
def test_the_command_line_runs_a_program_on_the_device():
    code = "from tests.stand_ins.device import Device; print(Device().cuDeviceGetName(22, 0))"
    command = [sys.executable, "-m", "tests.stand_ins.cuda", sys.executable, "-c", code]
    assert b"'tiletune CPU emulator\\x00'" in subprocess.check_output(command, cwd=ROOT)


@pytest.mark.slow
@in_child
def test_the_environment_sets_the_number_of_devices():
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with pytest.raises(CudaError, match="NO_DEVICE"):
        Device()
    del os.environ["CUDA_VISIBLE_DEVICES"]
    os.environ["TILETUNE_EMULATOR_DEVICES"] = "2"
    device = Device()
    assert device.cuDeviceGetCount() == 2
    assert device.cuDeviceGetUuid(0).bytes != device.cuDeviceGetUuid(1).bytes
    with pytest.raises(CudaError, match="INVALID_DEVICE"):
        device.cuDeviceGet(2)


def time_a_kernel():
    device = Device()
    module, out = device.load(SOURCE), device.upload(np.int32([0, 0]))
    start, end = device.cuEventCreate(0), device.cuEventCreate(0)
    device.cuMemsetD32Async(int(out), 3, 2, 0)
    device.launch(module, "spin", block=(1, 1, 1))
    device.cuEventRecord(start, 0)
    device.launch(module, "store", out, np.int32(7))
    device.cuEventRecord(end, 0)
    with pytest.raises(CudaError, match="NOT_READY"):
        device.cuEventQuery(start)
    device.cuEventSynchronize(start)
    with pytest.raises(CudaError, match="NOT_READY"):
        device.cuEventElapsedTime(start, end)
    device.cuEventSynchronize(end)
    assert device.cuEventElapsedTime(start, end) > 0
    assert device.download(out, np.int32([0, 0])).tolist() == [7, 3]


@pytest.mark.slow
def test_work_waits_in_a_queue_and_is_traced_in_order(tmp_path):
    run_in_child(time_a_kernel, variables={"TILETUNE_EMULATOR_TRACE": str(tmp_path / "trace")})
    assert (tmp_path / "trace").read_text().splitlines() == [
        "copy HtoD 8",
        "memset 8",
        "kernel spin",
        "event",
        "kernel store",
        "event",
        "copy DtoH 8",
    ]


@in_child
def test_a_fault_shows_at_the_next_wait_and_then_sticks():
    device = Device()
    device.launch(device.load(SOURCE), "store", np.uint64(0), np.int32(7))
    device.cuMemAlloc(4)
    for call in (device.cuCtxSynchronize, device.cuMemGetInfo, lambda: device.cuMemAlloc(4)):
        with pytest.raises(CudaError, match="ILLEGAL_ADDRESS"):
            call()


@in_child
def test_requests_past_a_limit_are_refused_and_do_not_stick():
    from cuda.bindings.driver import CUfunction_attribute as Attribute

    device = Device()
    module, out = device.load(SOURCE), device.upload(np.int32([0]))
    store = device.cuModuleGetFunction(module, b"store")
    assert device.cuFuncGetAttribute(Attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, store) == 400
    opt_in = Attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    for geometry in [{"block": (65, 1, 1)}, {"grid": (1, 65536, 1)}, {"shared": 48 * 1024}]:
        with pytest.raises(CudaError, match="INVALID_VALUE"):
            device.launch(module, "store", out, np.int32(1), **geometry)
    with pytest.raises(CudaError, match="INVALID_VALUE"):
        device.cuFuncSetAttribute(store, opt_in, 227 * 1024)
    with pytest.raises(CudaError, match="INVALID_VALUE"):
        device.download(out, np.int32([0, 0]))
    with pytest.raises(CudaError, match="OUT_OF_MEMORY"):
        device.cuMemAlloc(9 << 30)
    with pytest.raises(CudaError, match="NO_BINARY_FOR_GPU"):
        device.cuModuleLoadData(compile_cubin(SOURCE, arch="sm_80")[0])
    with pytest.raises(CudaError, match="NOT_SUPPORTED"):
        device.cuGraphCreate(0)

    device.cuFuncSetAttribute(store, opt_in, 200 * 1024)
    assert device.run(module, "store", np.int32([0]), np.int32(5), shared=200 * 1024) == 5


@pytest.mark.skipif(
    not importlib.util.find_spec("pycuda"), reason="PyCUDA is missing; run scripts/build_pycuda"
)
@in_child
def test_pycuda_launches_and_times_a_kernel():
    from pycuda import driver

    cubin, _ = compile_cubin((KERNELS / "row_sum.cu").read_text(), "-DBUG=none")
    rows, sums = np.arange(3 * 512, dtype=np.float32).reshape(3, 512), np.zeros(3, np.float32)
    driver.init()
    context = driver.Device(0).retain_primary_context()
    context.push()
    try:
        row_sum = driver.module_from_buffer(cubin).get_function("row_sum")
        start = driver.Event().record()
        row_sum(driver.Out(sums), driver.In(rows), np.int32(512), grid=(3, 1), block=(64, 1, 1))
        assert driver.Event().record().synchronize().time_since(start) > 0
    finally:
        context.pop()
    np.testing.assert_array_equal(sums, rows.sum(axis=1))
