"""The backend `numpy`: it runs `scale` on the host, a chunk at a time."""

import platform
import time
import zlib
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from tiletune.plugins import (
    Artifact,
    Backend,
    CandidateError,
    Device,
    LoadedKernel,
    LoadedProblem,
    Parameter,
    Program,
    Space,
    Status,
    find_target,
    fingerprint,
)
from tiletune_scale.operation import Scale


@dataclass(frozen=True)
class ChunkRecipe:
    """Nothing is compiled, so all configs share one artifact, and differ in their launch."""

    chunk: int
    key = "tiletune-scale 1"

    @property
    def launch_key(self):
        return str(self.chunk)

    def build(self):
        return Artifact(files={}, binary_name=None)

    def check_compiler(self):
        pass


class ScaleKernel(LoadedKernel):
    def __init__(self, case, chunk):
        self.x, self.expected, self.chunk = case.inputs["x"], case.expected["y"], chunk
        self.y = np.empty_like(self.x)

    def launch(self):
        began = time.perf_counter()
        for start in range(0, self.x.size, self.chunk):
            part = slice(start, start + self.chunk)
            np.multiply(self.x[part], 2, out=self.y[part])
        return 1e3 * (time.perf_counter() - began)

    def checked_launch(self):
        self.y[:] = self.expected.poison(self.y.dtype)
        milliseconds = self.launch()
        if mismatch := self.expected.mismatch(self.y):
            raise CandidateError(Status.WRONG_RESULT, mismatch)
        return milliseconds, (zlib.crc32(self.y),)

    def metrics(self):
        return {"numpy_calls": -(-self.x.size // self.chunk)}


class ScaleProblem(LoadedProblem):
    def __init__(self, case, device):
        self.case = case

    def load(self, candidate):
        return ScaleKernel(self.case, candidate.recipe.chunk)


class ScaleProgram(Program):
    def __init__(self, operation):
        self.operation = operation
        self.space = Space((Parameter("chunk", (64, 1024, 16384, 262144)),))
        self.default = {"chunk": 64}
        self.compiler = f"NumPy {np.__version__}"

    @cached_property
    def source_hash(self):
        return fingerprint(ChunkRecipe.key, self.operation.case_hash)

    def recipe(self, config):
        return ChunkRecipe(config["chunk"])

    def plan_hash(self, config):
        return fingerprint(config)

    def problem_loader(self, cache):
        return partial(ScaleProblem, self.operation.case())


class NumpyBackend(Backend):
    def accepts(self, workload):
        return isinstance(workload, Scale)

    def devices(self):
        host = Device(
            backend="numpy",
            index=0,
            name=platform.machine(),
            kind="cpu",
            driver=f"Python {platform.python_version()}",
            target=find_target("cpu"),
        )
        return [host]

    def program(self, workload, target, device):
        return ScaleProgram(workload)


BACKEND = NumpyBackend()
