"""A GPU whose times, resources and faults a test decides. The search and `explain` are real."""

from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

import tiletune
from tiletune.backends.interface import Artifact, CandidateError, LoadedKernel, LoadedProblem
from tiletune.execution.builder import Build
from tiletune.execution.devices import DeviceList
from tiletune.execution.executor import DeviceGroup, InlineExecutor
from tiletune.execution.runner import Runner
from tiletune.spaces.outcomes import Status

SOURCE = "__kernel void copy(__global float *out, __global const float *x) {}"


def kernel(parameters, **fields):
    data = np.ones(64, np.float32)
    return tiletune.Kernel(
        "copy",
        SOURCE,
        parameters=parameters,
        size=64,
        workgroup=[1],
        arguments={"out": np.zeros_like(data), "x": data},
        outputs=["out"],
        reference=lambda x: x,
        **fields,
    )


@dataclass
class Bench:
    """`time_of` and the others take a config's values. `launched` has the config of each launch."""

    time_of: object = None
    status_of: object = lambda **config: Status.OK
    resources_of: object = lambda **config: {}
    ignored: tuple = ()
    noise: float = 0.002
    copy_bandwidth: float | None = None
    is_here: bool = True
    launched: list = field(default_factory=list)

    def install(self, monkeypatch, device):
        random, bench = np.random.default_rng(0), self

        class Kernel(LoadedKernel):
            def __init__(self, config):
                self.config = config

            def launch(self):
                bench.launched.append(self.config)
                return bench.time_of(**self.config) * np.exp(random.normal(0, bench.noise))

            def verify(self):
                if (status := bench.status_of(**self.config)) is not Status.OK:
                    raise CandidateError(status, "It is <b>off</b>.")

            def checked_launch(self):
                return self.launch(), ()

        class Problem(LoadedProblem):
            def load(self, candidate):
                return Kernel(_config(candidate.recipe))

            def copy_bandwidth(self, device):
                return bench.copy_bandwidth

        class Executor(InlineExecutor):
            def build(self, recipe):
                config, built = _config(recipe), Future()
                code = repr([each for each in config.items() if each[0] not in bench.ignored])
                resources = bench.resources_of(**config)
                files = {"code": code.encode()}
                artifact = Artifact(files=files, binary_name="code", resources=resources)
                built.set_result(Build(artifact, 0.0))
                return built

        class CheckingRunner(Runner):
            runs_kernels = True

        group = DeviceGroup(
            device, lambda *_: Executor(device, lambda _: Problem(), CheckingRunner)
        )
        planning = "tiletune.search.planning"
        monkeypatch.setattr("tiletune.execution.runner._copy_bandwidths", {})
        monkeypatch.setattr(f"{planning}.local_group", lambda *_: group)
        monkeypatch.setattr(f"{planning}.choose_devices", lambda *_: [[device]])
        monkeypatch.setattr(
            f"{planning}.discover", lambda *_: DeviceList((device,) * self.is_here, {})
        )
        return self


def _config(recipe):
    """Without the macros that every kernel gets."""
    defines = recipe.plan.defines.items()
    return {n: value for n, value in defines if "_size_" not in n and n != "kernel_tuner"}
