"""Builds and checks configs on a backend, without the search loop."""

import os
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

from tiletune.backends import load_backend
from tiletune.backends.interface import Candidate
from tiletune.execution.child import Child
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.targets import find_target

ON_REAL_GPU = bool(os.environ.get("TILETUNE_TEST_GPU"))


def cuda_environment(launcher="bindings", **settings):
    """The variables under which a child sees a CUDA device: the emulator, or a real one."""
    pytest.importorskip("cuda.bindings")
    if launcher == "pycuda" and not find_spec("pycuda"):
        pytest.skip("PyCUDA is not installed; scripts/build_pycuda builds it")
    chosen = {"TILETUNE_CUDA_LAUNCHER": launcher, **settings}
    if ON_REAL_GPU:
        return chosen
    from tests.stand_ins.cuda import environment

    return environment() | chosen


def rocm_path():
    pytest.importorskip("rocm.bindings")
    if "TILETUNE_ROCM_PATH" not in os.environ:
        pytest.skip("no ROCm; set TILETUNE_ROCM_PATH to what scripts/install_rocm prints")
    return os.environ["TILETUNE_ROCM_PATH"]


def hip_environment(architecture="gfx942", **settings):
    """The variables under which a child sees an emulated AMD GPU, with the emulator's settings."""
    from tests.stand_ins.hip import environment

    variables = environment(rocm_path(), architecture)
    return variables | {f"TILETUNE_EMULATOR_{name}": value for name, value in settings.items()}


def relayout_environment():
    """On a Zen 3, which lacks AVX-512, PoCL 3.0's loops over work-items spoil some f16 configs."""
    cpu = Path("/proc/cpuinfo")
    is_affected = cpu.exists() and "avx512f" not in cpu.read_text()
    return {"POCL_WORK_GROUP_METHOD": "repl"} if is_affected else {}


def build_for(target, workload, config=None, backend="cuda"):
    """The artifact of a config, or of the default, with no device."""
    program = load_backend(backend).program(workload, find_target(target), None)
    return program.recipe(config or program.default).build()


def _first_device(backend):
    return min(load_backend(backend).devices(), key=lambda device: device.kind != "gpu")


def _verify(load_problem, device, recipes):
    problem = load_problem(device)
    for recipe in recipes:
        print("checking", recipe.plan.defines if hasattr(recipe, "plan") else recipe, flush=True)
        problem.load(Candidate(recipe, recipe.build())).verify()


class Harness:
    def __init__(self, backend, child):
        self.backend = load_backend(backend)
        self.child = child
        self.device = child.call(_first_device, backend, timeout=120)

    def program(self, workload):
        return self.backend.program(workload, self.device.target, self.device)

    def verify(self, workload, configs):
        """Raises CandidateError or ChildDiedError unless every config gives the right answer."""
        program = self.program(workload)
        recipes = [program.recipe(config) for config in configs]
        try:
            self.child.call(
                _verify, program.problem_loader("warm"), self.device, recipes, timeout=300
            )
        except Exception as error:
            error.add_note(f"{workload.problem}\n{self.child.output()[-2000:]}")
            raise

    def verify_sample(self, workload, count, seed=0):
        """Checks the default and `count` other legal configs."""
        program = self.program(workload)
        sample = enumerate_legal(program.space).sample(count, seed=seed)
        self.verify(workload, [program.default, *sample])


@contextmanager
def open_harness(backend, **settings):
    """Starting one costs a second, so share it through a module-scoped fixture."""
    with Child(cuda_environment(**settings) if backend == "cuda" else settings) as child:
        yield Harness(backend, child)
