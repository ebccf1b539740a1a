"""Runs kernels in this very process, where a sanitizer can watch them."""

import numpy as np

from gpu_checks.problems import Problem, covering_configs
from gpu_checks.running import SCRIPTS
from tiletune.backends import load_backend
from tiletune.backends.cuda.backend import BACKEND as CUDA
from tiletune.backends.interface import Candidate, CandidateError, Device
from tiletune.backends.native.recipe import KernelRecipe
from tiletune.backends.native.toolchain import Queue
from tiletune.spaces.config import format_config
from tiletune.spaces.operations.base import Operation
from tiletune.spaces.outcomes import Status
from tiletune.spaces.verification import as_bytes
from tiletune.spaces.workload import KernelSource, Launch

KERNELS = SCRIPTS / "gpu_checks" / "kernels"


def find_device(device_id: str) -> Device:
    listed = load_backend(device_id.partition(":")[0]).devices()
    return next(each for each in listed if each.id == device_id)


def verify(problem: list, device_id: str, bare: bool) -> None:
    """With `bare`, buffers have no canaries, inside which memcheck would see no stray read."""
    operation, device = Problem(*problem).make(), find_device(device_id)
    program = load_backend(device.backend).program(operation, device.target, device)
    runner = (
        None if bare else program.problem_loader("cold" if device.kind == "gpu" else "warm")(device)
    )
    queue = program.toolchain.open(device, "warm") if bare else None
    wrong = []
    for config in covering_configs(program):
        print(format_config(config))
        recipe = program.recipe(config)
        try:
            if runner:
                runner.load(Candidate(recipe, recipe.build())).verify()
            else:
                _verify_bare(queue, operation, recipe)
        except CandidateError as error:
            print(error)
            # A sampled config may need more registers than there are, as in any search.
            if error.status is not Status.COMPILE_FAILED or config == program.default:
                wrong.append(error)
            if error.corrupts or error.status is Status.RUNTIME_FAILED:
                break
    if wrong:
        raise wrong[0]


def _verify_bare(queue: Queue, operation: Operation, recipe: KernelRecipe) -> None:
    case = operation.case()
    buffers = {each.name: each for each in (*operation.buffers(), *recipe.plan.scratch)}
    regions = {name: queue.allocate(each.nbytes) for name, each in buffers.items()}
    poison = {name: each.poison(buffers[name].dtype) for name, each in case.expected.items()}
    for name, values in {**poison, **case.inputs}.items():
        queue.write(regions[name], as_bytes(values))
    queue.load(recipe.build(), recipe.plan.launches, regions).run(lambda: None)
    for name, expected in case.expected.items():
        if mismatch := expected.mismatch(queue.read(regions[name]).view(buffers[name].dtype)):
            raise CandidateError(Status.WRONG_RESULT, f"In {name!r}, {mismatch}.")


def run_planted_bug(kernel: str, device_id: str) -> None:
    device = find_device(device_id)
    program = CUDA.program(Problem("reduction", "1x1", "f32").make(), device.target, device)
    queue = program.toolchain.open(device, "warm")
    launches = [Launch(kernel=kernel, grid=(1,), workgroup=(64,), arguments=("words",))]
    source = KernelSource(text=(KERNELS / "planted_bugs.cu").read_text(encoding="utf-8"))
    artifact = program.toolchain.compile(source, launches, {})
    words = queue.allocate(64 * np.dtype(np.int32).itemsize)
    queue.load(artifact, launches, {"words": words}).run(lambda: None)
