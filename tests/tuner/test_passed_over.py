"""A GPU that is left out is named, with the reason and the cure."""

import logging
import subprocess
from dataclasses import replace

import pytest

import tiletune
from tests.backends.harness import ON_REAL_GPU, cuda_environment
from tests.backends.iree.test_iree_devices import StandInDriver
from tests.command import call
from tests.stand_ins.cuda import seen_by_iree
from tiletune.backends import load_backend, pci
from tiletune.backends.interface import Device
from tiletune.common.errors import InputError
from tiletune.execution import devices
from tiletune.execution.devices import choose_devices
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import find_target

pytestmark = pytest.mark.skipif(ON_REAL_GPU, reason="these play other machines")


@pytest.fixture
def machine(monkeypatch):
    """Puts the stand-in driver, with these settings, before the processes that list devices."""

    def install(adapt=dict, **settings):
        variables = {f"TILETUNE_EMULATOR_{name}": str(value) for name, value in settings.items()}
        for name, value in adapt(cuda_environment(**variables)).items():
            monkeypatch.setenv(name, value)

    return install


def choose(caplog, operation="reduction", backend="auto", request=None):
    """The device, and the warnings, which Python shows even where logging is not set up."""
    caplog.clear()
    (group,) = choose_devices(make_operation(operation), backend, request)
    warnings = [each.message for each in caplog.records if each.levelno >= logging.WARNING]
    return [each.id for each in group], "\n".join(warnings)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"DRIVER": 12040}, ["supports only CUDA 12.4", "580", "'.[cuda12]'"]),
        pytest.param({"DRIVER": 11080}, ["CUDA 11.8", "525"], marks=pytest.mark.slow),
        pytest.param({"SM": 70}, ["cannot build for sm_70", "'.[cuda12]'"], marks=pytest.mark.slow),
        pytest.param({"FAIL": "cuInit:SYSTEM_DRIVER_MISMATCH"}, ["Reboot"], marks=pytest.mark.slow),
    ],
)
def test_a_lesser_backend_comes_with_the_reason(machine, caplog, settings, words):
    machine(**settings)
    chosen, warnings = choose(caplog)
    assert chosen == ["opencl:0"]
    assert all(word in warnings for word in words), warnings
    assert "nvidia.icd" in warnings or "FAIL" in settings


@pytest.mark.slow
def test_one_old_gpu_among_others_is_named_everywhere(machine, caplog, folder):
    machine(DEVICES=2, SM="70,120", L2_BYTES=1 << 20)
    chosen, warnings = choose(caplog, request="all")
    assert chosen == ["cuda:1"]
    assert "cannot build for sm_70" in warnings
    assert "opencl" not in warnings
    assert choose(caplog, request="cuda:1") == (["cuda:1"], "")
    with pytest.raises(InputError, match="cannot build for sm_70"):
        choose(caplog, request="cuda:0")
    assert call("devices", "--backend", "cuda").stderr.count("cannot build for sm_70") == 1
    tuned = call("tune", "reduction", "--shape", "8x64", "--budget", 1)
    assert (tuned.returncode, tuned.stderr.count("cannot build for sm_70")) == (0, 1)


@pytest.mark.slow
def test_a_clusters_worker_says_why_it_takes_a_lesser_backend(machine):
    pytest.importorskip("distributed")
    from tiletune.execution.cluster.roster import DeviceQuery

    machine(DRIVER=12040)
    device, notes = DeviceQuery(("cuda", "opencl"), None, None, None)()
    assert device.id == "opencl:0"
    assert "'.[cuda12]'" in notes[0]


def test_the_cpu_is_not_chosen_without_a_word(caplog):
    if pci.gpu_families():
        pytest.skip("this machine has a GPU")
    chosen, warnings = choose(caplog)
    assert chosen == ["opencl:0"]
    assert "No GPU was found, so the CPU is used. cuda:" in warnings
    assert "Install NVIDIA's driver" in warnings


def test_an_unlisted_gpu_gets_its_limits_from_the_device(machine):
    machine(SM=103, L2_BYTES=5 << 20)
    (device,) = tiletune.devices("cuda").devices
    target = device.target
    assert (target.name, target.cache_bytes, target.compute_units) == ("sm_103", 5 << 20, 4)


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "extra"), [({}, "cuda"), ({"SM": 70}, "cuda12")])
def test_without_the_extra_the_one_for_this_gpu_is_named(machine, caplog, folder, settings, extra):
    (folder / "cuda.py").write_text("raise ModuleNotFoundError('cuda')")
    machine(lambda variables: variables | {"PYTHONPATH": str(folder)}, **settings)
    assert f"pip install '.[{extra}]'" in choose(caplog)[1]


def test_the_cure_for_a_machine_with_only_the_versioned_library_works(machine, caplog, folder):
    pytest.importorskip("iree.runtime")
    machine()
    chosen, warnings = choose(caplog, "attention")
    assert chosen == ["iree:0"]
    assert "there is only libcuda.so.1" in warnings
    script = f'HOME="$PWD"; {warnings.partition("Run: ")[2]}; echo "$LD_LIBRARY_PATH"'
    path = subprocess.check_output(["bash", "-c", script], text=True).strip()
    machine(lambda variables: variables | {"LD_LIBRARY_PATH": path})
    assert [each.kind for each in tiletune.devices("iree").devices] == ["emulated", "cpu"]


@pytest.mark.slow
def test_iree_says_why_it_cannot_use_a_t4(machine):
    pytest.importorskip("iree.runtime")
    machine(seen_by_iree, SM=75)
    finished = call("devices", "--backend", "iree")
    assert "it is sm_75 and IREE compiles for sm_80 and later" in finished.stderr
    assert "sm_75" not in finished.stdout


def test_iree_says_why_it_cannot_use_an_amd_chip(monkeypatch):
    drivers = {"cuda": StandInDriver(), "hip": StandInDriver(MI50="- gpu-arch-name: gfx906")}
    monkeypatch.setattr(pytest.importorskip("iree.runtime"), "get_driver", drivers.get)
    (reason,) = load_backend("iree").passed_over()
    assert "MI50 is passed over, since it is gfx906" in reason


def test_gpus_without_any_driver_are_found_on_the_bus(tmp_path, monkeypatch):
    pytest.importorskip("iree.runtime")
    if any(each.kind == "gpu" for each in tiletune.devices().devices):
        pytest.skip("this machine has a GPU's driver")
    monkeypatch.setattr(pci, "_DEVICES", tmp_path)

    def plug(slot, vendor, kind):
        (tmp_path / slot).mkdir()
        (tmp_path / slot / "vendor").write_text(f"{vendor}\n")
        (tmp_path / slot / "class").write_text(f"{kind}\n")

    def reasons():
        return [" ".join(load_backend(name).passed_over()) for name in ("cuda", "iree")]

    plug("audio", "0x10de", "0x040300")
    plug("console", "0x1a03", "0x030000")
    assert reasons() == ["", ""]
    plug("h100", "0x10de", "0x030200")
    plug("mi300", "0x1002", "0x120000")
    cuda, iree = reasons()
    assert "Install NVIDIA's driver" in cuda
    assert "Install ROCm" in iree


@pytest.mark.parametrize(("free_gib", "is_named"), [(20, True), (None, True), (75, False)])
def test_an_idle_twin_of_a_busy_gpu_is_named(monkeypatch, caplog, free_gib, is_named):
    idle = Device(
        backend="cuda",
        index=1,
        name="H100",
        kind="gpu",
        driver="580",
        target=find_target("sm_90"),
        memory_bytes=80 << 30,
        free_bytes=79 << 30,
    )
    first = replace(idle, index=0, free_bytes=free_gib and free_gib << 30)
    monkeypatch.setattr(devices, "discover", lambda *_, **__: devices.DeviceList((first, idle), {}))
    chosen, warnings = choose(caplog)
    assert (chosen, "--device cuda:1" in warnings) == (["cuda:0"], is_named)
    assert choose(caplog, request=0) == (["cuda:0"], "")
