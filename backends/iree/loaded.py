"""Runs a module with the IREE runtime. Nothing here needs the compiler."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from tiletune.backends.answers import Answer, checksum
from tiletune.backends.interface import (
    Candidate,
    CandidateError,
    Device,
    LoadedKernel,
    LoadedProblem,
)
from tiletune.backends.iree.devices import import_runtime, open_device
from tiletune.backends.iree.recipe import IreeRecipe
from tiletune.spaces.baselines import only_nan
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.outcomes import Status
from tiletune.spaces.verification import Case, as_bytes, same_bytes
from tiletune.spaces.workload import Buffer


@dataclass(frozen=True)
class Signature:
    """The function takes the buffers in order, and returns the `output` and `inout` ones in order.

    With `outputs_in_place`, results are written to their own arguments (`iree.abi.output`), so
    that a launch allocates nothing. Without it, `output` buffers are only returned, and not passed.
    """

    buffers: tuple[Buffer, ...]
    function: str = "main"
    outputs_in_place: bool = True

    def with_role(self, *roles: str) -> tuple[Buffer, ...]:
        return tuple(buffer for buffer in self.buffers if buffer.role in roles)

    @property
    def arguments(self) -> tuple[Buffer, ...]:
        return self.buffers if self.outputs_in_place else self.with_role("input", "inout")

    @property
    def results(self) -> tuple[Buffer, ...]:
        return self.with_role("output", "inout")


class IreeProblem(LoadedProblem):
    """If the case has no reference, the outputs of the module `baseline` are the expected ones."""

    def __init__(
        self, signature: Signature, case: Case, device: Device, baseline: bytes = b""
    ) -> None:
        self._baseline = baseline
        self.signature = signature
        self._set_case(case)
        self.runtime = import_runtime()
        self.device = open_device(device)
        self.instance = self.runtime.VmInstance()
        self.hal = self.runtime.create_hal_module(self.instance, self.device)
        self.storage = {
            each.name: self._upload(self._initial_contents(each)) for each in signature.arguments
        }
        self._originals = {
            each.name: self._upload(self._initial_contents(each))
            for each in signature.with_role("inout")
        }
        self.arguments = self.runtime.VmVariantList(len(self.storage))
        for buffer in signature.arguments:
            self.arguments.push_ref(self._view(self.storage[buffer.name], buffer).ref)

    def _set_case(self, case: Case) -> None:
        self.case = case
        self.answers = {
            each.name: Answer(case.expected[each.name], each.dtype)
            for each in self.signature.results
            if each.name in case.expected
        }
        self._poisons: dict[str, Any] = {}

    def prepare(self) -> None:
        if self.case.compared:
            self._set_case(self.case.with_baseline(IreeKernel(self, self._baseline).outputs()))

    def check_device(self) -> None:
        probe = Buffer("probe", (64,), np.dtype(np.uint8), "input")
        source, destination = (self._upload(np.full(64, fill, np.uint8)) for fill in (1, 0))
        self._copy(source, destination)
        if not self.download(destination, probe).all():
            raise CandidateError(Status.RUNTIME_FAILED, "A copy on the device went wrong.")

    def load(self, candidate: Candidate) -> "IreeKernel":
        repeats = cast(IreeRecipe, candidate.recipe).repeats
        return IreeKernel(self, candidate.artifact.binary, repeats)

    def _initial_contents(self, buffer: Buffer) -> Array:
        """What a buffer holds before a launch: its input, or poison if it is an output."""
        if buffer.name in self.case.inputs:
            return self.case.inputs[buffer.name]
        if buffer.name in self.answers:
            return self.answers[buffer.name].poison
        return np.full(buffer.shape, np.nan if is_float(buffer.dtype) else 0, buffer.dtype)

    def _upload(self, array: Array) -> Any:
        return self.device.allocator.allocate_buffer_copy(
            memory_type=self.runtime.MemoryType.DEVICE_LOCAL,
            allowed_usage=self.runtime.BufferUsage.DEFAULT,
            device=self.device,
            buffer=as_bytes(array),
        )

    def _view(self, storage: Any, buffer: Buffer) -> Any:
        element_type = self.runtime.dtypes.map_dtype_to_hal_element_type(buffer.dtype)
        return self.runtime.HalBufferView(storage, buffer.shape, element_type)

    def download(self, storage: Any, buffer: Buffer) -> Array:
        raw = Buffer(buffer.name, (buffer.nbytes,), np.dtype(np.uint8), buffer.role)
        on_device = self.runtime.DeviceArray(self.device, self._view(storage, raw))
        return np.array(on_device.to_host()).view(buffer.dtype).reshape(buffer.shape)

    def _copy(self, source: Any, destination: Any) -> None:
        done = self.device.create_semaphore(0)
        self.device.queue_copy(source, destination, [(done, 0)], [(done, 1)])
        done.wait(1)

    def reset_inouts(self) -> None:
        for name, original in self._originals.items():
            self._copy(original, self.storage[name])

    def poison(self, storage: Mapping[str, Any]) -> None:
        for buffer in self.signature.with_role("output"):
            if buffer.name not in self._poisons:
                self._poisons[buffer.name] = self._upload(self._initial_contents(buffer))
            self._copy(self._poisons[buffer.name], storage[buffer.name])


class IreeKernel(LoadedKernel):
    """`repeats` is how often the module was compiled to run each of its dispatches."""

    def __init__(self, problem: IreeProblem, binary: bytes, repeats: int = 1) -> None:
        self._problem = problem
        self._repeats = repeats
        module = problem.runtime.VmModule.copy_buffer(problem.instance, binary)
        self._context = problem.runtime.VmContext(problem.instance, modules=[problem.hal, module])
        self._function = module.lookup_function(problem.signature.function)
        if self._function is None:
            message = f"The module has no function {problem.signature.function!r}."
            raise CandidateError(Status.RUNTIME_FAILED, message)

    def _invoke(self) -> tuple[float, dict[str, Any]]:
        """Calls the function and waits for the device. Returns seconds and the result buffers."""
        problem = self._problem
        problem.reset_inouts()
        results = problem.runtime.VmVariantList(len(problem.signature.results))
        start = time.perf_counter()
        self._context.invoke(self._function, problem.arguments, results)
        seconds = time.perf_counter() - start
        return seconds, {
            buffer.name: results.get_as_object(index, problem.runtime.HalBufferView).get_buffer()
            for index, buffer in enumerate(problem.signature.results)
        }

    def launch(self) -> float:
        return self._invoke()[0] * 1000 / self._repeats

    def outputs(self) -> dict[str, Array]:
        """Poisons the outputs, runs once, and returns the results."""
        return self._poison_and_run()[1]

    def _poison_and_run(self) -> tuple[float, dict[str, Array]]:
        problem = self._problem
        # If the module allocates its results, it reuses the memory of the last ones that were
        # freed. So an extra run gets that memory, to poison it.
        problem.poison(problem.storage if problem.signature.outputs_in_place else self._invoke()[1])
        seconds, storage = self._invoke()
        results = problem.signature.results
        outputs = {each.name: problem.download(storage[each.name], each) for each in results}
        return seconds * 1000 / self._repeats, outputs

    def verify(self) -> None:
        problem, outputs = self._problem, self.outputs()
        for buffer in problem.signature.with_role("input"):
            now = problem.download(problem.storage[buffer.name], buffer)
            if not same_bytes(now, problem.case.inputs[buffer.name]):
                message = f"The input {buffer.name!r} was overwritten."
                raise CandidateError(Status.WRONG_RESULT, message, corrupts=True)
        self._check(outputs)
        if name := only_nan({name: outputs[name] for name in problem.case.compared}):
            message = f"{name!r} holds only NaN, on generated inputs, so nothing can be checked."
            raise CandidateError(Status.WRONG_RESULT, message)

    def checked_launch(self) -> tuple[float, tuple[int, ...]]:
        milliseconds, outputs = self._poison_and_run()
        return milliseconds, self._check(outputs)

    def check_guards(self) -> None:
        """IREE allocates the buffers itself, so they have no canaries around them."""

    def _check(self, outputs: dict[str, Array]) -> tuple[int, ...]:
        checksums = {name: checksum(outputs[name]) for name in self._problem.answers}
        for name, answer in self._problem.answers.items():
            if mismatch := answer.mismatch(checksums[name], partial(outputs.__getitem__, name)):
                raise CandidateError(Status.WRONG_RESULT, f"In {name!r}, {mismatch}.")
        return tuple(checksums.values())
