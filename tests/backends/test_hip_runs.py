"""HIP kernels through AMD's bindings, over the stand-in runtime."""

import os
import shutil

import numpy as np
import pytest

import tiletune
from tests.backends.harness import hip_environment, rocm_path
from tests.conftest import ROOT
from tests.servers import Cluster
from tiletune.backends import load_backend
from tiletune.backends.hip import installation
from tiletune.backends.hip.backend import HipToolchain
from tiletune.backends.interface import CandidateError, MisfitError, gpu_uid
from tiletune.common.errors import MachineError, UnavailableError
from tiletune.execution.child import Child
from tiletune.spaces.workload import KernelSource, Launch

pytestmark = pytest.mark.slow

COUNT = "__global__ void k(int* x) { atomicAdd(x, 1); }"


@pytest.fixture
def machine(monkeypatch, folder):
    """Puts an emulated AMD GPU before this process's children."""

    def install(*arguments, **settings):
        for name, value in hip_environment(*arguments, **settings).items():
            monkeypatch.setenv(name, value)
        installation.installed.cache_clear()

    return install


def row_sums(folder):
    """The example, with two sizes of workgroup."""
    job = shutil.copytree(ROOT / "examples/row_sums", folder / "row_sums") / "job.toml"
    text = job.read_text().replace("[64, 128, 256, 512]", "[256]").replace("[0, 4]", "[0]")
    job.write_text(text.replace("4096x4096", "3x600"))
    return job


def statuses(result):
    return {each.config["lanes"]: each.status for each in result.trials}


def test_a_variant_that_assumes_32_lanes_loses_and_the_winner_exports(machine, folder):
    machine("gfx942")
    result = tiletune.tune(row_sums(folder))
    assert statuses(result) == {0: "ok", 32: "wrong_result"}
    assert result.best.config["lanes"] == 0
    (winner,) = tiletune.best()
    assert (winner.setup.backend, winner.setup.target.subgroup_size) == ("hip", 64)
    for name, format in (("best.json", "json"), ("best.h", "c-header"), ("best.py", "python")):
        tiletune.export(name, format=format)
        assert "row_sums.hip" in (folder / name).read_text()
    verified = tiletune.verify("best.h", "3x600", require_config=True)
    assert (verified.ok, len(verified.results)) == (True, 1)


def test_on_waves_of_32_that_variant_is_right_and_only_workers_with_this_rocm_build(
    machine, folder
):
    from distributed import Client

    from tiletune.execution.cluster.roster import DeviceQuery, Roster

    machine("gfx1100")
    with Cluster(folder) as cluster:
        cluster.add_worker()
        cluster.add_worker(device=False, env={"ROCM_PATH": "/none"})
        result = tiletune.tune(row_sums(folder), cluster=cluster.address)
        with Client(cluster.address) as client:
            roster = Roster(client, DeviceQuery(("hip",), None, None, None))
            (timer,) = (each for each in roster.refresh() if each.device)
            assert (len(roster.members), roster.builders(timer.device)) == (2, [timer])
    assert statuses(result) == {0: "ok", 32: "ok"}


def test_a_cuda_source_runs_and_a_config_that_ends_the_process_is_to_blame(machine):
    machine()
    kernel = tiletune.Kernel(
        "k",
        """__constant__ float scale[1];
        __global__ void k(float* y, const float* x) {
          extern __shared__ float tile[];
          tile[threadIdx.x] = x[threadIdx.x + stray];
          __syncthreads();
          y[threadIdx.x] = scale[0] * tile[63 - threadIdx.x];
        }""",
        parameters={"stray": [0, 1 << 20], "block_size_x": [64]},
        arguments=[np.zeros(64, "f"), np.arange(64, dtype="f")],
        constants={"scale": np.full(1, 2, "f")},
        expected=[2 * np.arange(64, dtype="f")[::-1], None],
        shared_bytes=256,
        size=64,
    )
    good, bad = sorted(tiletune.tune(kernel).trials, key=lambda each: each.config["stray"])
    assert (good.status, bad.status) == ("ok", "runtime_failed")
    assert "Memory access fault" in bad.log


def in_child(function, *arguments, architecture="gfx942", variables=(), **settings):
    with Child(hip_environment(architecture, **settings) | dict(variables)) as child:
        return child.call(function, *arguments, timeout=120)


def list_devices():
    return load_backend("hip").devices(), load_backend("hip").passed_over()


def test_a_card_keeps_its_uid_under_any_number():
    settings = {"DEVICES": "3", "SERIALS": "00000000000000aa,XX,00000000000000cc"}
    every, _ = in_child(list_devices, **settings)
    # These are the two forms that OpenCL gives.
    assert [each.uid for each in every[:2]] == [gpu_uid(b"00000000000000aa"), "pci-0000:02:00.0"]
    visible = {"ROCR_VISIBLE_DEVICES": "2,1", "HIP_VISIBLE_DEVICES": "1"}
    (only,), _ = in_child(list_devices, variables=visible, **settings)
    assert (only.id, only.uid) == ("hip:0", every[1].uid)
    assert (only.target.max_shared_bytes, only.free_bytes) == (65536, only.memory_bytes)


def uids_under_hip_and_iree():
    from tiletune.backends.iree.devices import _describe

    (device,) = load_backend("hip").devices()
    reported = gpu_uid(b"XX".ljust(16, b"\0"))
    return device.uid, _describe("amd", 0, "Radeon", reported, "- gpu-arch-name: gfx1100").uid


def test_a_card_with_no_serial_number_has_the_same_uid_under_iree():
    pytest.importorskip("iree.runtime")
    assert set(in_child(uids_under_hip_and_iree, SERIALS="XX")) == {"pci-0000:01:00.0"}


def test_a_gpu_that_rocm_cannot_build_for_is_passed_over():
    (usable,), (why,) = in_child(list_devices, architecture="gfx999,gfx1030", DEVICES="2")
    assert (usable.id, usable.target.name, usable.target.subgroup_size) == ("hip:1", "gfx1030", 32)
    assert "cannot build for gfx999. Install a newer ROCm" in why


def test_the_real_runtime_says_that_it_has_no_gpu():
    if os.access("/dev/kfd", os.F_OK):
        pytest.skip("this machine has an AMD GPU")
    variables = {"ROCM_PATH": rocm_path(), "LD_LIBRARY_PATH": f"{rocm_path()}/lib"}
    with Child(variables) as child, pytest.raises(UnavailableError, match="No AMD GPU is visible"):
        child.call(list_devices, timeout=60)


def run_each(*kernels):
    """What each kernel leaves in x, or the error that it meets."""
    toolchain = HipToolchain("gfx942")
    queue, outcomes = toolchain.open(load_backend("hip").devices()[0], "cold"), []
    for text, changes in kernels:
        fields = {"kernel": "k", "grid": (1,), "workgroup": (64,), "arguments": ("x",)} | changes
        launches, x = [Launch(**fields)], queue.allocate(4)
        artifact = toolchain.compile(KernelSource(text=text), launches, {})
        artifact.files["kernel.hip"] = text.encode()
        try:
            queue.write(x, np.zeros(4, np.uint8))
            queue.load(artifact, launches, {"x": x}).run(lambda: None)
            outcomes.append(int(queue.read(x).view(np.int32)[0]))
        except (CandidateError, MachineError) as error:
            outcomes.append(error)
    return outcomes


def test_launches(tmp_path):
    synchronising = """#include <hip/hip_cooperative_groups.h>
    __global__ void k(int* x) { cooperative_groups::this_grid().sync(); atomicAdd(x, 1); }"""
    # The lanes that take the branch vote, and the others wait at the barrier.
    voting = """__global__ void k(int* x) {
      if (threadIdx.x >= 20) *x = __popcll(__ballot(1));
      __syncthreads();
    }"""
    counted, too_large, votes, misfit = in_child(
        run_each,
        (synchronising, {}),
        (synchronising, {"grid": (1000,)}),
        (voting, {}),
        (COUNT, {"symbols": {"weights": "x"}}),
        TRACE=str(tmp_path / "trace"),
    )
    assert (counted, votes) == (64, 44)
    assert "Launch fewer blocks" in too_large.log
    assert isinstance(misfit, MisfitError)
    steps = [each.split()[-1] for each in (tmp_path / "trace").read_text().splitlines()]
    assert steps[2:8] == ["evict_cache", "hold_stream", "event", "cooperative", "_Z1kPi", "event"]
    assert steps.count("cooperative") == 1


def test_the_machines_faults_are_not_the_kernels():
    faults = "_Z1kPi:OUT_OF_MEMORY:1,running _Z1kPi:ECC_UNCORRECTABLE"
    full, broken = in_child(run_each, (COUNT, {}), (COUNT, {}), FAIL=faults)
    assert (isinstance(full, MachineError), "out of memory" in str(full)) == (True, True)
    assert (isinstance(broken, MachineError), "hardware error" in str(broken)) == (True, True)
