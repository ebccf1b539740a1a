"""OpenCL on the machines that GPUs live in: their faults, their folders and their vendors."""

from dataclasses import replace

import pytest

from tests.backends.harness import Harness, cuda_environment
from tests.stand_ins import opencl as layer
from tiletune.backends import load_backend
from tiletune.backends.interface import Candidate, CandidateError, gpu_uid
from tiletune.common.errors import MachineError, UnavailableError
from tiletune.execution.child import Child
from tiletune.spaces.operations import make_operation
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import KernelSource

NVIDIA, AMD = "cl_nv_device_attribute_query", "cl_amd_device_attribute_query"
INCLUDING = '#include "value.h"\nkernel void fill(global int* out) { *out = VALUE; }'
slow = pytest.mark.slow


def build(device, source):
    from tiletune.backends.opencl.compiler import compile_source

    return compile_source(device, source, (), {})


def run_default(device):
    workload = make_operation("reduction", "4x64")
    program = load_backend("opencl").program(workload, device.target, device)
    recipe = program.recipe(program.default)
    candidate = Candidate(recipe, recipe.build())
    program.problem_loader("warm")(replace(device, kind="cpu")).load(candidate).verify()


def on_layer(function, *arguments, **settings):
    with Child(layer.environment(**settings)) as child:
        return child.call(function, Harness("opencl", child).device, *arguments, timeout=120)


@pytest.fixture(scope="module")
def pocl():
    with Child() as child:
        yield Harness("opencl", child)


@pytest.mark.parametrize(
    ("fail", "cause"),
    [
        ("clCreateContext -33", "exclusive-process mode"),
        ("clCompileProgram -3", "has no compiler"),
        pytest.param("clCreateContext -5", "out of memory", marks=slow),
        pytest.param("clCompileProgram -6", "host is out of memory", marks=slow),
        pytest.param("clCreateBuffer -4 3", "device is out of memory", marks=slow),
        pytest.param("clEnqueueWriteBuffer -5", "out of memory or other resources", marks=slow),
        pytest.param("reduce_rows -4", "device is out of memory", marks=slow),
        pytest.param("reduce_rows -2", "busy or lost", marks=slow),
    ],
)
def test_a_fault_of_the_machine_is_not_the_candidates(fail, cause):
    with pytest.raises(MachineError, match=cause):
        on_layer(run_default, fail=fail)


@slow
@pytest.mark.parametrize("fail", ["reduce_rows -5", "reduce_rows -54"])
def test_a_fault_of_the_kernel_stays_the_candidates(fail):
    with pytest.raises(CandidateError, match=r"illegal access|WORK_GROUP_SIZE") as caught:
        on_layer(run_default, fail=fail)
    assert caught.value.status is Status.RUNTIME_FAILED


@pytest.mark.parametrize("change", [{"name": "a lost GPU"}, {"index": 7}])
def test_a_lost_device_is_not_replaced_by_the_next_in_the_list(pocl, change):
    with pytest.raises(MachineError, match="no longer lists"):
        pocl.child.call(run_default, replace(pocl.device, **change), timeout=60)


def test_a_header_in_the_current_folder_is_never_seen(pocl, tmp_path):
    def build_there(device, source):
        import contextlib

        with contextlib.chdir(tmp_path):
            return build(device, source)

    (tmp_path / "value.h").write_text("#error from the current folder\n")
    source = KernelSource(text=INCLUDING, headers={"value.h": "#define VALUE 1\n"})
    assert pocl.child.call(build_there, pocl.device, source, timeout=60).binary
    with pytest.raises(CandidateError, match=r"'value\.h' file not found"):
        pocl.child.call(build_there, pocl.device, KernelSource(text=INCLUDING), timeout=60)


def test_a_define_may_hold_spaces(pocl):
    text = "kernel void fill(global WORD* out) { char fits[SUM == 3 ? 1 : -1]; *out = 1; }"
    source = KernelSource(text=text, flags=("-DWORD=unsigned int", "-DSUM=(1 + 2)"))
    assert pocl.child.call(build, pocl.device, source, timeout=60).binary


@pytest.mark.parametrize(
    "setting",
    [("PYOPENCL_BUILD_OPTIONS", "-cl-fast-relaxed-math"), ("POCL_WORK_GROUP_METHOD", "repl")],
)
def test_flags_from_the_environment_are_part_of_the_key(pocl, monkeypatch, setting):
    def key():
        program = pocl.program(make_operation("reduction", "4x64"))
        return program.recipe(program.default).key

    before = key()
    monkeypatch.setenv(*setting)
    assert key() != before


@slow
def test_odd_characters_in_the_temporary_folder_do_no_harm(tmp_path, monkeypatch):
    odd = tmp_path / "my \"temp\" -g 'é' $x;"
    odd.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(odd))
    with Child() as child:
        device = Harness("opencl", child).device
        child.call(run_default, device, timeout=120)
        source = KernelSource(text=INCLUDING, headers={"value.h": "#define VALUE wrong\n"})
        with pytest.raises(CandidateError, match="wrong") as caught:
            child.call(build, device, source, timeout=60)
    assert "temp" not in caught.value.log


@slow
def test_the_home_folder_need_not_be_writable(tmp_path):
    (tmp_path / "file").touch()
    with Child({"XDG_CACHE_HOME": str(tmp_path / "file" / "cache")}) as child:
        child.call(run_default, Harness("opencl", child).device, timeout=120)
    assert [each.name for each in tmp_path.iterdir()] == ["file"]


@slow
def test_a_temporary_folder_that_is_gone_is_the_machines_fault():
    def build_without_folder(device):
        import shutil
        import tempfile

        shutil.rmtree(tempfile.gettempdir())
        run_default(device)

    with pytest.raises(MachineError, match="TMPDIR"):
        on_layer(build_without_folder)


@pytest.mark.parametrize(
    ("extensions", "uid"),
    [
        (f"cl_khr_device_uuid {NVIDIA}", gpu_uid(layer.UUID)),
        pytest.param("cl_khr_pci_bus_info", "pci-0001:c3:02.1", marks=slow),
        pytest.param(NVIDIA, "pci-0001:c3:02.1", marks=slow),
        pytest.param(AMD, "pci-0000:c3:02.1", marks=slow),
        pytest.param("", "opencl-0", marks=slow),
    ],
)
def test_a_gpu_is_known_by_its_uuid_or_its_address(extensions, uid):
    device = on_layer(lambda device: device, extensions=extensions)
    assert (device.kind, device.uid) == ("gpu", uid)
    # The driver reports only 16 KiB.
    assert device.target.cache_bytes >= (126 << 20 if "query" in extensions else 16 << 20)


def test_an_amd_gpu_has_the_uuid_that_hip_gives_it_and_tells_its_free_memory(tmp_path):
    def describe(_):
        from tiletune.backends.opencl import devices, vendors

        vendors.pci._DEVICES = tmp_path
        return devices.find_devices()[0]

    (tmp_path / "0000:c3:02.1").mkdir()
    (tmp_path / "0000:c3:02.1" / "unique_id").write_text("89ab0123cdef4567\n")
    device = on_layer(describe, extensions=AMD, name="gfx906")
    assert device.uid == "GPU-38396162-3031-3233-6364-656634353637"
    assert (device.free_bytes, device.target.name) == (3 << 30, "gfx906")
    assert device.target.subgroup_size == 64


@slow
def test_an_nvidia_gpu_has_the_same_uid_and_cache_as_under_cuda():
    cuda = cuda_environment(
        TILETUNE_EMULATOR_DEVICES="2",
        TILETUNE_EMULATOR_UUIDS=f"{'ab' * 16},{layer.UUID.hex()}",
        TILETUNE_EMULATOR_L2_BYTES=f"{6 << 20},{96 << 20}",
    )
    with Child(cuda | layer.environment(extensions=f"cl_khr_device_uuid {NVIDIA}")) as child:
        ours = Harness("opencl", child).device
        theirs = child.call(lambda: load_backend("cuda").devices()[1], timeout=60)
    assert ours.target.cache_bytes == theirs.target.cache_bytes == 96 << 20
    assert ours.uid == theirs.uid
    assert ours.free_bytes == theirs.free_bytes > 0


def test_an_nvidia_gpu_in_prohibited_mode_is_passed_over_with_the_cure():
    cuda = cuda_environment(
        TILETUNE_EMULATOR_UUIDS=layer.UUID.hex(), TILETUNE_EMULATOR_COMPUTE_MODE="2"
    )
    with Child(cuda | layer.environment(extensions=f"cl_khr_device_uuid {NVIDIA}")) as child:
        with pytest.raises(UnavailableError, match="compute mode is prohibited"):
            child.call(lambda: load_backend("opencl").devices(), timeout=60)
        (reason,) = child.call(lambda: load_backend("opencl").passed_over(), timeout=60)
    assert "-c DEFAULT" in reason
