"""What the hip backend does without ROCm: languages, flags, targets and errors."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest

import tiletune
from tests.backends.harness import cuda_environment
from tiletune.backends import pci
from tiletune.backends.hip import devices, errors, installation
from tiletune.backends.hip.flags import hiprtc_options
from tiletune.common.errors import InputError, UnavailableError
from tiletune.execution.devices import DeviceList, backends_for, discover, why_no_device
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import find_target
from tiletune.workloads.loading import load_workloads

BODY = "__global__ void k(float* x) {}\n"
PORTABLE = "#ifdef __HIP__\n#include <hip/hip_runtime.h>\n#endif\n"


def kernel(source, **fields):
    fields = {"arguments": [np.zeros(4, np.float32)], "outputs": [0], "size": 4} | fields
    return tiletune.Kernel("k", source, parameters={"block_size_x": [4]}, **fields)


@pytest.mark.parametrize(
    ("name", "above", "language", "backends"),
    [
        ("k.hip", "", None, ["hip"]),
        ("k.cpp", '#include "hip/hip_runtime.h"\n', None, ["hip"]),
        ("k.cu", "", "HIP", ["hip"]),
        ("k.cu", "", None, ["cuda", "hip"]),
        ("k.cu", PORTABLE, None, ["cuda", "hip"]),
        ("k.cu", "// #include <hip/hip_runtime.h>\n", None, ["cuda", "hip"]),
        ("k.hip", PORTABLE, "cuda", ["cuda", "hip"]),
    ],
)
def test_a_source_goes_to_the_backends_that_may_build_it(folder, name, above, language, backends):
    (folder / name).write_text(above + BODY)
    (workload,) = kernel(folder / name, language=language).workloads(None)
    assert backends_for(workload, "auto") == backends
    assert backends_for(workload, "hip") == ["hip"]


def test_a_t1_file_in_hip_counts_workgroups_and_has_dynamic_shared_memory(folder):
    (folder / "k.cpp").write_text(BODY)
    array = {"Name": "x", "Type": "float", "MemoryType": "Vector", "Size": 4, "Output": 1}
    tile = {"Name": "tile", "Type": "float", "MemoryType": "Local", "Size": 8}
    document = {
        "ConfigurationSpace": {"TuningParameters": [{"Name": "n", "Type": "int", "Values": "[4]"}]},
        "KernelSpecification": {
            "Language": "HIP",
            "KernelName": "k",
            "KernelFile": "k.cpp",
            "GlobalSize": {"X": "3"},
            "LocalSize": {"X": "n"},
            "Arguments": [array | {"FillType": "Constant", "FillValue": 0}, tile],
        },
    }
    (folder / "job.json").write_text(json.dumps(document))
    workload = load_workloads("job.json", None, None, None, "auto", None)[0].runnable()
    (launch,) = workload.plan({"n": 4}, find_target("gfx942"), "hip").launches
    assert backends_for(workload, "auto") == ["hip"]
    assert (launch.grid[0], launch.arguments, launch.shared_bytes) == (3, ("x",), 32)


def test_a_built_in_operation_is_sent_to_opencl_and_iree():
    with pytest.raises(InputError, match=r"cannot run matmul.*opencl or --backend iree"):
        backends_for(make_operation("matmul"), "hip")
    assert "hip" not in backends_for(make_operation("matmul"), "auto")


def test_a_cuda_user_hears_of_hip_only_where_there_is_an_amd_gpu():
    listing = DeviceList((), {"cuda": "No driver.", "hip": "No ROCm."})
    assert why_no_device(listing, ["cuda", "hip"]) == ["No driver."]
    with_gpu = replace(listing, passed_over={"hip": ["No ROCm."]})
    assert why_no_device(with_gpu, ["cuda", "hip"]) == ["No driver.", "No ROCm."]
    assert why_no_device(DeviceList((), {"hip": "No ROCm."}), ["hip"]) == ["No ROCm."]


@pytest.mark.slow
def test_beside_an_nvidia_gpu_hip_is_asked_only_on_request(monkeypatch):
    for name, value in cuda_environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("ROCM_PATH", "/none")
    assert not discover(["cuda", "hip"], any_will_do=True).unavailable
    assert "hip" in discover(["cuda", "hip"]).unavailable


@pytest.mark.parametrize("families", [set(), {"amd"}])
def test_without_the_extra_the_cure_is_given(monkeypatch, families):
    monkeypatch.setitem(sys.modules, "rocm.bindings.util.paths", None)
    monkeypatch.setattr(installation, "installed", installation.installed.__wrapped__)
    monkeypatch.setattr(pci, "gpu_families", lambda: families)
    with pytest.raises(UnavailableError, match=r"pip install '\.\[hip\]'"):
        installation.installed()
    assert ["'.[hip]'" in each for each in devices.passed_over()] == [True] * len(families)


@pytest.mark.parametrize(
    ("flags", "options", "lines"),
    [
        ("-O2 -ffast-math -mllvm -lower", "gfx942 -O2 -ffast-math -mllvm -lower", ""),
        ("-x hip -c -o k.o -fgpu-rdc -lm -fPIC -Werror --save-temps --genco", "gfx942", ""),
        ("--offload-arch=gfx90a --offload-arch gfx1100,gfx942", "gfx942", ""),
        ("--offload-arch=native", "gfx942", ""),
        ("--amdgpu-target=gfx942:xnack-", "gfx942:xnack-", ""),
        ("--offload-arch=gfx942:xnack- --offload-arch=gfx942:xnack+", "gfx942", ""),
        ("-DNDEBUG -DT=a=b -UN", "gfx942 -DNDEBUG", "#undef T\n#define T a=b\n#undef N\n"),
        ("-DF(x)=x -DON", "gfx942", "#undef F\n#define F(x) x\n#undef ON\n#define ON 1\n"),
    ],
)
def test_hipccs_flags_become_hiprtcs(flags, options, lines):
    architecture, *others = options.split()
    wanted = [f"--offload-arch={architecture}", "-std=c++17", *others]
    assert hiprtc_options(flags.split(), "gfx942") == (wanted, lines)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--offload-arch=gfx90a", "does not name the target, which is gfx942"),
        ("--offload-arch=gfx942:fast", "not xnack or sramecc"),
        ("--offload-arch=", "needs a value"),
        ("-mllvm", "needs a value"),
        ("k.hip", "not a compiler flag"),
    ],
)
def test_a_bad_flag_is_named(flags, words):
    with pytest.raises(InputError, match=words):
        hiprtc_options(flags.split(), "gfx942")


def test_any_amd_architecture_is_a_target_with_its_wave_size():
    lanes = {name: find_target(name).subgroup_size for name in ("gfx906", "GFX1030", "gfx90a")}
    assert lanes == {"gfx906": 64, "GFX1030": 32, "gfx90a": 64}
    with pytest.raises(InputError, match="gfx942"):
        find_target("gfx942x")


def test_every_classified_error_is_one_of_the_runtimes():
    hip = pytest.importorskip("rocm.bindings.hip")
    assert {f"hipError{name}" for name in errors._MACHINE_FAULTS} <= {*hip.hipError_t.__members__}
