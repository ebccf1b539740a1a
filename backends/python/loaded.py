"""A function's arguments on a device, and the configs that it is called with."""

import gc
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from tiletune.backends.interface import (
    POISON_REHEARSAL,
    CacheMode,
    Candidate,
    CandidateError,
    Device,
    LoadedKernel,
    LoadedProblem,
    PlainCheckError,
    Rehearsal,
)
from tiletune.backends.python.arrays import torchs_gpu, wait_for
from tiletune.backends.python.building import FunctionRecipe
from tiletune.backends.python.calling import failing_the_trial
from tiletune.backends.python.checker import FunctionChecker
from tiletune.backends.python.devices import device_argument
from tiletune.backends.python.other_cases import OTHER_CASES
from tiletune.backends.python.replays import left_out_of
from tiletune.backends.python.sending import Parcel
from tiletune.backends.python.timing import CallTimer
from tiletune.backends.python.workload import Subject
from tiletune.backends.triton.building import add_to_tritons_cache
from tiletune.backends.triton.graphs import Captured, CaptureError, capture
from tiletune.common.errors import InputError
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import Array
from tiletune.spaces.outcomes import Status

_DEFAULT, _ANSWER = Rehearsal("default"), Rehearsal("answer", launches=3, seconds=600.0)
_POISON = Rehearsal(POISON_REHEARSAL.name, launches=8, seconds=POISON_REHEARSAL.seconds)


class FunctionProblem(LoadedProblem):
    def __init__(
        self, parcel: Parcel[Subject], default: Config, cache: CacheMode, device: Device
    ) -> None:
        self.subject, self._default, self.device = parcel.open(), default, device
        self.checker = FunctionChecker(self.subject, device_argument(device.target))
        self.timer = CallTimer(device, cache)
        self._may_poison = True

    def _adopt(self, config: Config) -> None:
        self.checker.adopt(config)
        is_on_gpu = self.checker.case.examiner.outputs.is_on_gpu
        if self.device.kind == "gpu" and not is_on_gpu:
            raise InputError(
                f"None of the function's arrays lies on {self.device.name}, so its time would not "
                "be a GPU's. Make them on the `device` that `arguments` may name, or pass "
                'target="cpu".'
            )
        if self.device.kind == "cpu" and is_on_gpu:
            raise InputError(
                "The function uses a GPU, and the CPU was chosen. Let `arguments` name `device`, "
                "and make the arrays there."
            )

    def prepare(self) -> None:
        if self.subject.is_checked and not self.subject.has_answer:
            self._adopt(self._default)
            self.checker.learn_answer()

    def rehearse(self, fatal: Collection[str]) -> Iterator[Rehearsal]:
        if _ANSWER.name in fatal:
            raise InputError("The reference or `verify` ends its process, or hangs.")
        self._may_poison = _POISON.name not in fatal
        if not self.checker.has_baseline and _DEFAULT.name not in fatal:
            yield _DEFAULT
            self._adopt(self._default)
            yield _ANSWER
            # If the default's outputs are of the wrong kind, the next config takes its place.
            with suppress(CandidateError):
                self.checker.learn_answer()
        if self.checker.has_baseline and self._may_poison:
            yield _POISON
            self.checker.start_poisoning()

    def load(self, candidate: Candidate) -> LoadedKernel:
        assert isinstance(candidate.recipe, FunctionRecipe)
        config = candidate.recipe.config
        if candidate.artifact.files:
            with suppress(OSError):
                add_to_tritons_cache(candidate.artifact)
        if not self.checker.has_baseline:
            self._adopt(config)
            self.checker.learn_answer()
            if self._may_poison:
                self.checker.start_poisoning()
        return LoadedFunction(self, config)

    def draw(self) -> bool:
        self.checker.draw()
        return True

    def judge_again(self) -> None:
        self.checker.judge_again()

    def other_inputs(self) -> Mapping[str, bool]:
        # An interpreter is too slow to try them on each config that takes the lead.
        is_early = not self.device.is_interpreter
        return dict.fromkeys(OTHER_CASES if self.subject.is_checked else (), is_early)

    def use_inputs(self, name: str | None) -> bool:
        return self.checker.use_inputs(name)

    def skipped_inputs(self) -> Mapping[str, str]:
        return self.checker.skipped

    def unchecked(self) -> str:
        return self.checker.unchecked

    def check_device(self) -> None:
        with failing_the_trial():
            if gpu := torchs_gpu():
                gpu.synchronize()

    def close(self) -> None:
        vars(self).clear()
        gc.collect()
        if gpu := torchs_gpu():
            gpu.empty_cache()


class LoadedFunction(LoadedKernel):
    def __init__(self, problem: FunctionProblem, config: Config) -> None:
        self._problem, self._checker, self._config = problem, problem.checker, config
        self._caller, self._arguments = self._checker.caller, self._checker.case.arguments
        self._graph: Captured | None = None
        self._metrics: Mapping[str, float] = {}
        self._is_ready = False
        self._refilled: set[str] = set()

    def verify(self) -> None:
        if self._is_ready:
            self._checker.verify(self._config)
            self._checker.verify_refilled(self._config, self._refilled)
            return
        checker, config, first = self._checker, self._config, None
        if not self._problem.device.is_interpreter:
            # An earlier config may have written the padding of a buffer that all calls return.
            self._caller.spoil_latest()
            # This call compiles. It may also fill a cache, which later ones only read.
            first = checker.read(self._caller.call(config, self._arguments))
            checker.check_inputs()
        checker.verify(config)
        self._metrics = checker.metrics
        if first is not None:
            checker.compare(config, first)
        if self._problem.timer.gpu and self._problem.subject.cuda_graph is not False:
            self._capture()
        self._is_ready = True

    def _capture(self) -> None:
        with failing_the_trial():
            obstacle = self._obstacle_to_a_graph()
        if obstacle:
            self._graph = None
            if self._problem.subject.cuda_graph:
                log = f"It cannot be captured in a CUDA graph. {obstacle}"
                raise CandidateError(Status.RUNTIME_FAILED, log)

    def _obstacle_to_a_graph(self) -> str:
        call = self._caller.bound(self._config, self._arguments)
        try:
            self._graph = capture(self._problem.timer.gpu, self._arguments.restore, call)
            if reason := left_out_of(self._graph, self._config, self._checker.case):
                return reason
            try:
                self.checked_launch()
            except PlainCheckError:
                self._checker.draw()
                self._checker.judge_again()
        except CaptureError as error:
            return str(error)
        except CandidateError as error:
            if error.status is not Status.WRONG_RESULT:
                raise
            return f"Its replay is wrong. {error.log}"
        return ""

    def _timed(self, *, on_poison: bool) -> tuple[float, Any]:
        caller, arguments, timer = self._caller, self._arguments, self._problem.timer
        with failing_the_trial():
            if on_poison and self._graph:
                caller.spoil(self._graph.result, arguments)
            elif on_poison:
                caller.spoil_latest()
            reset = partial(arguments.restore, on_poison=on_poison)
            if self._graph:
                return timer.time_graph(reset, self._graph.replay), self._graph.result
            reset()
            milliseconds, caller.latest = timer.time_call(caller.bound(self._config, arguments))
            return milliseconds, caller.latest

    def launch(self) -> float:
        return self._timed(on_poison=False)[0]

    def launch_repeatedly(self, count: int) -> None:
        caller, arguments, graph = self._caller, self._arguments, self._graph
        with failing_the_trial():
            result = None
            for _ in range(count):
                arguments.restore()
                result = (graph.replay if graph else caller.bound(self._config, arguments))()
            wait_for(result)

    def checked_launch(self) -> tuple[float, tuple[int, ...]]:
        milliseconds, result = self._timed(on_poison=True)
        return milliseconds, self._checker.check(self._config, result)

    def check_guards(self) -> None:
        self._checker.check_inputs()

    def outputs(self) -> Mapping[str, Array]:
        return self._checker.read(self._caller.call(self._config, self._arguments))

    def resources(self) -> Mapping[str, int]:
        return {"cuda_graph": int(self._graph is not None)} if self._problem.timer.gpu else {}

    def metrics(self) -> Mapping[str, float]:
        return self._metrics
