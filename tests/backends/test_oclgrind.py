"""The built-in OpenCL kernels under Oclgrind, which checks every access of every work-item."""

import os
import re
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tiletune.backends import load_backend
from tiletune.execution.child import Child
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import find_target
from tiletune.spaces.verification import as_bytes

pytestmark = pytest.mark.slow

DRIVER = Path(os.environ.get("TILETUNE_OCLGRIND", "/usr/lib/oclgrind/liboclgrind-rt-icd.so"))
PROBLEMS = [
    ("reduction", "5x1031", "f32", {}),
    ("reduction", "7x515", "f16", {"op": "argmax"}),
    ("reduction", "1x9001", "bf16", {"op": "min"}),
    ("matmul", "33x35x41", "f32", {}),
    ("matmul", "2x17x19x40", "f16", {"transpose_b": True}),
    ("matmul", "9x21x37", "i8", {}),
    ("matmul", "20x24x48", "bf16", {}),
    ("scatter", "37x3x44", "f32", {}),
    ("scatter", "101x24", "bf16", {"indices": "repeated", "rows": 40}),
    ("scatter", "201x12", "f32", {"op": "add", "indices": "repeated", "rows": 3}),
    ("scatter", "31x48", "i8", {"op": "add"}),
    ("relayout", "72x100", "f32", {"to": "f16"}),
    ("relayout", "3x37x45", "f16", {"op": "negate", "chain": "transpose 0,2,1"}),
    ("relayout", "52x72", "bf16", {"op": "relu", "chain": "pack 16x16"}),
    ("relayout", "5x4x8x8", "i32", {"chain": "unpack 8x8 to 37x28"}),
]
SETTINGS = {
    "OCL_ICD_VENDORS": str(DRIVER),
    "OCLGRIND_DATA_RACES": "1",
    # Oclgrind does not know all the instructions that the optimiser makes.
    "OCLGRIND_BUILD_OPTIONS": "-cl-opt-disable",
}


def oclgrind_device():
    return next(each for each in load_backend("opencl").devices() if "Oclgrind" in each.name)


def run_bare(workload, device, recipe):
    """Without the runner's canaries and poison, which would pass for valid, written memory."""
    queue, case = recipe.toolchain.open(device, "warm"), workload.case()
    buffers = {each.name: each for each in (*workload.buffers(), *recipe.plan.scratch)}
    regions = {name: queue.allocate(each.nbytes) for name, each in buffers.items()}
    # Oclgrind takes an atomic exchange for a use of the old value, which is how these are cleared.
    cleared = (
        {"owners": np.zeros(regions["owners"].nbytes, np.uint8)} if "owners" in regions else {}
    )
    for name, values in {**case.inputs, **cleared}.items():
        queue.write(regions[name], as_bytes(values))
    queue.load(recipe.build(), recipe.plan.launches, regions).run(lambda: None)
    found = {name: queue.read(regions[name]).view(buffers[name].dtype) for name in case.expected}
    return [case.expected[name].mismatch(values) for name, values in found.items()]


class Oclgrind:
    def __init__(self, child):
        self.child = child
        self.device = child.call(oclgrind_device, timeout=60)

    def program(self, workload, target_name):
        target = replace(find_target(target_name), max_shared_bytes=32 << 10, compute_units=2)
        return load_backend("opencl").program(workload, target, self.device)

    def findings(self, workload, recipe):
        wrong = self.child.call(run_bare, workload, self.device, recipe, timeout=120)
        printed = re.sub(r"\d+ warnings? generated\.", "", self.child.output()).strip()
        return "\n".join(filter(None, [printed, *wrong]))


@contextmanager
def open_oclgrind(*, unwritten):
    """Races and bounds are always checked. The check for unwritten values is much slower.

    Open one for each config: its record of what is written goes wrong when an address is reused.
    """
    if not DRIVER.exists():
        pytest.skip("install Debian's oclgrind, or set TILETUNE_OCLGRIND to its ICD library")
    with Child(SETTINGS | {"OCLGRIND_UNINITIALIZED": str(int(unwritten))}) as child:
        yield Oclgrind(child)


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: "-".join(problem[:3]))
def test_sampled_configs_are_clean(problem):
    workload = make_operation(*problem)
    for target in ("cpu", "sm_90", "gfx942"):
        with open_oclgrind(unwritten=target == "cpu") as oclgrind:
            program = oclgrind.program(workload, target)
            (sampled,) = enumerate_legal(program.space).sample(1, seed=2)
            config = program.default if target == "sm_90" else sampled
            findings = oclgrind.findings(workload, program.recipe(config))
        assert not findings, f"{target} {config}\n{findings}"


@pytest.mark.parametrize(
    ("right", "wrong", "finding"),
    [
        ("barrier(CLK_LOCAL_MEM_FENCE);", "", "data race"),
        ("(output + mapped.target)", "(output + mapped.target + 16)", "Invalid write"),
        ("lanes.at[i] = held[i];", "if (i) lanes.at[i] = held[i];", "Uninitialized value"),
    ],
)
def test_a_planted_bug_is_found(right, wrong, finding):
    workload = make_operation("relayout", "32x64")
    with open_oclgrind(unwritten=finding == "Uninitialized value") as oclgrind:
        program = oclgrind.program(workload, "sm_90")
        recipe = program.recipe(program.default)
        source = replace(recipe.source, text=recipe.source.text.replace(right, wrong))
        assert finding in oclgrind.findings(workload, replace(recipe, source=source))
