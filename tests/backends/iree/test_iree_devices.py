import pytest

from tests.backends.iree.programs import python_without
from tiletune.backends.iree.backend import BACKEND
from tiletune.spaces.operations import make_operation


class StandInDriver:
    """Reports in the format of the runtime's `dump_device_info`."""

    def __init__(self, **reports):
        self.reports = reports

    def query_available_devices(self):
        return [{"device_id": name, "name": name, "path": f"GPU-{name}"} for name in self.reports]

    def dump_device_info(self, device_id):
        return f"\n- memory-total-global-memory-size: 1024 MB\n{self.reports[device_id]}\n"


def test_gpus_that_the_compiler_serves_come_before_the_cpu(monkeypatch):
    drivers = {
        "cuda": StandInDriver(
            T4="- gpu-compute-capability: 7.5", H100="- gpu-compute-capability: 9.0"
        ),
        "hip": StandInDriver(
            MI300="- gpu-arch-name: gfx942:sramecc+:xnack-\n- gpu-compute-unit-count: 228\n"
            "- block-max-shared-memory: 32 KB"
        ),
    }
    monkeypatch.setattr(pytest.importorskip("iree.runtime"), "get_driver", drivers.get)
    devices = BACKEND.devices()
    assert [(each.id, each.kind, each.target.name, each.uid) for each in devices] == [
        ("iree:0", "gpu", "sm_90", "GPU-H100"),
        ("iree:1", "gpu", "gfx942", "GPU-MI300"),
        ("iree:2", "cpu", "cpu", "host"),
    ]
    assert devices[0].memory_bytes == 2**30
    assert (devices[1].target.compute_units, devices[1].target.max_shared_bytes) == (228, 32768)


def test_only_operations_with_mlir_are_accepted():
    assert BACKEND.accepts(make_operation("attention"))
    assert not BACKEND.accepts(make_operation("relayout"))


WITHOUT_WHEELS = """
from tiletune.backends.iree.backend import BACKEND
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.common.errors import UnavailableError
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import find_target

program = BACKEND.program(make_operation("attention"), find_target("gfx942"), None)
print(enumerate_legal(program.space).count > 0, program.default)
for needs_a_wheel in (BACKEND.devices, lambda: program.recipe(program.default)):
    try:
        needs_a_wheel()
    except UnavailableError as error:
        print(error)
"""


def test_without_the_wheels_spaces_work_and_the_rest_gives_the_cure(tmp_path):
    result = python_without(["iree"], tmp_path, "-c", WITHOUT_WHEELS)
    cure = "is not installed. From a clone of tiletune, run: pip install '.[iree]'"
    assert result.stdout.splitlines() == [
        "True {'source': 'compiler'}",
        f"The IREE runtime {cure}",
        f"The IREE compiler {cure}",
    ], result.stderr
