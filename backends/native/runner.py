"""Keeps a problem's buffers on a device, and checks and times kernels on them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from tiletune.backends.interface import CacheMode, Candidate, CandidateError, Device
from tiletune.backends.native.control import run_control
from tiletune.backends.native.guards import GuardedBuffer
from tiletune.backends.native.toolchain import Toolchain
from tiletune.spaces.dtypes import Array
from tiletune.spaces.outcomes import Status
from tiletune.spaces.verification import Case, as_bytes, same_bytes
from tiletune.spaces.workload import Buffer

if TYPE_CHECKING:
    from tiletune.backends.native.program import KernelRecipe

# Reading larger inputs back would take longer than timing a candidate. They are compared for
# finalists and after a wrong result.
_ALWAYS_COMPARED_INPUT_BYTES = 128 << 20


class KernelRunner:
    def __init__(
        self,
        toolchain: Toolchain,
        buffers: Sequence[Buffer],
        case: Case,
        baseline: "KernelRecipe",
        cache: CacheMode,
        device: Device,
    ) -> None:
        self._toolchain = toolchain
        self.queue = toolchain.open(device, cache)
        self.buffers = {each.name: GuardedBuffer(self.queue, each) for each in buffers}
        self._case, self._baseline = case, baseline
        self._inputs = [each.name for each in buffers if each.role == "input"]
        self._poisons = {
            each.name: as_bytes(case.expected[each.name].poison(each.dtype))
            for each in buffers
            if each.role == "output" and each.name in case.expected
        }
        self._first_contents = {
            each.name: self.queue.allocate(each.nbytes) for each in buffers if each.role == "inout"
        }
        for name, region in self._first_contents.items():
            self.queue.write(region, as_bytes(case.inputs[name]))
        self.write_inputs()
        input_bytes = sum(case.inputs[name].nbytes for name in self._inputs)
        self.always_compares_inputs = input_bytes <= _ALWAYS_COMPARED_INPUT_BYTES

    def prepare(self) -> None:
        if self._case.compared:
            self.load(Candidate(self._baseline, self._baseline.build())).verify(thorough=True)
            outputs = {name: self._read(name) for name in self._case.compared}
            self._case = self._case.with_baseline(outputs)

    def check_device(self) -> None:
        run_control(self._toolchain, self.queue)

    def _read(self, name: str) -> Array:
        guarded = self.buffers[name]
        return self.queue.read(guarded.region).view(guarded.buffer.dtype)

    def load(self, candidate: Candidate) -> "KernelExecutable":
        return KernelExecutable(self, candidate)

    def write_inputs(self) -> None:
        for name in self._inputs:
            self.queue.write(self.buffers[name].region, as_bytes(self._case.inputs[name]))

    def poison_outputs(self) -> None:
        for name, poison in self._poisons.items():
            self.queue.write(self.buffers[name].region, poison)

    def reset_in_place_buffers(self) -> None:
        for name, contents in self._first_contents.items():
            self.queue.copy(self.buffers[name].region, contents)

    def changed_input(self) -> str | None:
        for name in self._inputs:
            if not same_bytes(self.queue.read(self.buffers[name].region), self._case.inputs[name]):
                return f"The kernel wrote to its input {name!r}."
        return None

    def wrong_output(self) -> str | None:
        for name, expected in self._case.expected.items():
            if mismatch := expected.mismatch(self._read(name)):
                return f"In {name!r}, {mismatch}."
        return None


class KernelExecutable:
    def __init__(self, runner: KernelRunner, candidate: Candidate) -> None:
        plan = cast("KernelRecipe", candidate.recipe).plan
        self._runner = runner
        self._scratch = {each.name: GuardedBuffer(runner.queue, each) for each in plan.scratch}
        self._buffers = runner.buffers | self._scratch
        regions = {name: guarded.region for name, guarded in self._buffers.items()}
        self._module = runner.queue.load(candidate.artifact, plan.launches, regions)

    @property
    def resources(self) -> Mapping[str, int]:
        return self._module.resources

    def launch(self) -> float:
        return self._module.run(self._runner.reset_in_place_buffers)

    def verify(self, *, thorough: bool) -> None:
        runner = self._runner
        wrong = self._run_and_compare()
        if not (wrong or thorough or runner.always_compares_inputs):
            return
        changed = runner.changed_input()
        if changed and not runner.always_compares_inputs:
            # An earlier candidate may have done it.
            runner.write_inputs()
            wrong, changed = self._run_and_compare(), runner.changed_input()
        if changed:
            runner.write_inputs()
        if fault := changed or wrong:
            raise CandidateError(Status.WRONG_RESULT, fault)

    def _run_and_compare(self) -> str | None:
        self._runner.poison_outputs()
        for guarded in self._scratch.values():
            self._runner.queue.write(guarded.region, np.full(guarded.region.nbytes, 0xFF, np.uint8))
        self.launch()
        for guarded in self._buffers.values():
            if stray := guarded.stray_write():
                # There is no telling what else it hit.
                raise CandidateError(Status.WRONG_RESULT, stray, corrupts=True)
        return self._runner.wrong_output()
