"""What the cuda and iree backends make of NVIDIA's driver, and of its faults."""

import os
from dataclasses import replace

import numpy as np
import pytest

from tests.backends.harness import ON_REAL_GPU, cuda_environment
from tests.stand_ins.cuda import seen_by_iree
from tiletune.backends import load_backend
from tiletune.backends.cuda import errors
from tiletune.backends.cuda.backend import CudaToolchain
from tiletune.backends.interface import CandidateError
from tiletune.common.errors import MachineError
from tiletune.execution.child import Child
from tiletune.spaces.workload import KernelSource, Launch

pytestmark = pytest.mark.skipif(ON_REAL_GPU, reason="these inject faults into the stand-in")
LAUNCHERS = ["bindings", pytest.param("pycuda", marks=pytest.mark.slow)]
COUNT = "__global__ void count(int* total) { *total += 1; }"
STACK = """__global__ void count(int* total) {
  volatile int table[100000];
  for (int i = 0; i < *total; i++) table[i] = i;
  *total = table[*total / 2];
}"""


def on_stand_in(function, *arguments, launcher="bindings", iree=False, **settings):
    variables = {f"TILETUNE_EMULATOR_{name}": str(value) for name, value in settings.items()}
    environment = cuda_environment(launcher, **variables)
    with Child(seen_by_iree(environment) if iree else environment) as child:
        return child.call(function, *arguments, timeout=200)


def list_devices(backend="cuda"):
    return load_backend(backend).devices()


def load(text=COUNT, cache="warm", blocks=1, symbols=(), **changes):
    device = replace(list_devices()[0], **changes)
    toolchain = CudaToolchain(device.target.name)
    launch = Launch(kernel="count", grid=(blocks,), workgroup=(1,), arguments=("total",))
    launches = [replace(launch, symbols=dict.fromkeys(symbols, "total"))]
    artifact = toolchain.compile(KernelSource(text=text), launches, {})
    queue = toolchain.open(device, cache)
    total = queue.allocate(4)
    queue.write(total, np.zeros(4, np.uint8))
    return queue, total, queue.load(artifact, launches, {"total": total})


def enqueue_three_times():
    queue, total, module = load(cache="cold")
    for _ in range(3):
        module.enqueue()
    return queue.read(total).view(np.int32)[0]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_enqueue_neither_times_nor_flushes(tmp_path, launcher):
    assert on_stand_in(enqueue_three_times, launcher=launcher, TRACE=tmp_path / "trace") == 3
    operations = (tmp_path / "trace").read_text().splitlines()
    assert [each for each in operations if "copy" not in each] == ["kernel _Z5countPi"] * 3


def outcomes_of_launches(names):
    module, outcomes = load()[2], []
    for name in names:
        os.environ["TILETUNE_EMULATOR_FAIL"] = f"_Z5countPi:{name}"
        with pytest.raises((MachineError, errors.DriverError)) as caught:
            module.run(lambda: None)
        outcomes.append((isinstance(caught.value, MachineError), str(caught.value)))
    return outcomes


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_machines_errors_are_told_from_the_kernels(launcher):
    cures = {
        "OUT_OF_MEMORY": "smaller problem",
        "DEVICE_UNAVAILABLE": "compute mode",
        "ECC_UNCORRECTABLE": "reset",
        "UNKNOWN": "Xid",
        "SYSTEM_DRIVER_MISMATCH": "Reboot",
        "MPS_MAX_CLIENTS_REACHED": "MPS server",
    }
    kernels = ["ILLEGAL_ADDRESS", "LAUNCH_FAILED", "LAUNCH_OUT_OF_RESOURCES", "INVALID_VALUE"]
    names = [*cures, *kernels]
    outcomes = on_stand_in(outcomes_of_launches, names, launcher=launcher)
    for name, (is_machine, message) in zip(names, outcomes, strict=True):
        assert is_machine == (name in cures)
        assert f"CUDA_ERROR_{name}" in message
        assert cures.get(name, "cuLaunchKernel") in message


def test_every_classified_error_is_one_of_the_drivers():
    driver = pytest.importorskip("cuda.bindings.driver")
    assert {f"CUDA_ERROR_{each}" for each in errors._MACHINE_FAULTS} <= {
        each.name for each in driver.CUresult
    }


def run_once(*arguments, **changes):
    return load(*arguments, **changes)[2].run(lambda: None)


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["bindings", "pycuda"])
@pytest.mark.parametrize(
    "fault",
    [
        # Listing the devices makes the first two calls.
        "cuInit:NO_DEVICE:3-",
        "cuDevicePrimaryCtxRetain:DEVICE_UNAVAILABLE",
        "cuDevicePrimaryCtxRetain:INVALID_VALUE",
        "cuMemAlloc:OUT_OF_MEMORY",
        "cuModuleLoadData:NO_BINARY_FOR_GPU",
        "running _Z5countPi:ECC_UNCORRECTABLE",
    ],
)
def test_a_fault_at_any_step_is_the_machines(launcher, fault):
    with pytest.raises(MachineError, match=fault.split(":")[1]):
        on_stand_in(run_once, launcher=launcher, FAIL=fault)


@pytest.mark.slow
def test_a_config_whose_stack_takes_the_memory_is_itself_to_blame():
    with pytest.raises(CandidateError, match="400,000 bytes of local variables"):
        on_stand_in(lambda: run_once(STACK, memory_bytes=4 << 30), FAIL="_Z5countPi:OUT_OF_MEMORY")


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["bindings", "pycuda"])
def test_a_constant_that_the_kernel_lacks_is_named(launcher):
    with pytest.raises(CandidateError, match=r"'absent' .* no such __constant__ variable"):
        on_stand_in(lambda: run_once(symbols=["absent"]), launcher=launcher)


GRID_SYNC = """#include <cooperative_groups.h>
__global__ void count(int* total) { cooperative_groups::this_grid().sync(); *total += 1; }"""


def launch_cooperatively():
    queue, total, module = load(GRID_SYNC)
    module.run(lambda: None)
    with pytest.raises(CandidateError, match="all its blocks must fit on the GPU at once"):
        load(GRID_SYNC, blocks=100_000)[2].enqueue()
    return queue.read(total).view(np.int32)[0]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["bindings", "pycuda"])
def test_a_kernel_that_synchronises_its_grid_is_launched_cooperatively(tmp_path, launcher):
    assert on_stand_in(launch_cooperatively, launcher=launcher, TRACE=tmp_path / "trace") == 1
    assert "event\ncooperative\nkernel _Z5countPi\nevent\n" in (tmp_path / "trace").read_text()


def test_listing_takes_no_context_on_an_exclusive_device_and_reads_free_memory_elsewhere():
    devices = on_stand_in(list_devices, DEVICES=2, COMPUTE_MODE="3,0", FREE_BYTES=12345)
    assert [each.free_bytes for each in devices] == [None, 12345]


def test_each_mig_slice_has_one_uid_under_both_backends():
    pytest.importorskip("iree.runtime")
    cuda, iree = on_stand_in(
        lambda: (list_devices(), list_devices("iree")),
        DEVICES=2,
        MIG=1,
        iree=True,
        UUIDS="00112233445566778899aabbccddee00,00112233445566778899aabbccddee01",
    )
    expected = [f"GPU-00112233-4455-6677-8899-aabbccddee0{n}" for n in (0, 1)]
    assert [each.uid for each in cuda] == expected
    assert [each.uid for each in iree] == [*expected, "host"]
    assert iree[0].free_bytes == 8 << 30


def open_iree_twice():
    from tiletune.backends.iree.devices import import_runtime, open_device

    runtime, device = import_runtime(), list_devices("iree")[1]
    for _ in range(2):
        opened = open_device(device)
        # More than IREE's cache of buffers holds.
        buffers = [
            opened.allocator.allocate_buffer(
                runtime.MemoryType.DEVICE_LOCAL, runtime.BufferUsage.DEFAULT, 1000 + n
            )
            for n in range(80)
        ]
        buffers.clear()


def test_iree_opens_the_chosen_slice_and_frees_each_buffer_once(tmp_path):
    pytest.importorskip("iree.runtime")
    counted = "cuMemAlloc:UNKNOWN:9999,cuMemFree:UNKNOWN:9999"
    settings = {"DEVICES": 2, "MIG": 1, "EXCLUSIVE": tmp_path / "gpu"}
    on_stand_in(open_iree_twice, iree=True, FAIL=counted, COUNTS=tmp_path, **settings)
    sizes = {each.name: each.stat().st_size for each in tmp_path.iterdir()}
    assert sizes == {"cuMemAlloc": 160, "cuMemFree": 160, "gpu1": 0}


@pytest.mark.parametrize("backend", ["cuda", "iree"])
def test_a_gpu_in_prohibited_mode_is_passed_over_with_the_cure(backend):
    if backend == "iree":
        pytest.importorskip("iree.runtime")
    devices, (reason,) = on_stand_in(
        lambda: (list_devices(backend), load_backend(backend).passed_over()),
        DEVICES=2,
        COMPUTE_MODE="2,0",
        UUIDS=f"{'aa' * 16},{'bb' * 16}",
        iree=backend == "iree",
    )
    assert [each.uid[:6] for each in devices if each.uid != "host"] == ["GPU-bb"]
    assert "compute mode is prohibited" in reason
    assert "nvidia-smi -i GPU-aaaaaaaa-" in reason
