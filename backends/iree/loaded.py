"""Runs a module with the IREE runtime. Nothing here needs the compiler."""

import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from tiletune.backends.answers import checksum, judge_again, settle_by_draws
from tiletune.backends.interface import (
    Candidate,
    CandidateError,
    Device,
    LoadedKernel,
    LoadedProblem,
    wrong_result,
)
from tiletune.backends.iree.buffers import CallBuffers, IreeMemory
from tiletune.backends.iree.calls import FunctionCall
from tiletune.backends.iree.devices import import_runtime, open_device
from tiletune.backends.iree.recipe import IreeRecipe
from tiletune.spaces.blind_checks import only_nan, why_unchecked
from tiletune.spaces.dtypes import Array
from tiletune.spaces.outcomes import Mismatch, Status
from tiletune.spaces.verification import Case, same_bytes
from tiletune.spaces.workload import Buffer


def _parameter_providers(parameters: Sequence[tuple[str, str]]) -> list[Any]:
    """`parameters` pairs a scope with an archive's path. A scope may have several archives."""
    indices: dict[str, Any] = defaultdict(import_runtime().ParameterIndex)
    for scope, path in parameters:
        indices[scope].load(path)
    return [index.create_provider(scope=scope) for scope, index in indices.items()]


class IreeProblem(LoadedProblem):
    """A launch makes each timed call once, and its time is the geometric mean of theirs.

    Where a case has no reference, the outputs of the module `baseline` are the expected ones.
    It also makes the draws of the tolerance.
    """

    def __init__(
        self,
        calls: Sequence[FunctionCall],
        device: Device,
        baseline: bytes = b"",
        parameters: Sequence[tuple[str, str]] = (),
    ) -> None:
        self._baseline = baseline
        self.runtime = import_runtime()
        opened = open_device(device)
        self.memory = IreeMemory(opened)
        self.instance = self.runtime.VmInstance()
        self.modules = [self.runtime.create_hal_module(self.instance, opened)]
        if providers := _parameter_providers(parameters):
            self.modules.append(self.runtime.create_io_parameters_module(self.instance, *providers))
        self._calls = {each.name: CallBuffers(each, self.memory) for each in calls}
        self._timed = [self._calls[each.name] for each in calls if each.timed]
        self._skipped: dict[str, str] = {}
        self.active = self._timed

    def prepare(self) -> None:
        self._learn_answers(self._timed)

    @cached_property
    def _default(self) -> "IreeKernel":
        return IreeKernel(self, self._baseline)

    def _learn_answers(self, calls: Sequence[CallBuffers]) -> None:
        unknown = [each for each in calls if each.case.compared.keys() - each.case.expected.keys()]
        for call in unknown:
            call.set_case(call.case.with_baseline(self._default.outputs(call)))

    def draw(self) -> bool:
        for call in self.active if self._baseline else ():
            settle_by_draws(call.answers, partial(self._default_outputs, call), call.case.inputs)
        return True

    def _default_outputs(self, call: CallBuffers, moved: Mapping[str, Array]) -> dict[str, Array]:
        case = Case({**call.case.inputs, **moved}, {})
        return self._default.outputs(
            CallBuffers(FunctionCall(call.signature, case, call.name), self.memory)
        )

    def judge_again(self) -> None:
        judge_again([each for call in self.active for each in call.answers.values()])

    def unchecked(self) -> str:
        calls = (e for e in self._calls.values() if e.answers and e.name not in self._skipped)
        by_function = defaultdict(list)
        for call in calls:
            expected = {name: each.expected for name, each in call.answers.items()}
            by_function[call.signature.function].append((expected, call.case.inputs))
        return next(filter(None, map(why_unchecked, by_function.values())), "")

    def timed_parts(self) -> Sequence[str]:
        return [each.name for each in self._timed] if len(self._timed) > 1 else ()

    def other_inputs(self) -> Mapping[str, bool]:
        return {name: True for name, each in self._calls.items() if each not in self._timed}

    def use_inputs(self, name: str | None) -> bool:
        calls = self._timed if name is None else [self._calls[name]]
        if name in self._skipped:
            return False
        if name is not None and name in self.other_inputs():
            try:
                self._learn_answers(calls)
            except (RuntimeError, ValueError, IndexError) as error:
                self._skipped[name] = f"The default build fails on them: {error}"
                return False
            if only_nan({key: each.values for key, each in calls[0].case.expected.items()}):
                self._skipped[name] = "The default build gives only NaN on them."
                return False
        self.active = calls
        return True

    def skipped_inputs(self) -> Mapping[str, str]:
        return self._skipped

    def check_device(self) -> None:
        probe = Buffer("probe", (64,), np.dtype(np.uint8), "input")
        source, destination = (self.memory.upload(np.full(64, fill, np.uint8)) for fill in (1, 0))
        self.memory.copy(source, destination)
        if not self.memory.download(destination, probe).all():
            raise CandidateError(Status.RUNTIME_FAILED, "A copy on the device went wrong.")

    def load(self, candidate: Candidate) -> "IreeKernel":
        repeats = cast(IreeRecipe, candidate.recipe).repeats
        return IreeKernel(self, candidate.artifact.binary, repeats)


class IreeKernel(LoadedKernel):
    """`repeats` is how often the module was compiled to run each of its dispatches.

    IREE allocates the buffers itself, so they have no canaries around them.
    """

    def __init__(self, problem: IreeProblem, binary: bytes, repeats: int = 1) -> None:
        self._problem = problem
        self._repeats = repeats
        runtime = problem.runtime
        self._module = runtime.VmModule.copy_buffer(problem.instance, binary)
        self._context = runtime.VmContext(
            problem.instance, modules=[*problem.modules, self._module]
        )
        self._times: dict[str, list[float]] = defaultdict(list)
        self._last_results: dict[str, dict[str, Any]] = {}

    def _invoke(self, call: CallBuffers) -> tuple[float, dict[str, Any]]:
        """Calls the function and waits for the device. Returns the ms and the result buffers."""
        runtime, signature = self._problem.runtime, call.signature
        function = self._module.lookup_function(signature.function)
        if function is None:
            message = f"The module has no function {signature.function!r}."
            raise CandidateError(Status.RUNTIME_FAILED, message)
        call.reset_inouts()
        results = runtime.VmVariantList(len(signature.results))
        start = time.perf_counter()
        self._context.invoke(function, call.arguments, results)
        milliseconds = (time.perf_counter() - start) * 1000 / self._repeats
        return milliseconds, {
            buffer.name: results.get_as_object(index, runtime.HalBufferView).get_buffer()
            for index, buffer in enumerate(signature.results)
        }

    def launch(self) -> float:
        times = {call.name: self._invoke(call)[0] for call in self._problem.active}
        for name, milliseconds in times.items():
            self._times[name].append(milliseconds)
        return statistics.geometric_mean(times.values())

    def metrics(self) -> Mapping[str, float]:
        parts = (name for name in self._problem.timed_parts() if name in self._times)
        return {f"{name}_ms": statistics.median(self._times[name]) for name in parts}

    def outputs(self, call: CallBuffers | None = None) -> dict[str, Array]:
        """Poisons the outputs, runs once, and returns the results."""
        return self._poison_and_run(call or self._problem.active[0])[1]

    def _poison_and_run(self, call: CallBuffers) -> tuple[float, dict[str, Array]]:
        if call.signature.outputs_in_place:
            call.poison(call.storage)
        else:
            # A module that allocates its results reuses the memory of the last ones that were
            # freed. So those of an earlier run are poisoned, and freed just before this one.
            call.poison(self._last_results.pop(call.name, {}) or self._invoke(call)[1])
        milliseconds, storage = self._invoke(call)
        self._last_results[call.name] = storage
        download, results = self._problem.memory.download, call.signature.results
        return milliseconds, {each.name: download(storage[each.name], each) for each in results}

    def verify(self) -> None:
        for call in self._problem.active:
            outputs = self.outputs(call)
            for buffer in call.signature.with_role("input"):
                now = self._problem.memory.download(call.storage[buffer.name], buffer)
                if not same_bytes(now, call.case.inputs[buffer.name]):
                    stray = Mismatch(kind="stray", output=buffer.name, where="to its input")
                    raise wrong_result(stray, corrupts=True)
            _check(call, outputs)
            if name := only_nan({name: outputs[name] for name in call.case.compared}):
                message = (
                    f"{name!r} holds only NaN, on generated inputs, so nothing can be checked."
                )
                raise CandidateError(Status.WRONG_RESULT, message)

    def checked_launch(self) -> tuple[float, tuple[int, ...]]:
        times, checksums = [], list[int]()
        for call in self._problem.active:
            milliseconds, outputs = self._poison_and_run(call)
            times.append(milliseconds)
            checksums += _check(call, outputs)
        return statistics.geometric_mean(times), tuple(checksums)


def _check(call: CallBuffers, outputs: dict[str, Array]) -> list[int]:
    checksums = {name: checksum(outputs[name]) for name in call.answers}
    for name, answer in call.answers.items():
        if fault := answer.fault(checksums[name], partial(outputs.__getitem__, name)):
            raise fault
    return list(checksums.values())
