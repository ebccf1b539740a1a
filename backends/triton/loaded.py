"""A call's copies on a device, and the candidates that are launched on them."""

import contextlib
import copy
import gc
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
import triton

from tiletune.backends.interface import (
    Candidate,
    CandidateError,
    Device,
    LoadedKernel,
    LoadedProblem,
)
from tiletune.backends.triton.answers import Answer, ReferenceRun
from tiletune.backends.triton.building import TritonRecipe, add_to_tritons_cache, explain
from tiletune.backends.triton.call import reference_arguments
from tiletune.backends.triton.copies import Copies
from tiletune.backends.triton.devices import active_driver
from tiletune.backends.triton.packing import PackedCall
from tiletune.backends.triton.probing import Prober
from tiletune.backends.triton.stopwatch import GpuStopwatch, HostStopwatch
from tiletune.backends.triton.workload import Signature
from tiletune.common.errors import InputError, MachineError, TiletuneError
from tiletune.spaces.config import Config, format_config
from tiletune.spaces.dtypes import Array
from tiletune.spaces.outcomes import Status


@contextlib.contextmanager
def _failing_as(status: Status) -> Iterator[None]:
    try:
        yield
    except (CandidateError, TiletuneError):
        raise
    except torch.OutOfMemoryError as error:
        raise MachineError(f"The GPU has no room for copies of the arguments. {error}") from None
    except RuntimeError as error:
        raise CandidateError(status, explain(error)) from None
    # The rest come from Python and the interpreter, and leave the device as it was.
    except Exception as error:
        raise CandidateError(Status.COMPILE_FAILED, explain(error)) from None


class LoadedCall(LoadedProblem):
    def __init__(
        self,
        packed: PackedCall,
        contents: Sequence[Array],
        baselines: Sequence[Config],
        signature: Signature,
        device: Device,
    ) -> None:
        self._baselines, self._signature = baselines, signature
        self._arguments = {name: packed.views[n] for name, n in packed.arguments.items()}
        self._gpu = None if device.is_interpreter else active_driver().get_device_interface()
        self._is_own_process = not packed.borrowed
        if self._is_own_process and not gc.get_freeze_count():
            # `close` collects garbage, which would go through all of PyTorch each time.
            gc.freeze()
        with _failing_as(Status.RUNTIME_FAILED):
            self._place = self._use(device)
            self.stopwatch = GpuStopwatch() if self._gpu else HostStopwatch()
            self.copies = Copies(packed.regions, contents, self._place)
        self.call = packed.unpack(self.copies.tensor, with_checking=True)
        self._baseline: Config | None = None
        self._learnt: Answer | None = None
        self._reference: ReferenceRun | None = None

    def _use(self, device: Device) -> Any:
        if self._gpu is None:
            return torch.device("cpu")
        self._gpu.set_device(device.index)
        place = active_driver().get_active_torch_device()
        if self._is_own_process:
            # Kernels that make tensor descriptors need scratch memory.
            triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=place))
        return place

    def prepare(self) -> None:
        call, copies = self.call, self.copies
        for name in call.reset_to_zero:
            if (view := self._arguments.get(name)) is not None:
                copies.tensor(view, copies.start).zero_()
        self._run_reference()

    def _run_reference(self) -> None:
        call, copies = self.call, self.copies
        copies.reset()
        if reference := call.checking.reference:
            arguments = reference_arguments(reference, call.defaults | call.named)
            try:
                with self.hooks(self._baselines[0] if self._baselines else {}):
                    # It may return a view of the copies, which the next launch would change.
                    returned = copy.deepcopy(_detached(reference(**arguments)))
                    memory = [each.clone() for each in copies.work] if returned is None else ()
            except torch.OutOfMemoryError as error:
                raise MachineError(f"The GPU has no room for the reference. {error}") from None
            except Exception as error:
                raise InputError(f"The reference fails. {explain(error)}") from None
            self._reference = ReferenceRun(returned, memory)

    @contextlib.contextmanager
    def hooks(self, config: Config) -> Iterator[None]:
        """The autotuner's own, which the user wants around each trial."""
        call = self.call
        everything = call.named | call.keywords(config)
        if call.pre_hook:
            call.pre_hook(everything)
        yield
        if call.post_hook:
            call.post_hook(everything, exception=None)

    def synchronize(self) -> None:
        if self._gpu:
            self._gpu.synchronize()

    def baseline_count(self) -> int:
        return len(self._baselines)

    def _compile(self, config: Config) -> None:
        with _failing_as(Status.COMPILE_FAILED):
            self.call.launcher(config, warmup=True)()

    def build_baseline(self, number: int) -> bool:
        try:
            self._compile(self._baselines[number])
        except CandidateError:
            return False
        return True

    def run_baseline(self, number: int) -> bool:
        try:
            self._learn_from(self._baselines[number])
        except CandidateError as error:
            # After a fault the device is of no more use to this process.
            if error.status is Status.RUNTIME_FAILED and self._is_own_process:
                raise
            return False
        return True

    def _learn_from(self, config: Config) -> None:
        with _failing_as(Status.RUNTIME_FAILED):
            self.copies.reset()
            with self.hooks(config):
                self.call.launcher(config)()
                self.require_no_overrun()
                self._learnt = Answer(
                    self.copies, self._arguments, self.call.checking, self._signature.precisions
                )
        self._baseline = config

    def poison_what_is_overwritten(self) -> bool:
        if self._learnt is None or self._baseline is None:
            return False
        call, launch = self.call, self.call.launcher(self._baseline)
        # A hook may read the arguments, or put them back, which would spoil the experiment.
        if call.pre_hook or call.post_hook:
            return False
        prober = Prober(self.copies, self._learnt.parts, launch)
        # A lock that is poisoned would be waited on for ever.
        integers = self._is_own_process and not self._signature.uses_atomics
        with _failing_as(Status.RUNTIME_FAILED):
            self._change_data(lambda: prober.fill_blank_inputs() | prober.mark_between_views())
            self._learnt.find_overwritten(launch, integers=integers)
            if not self._learnt.written and self._change_data(prober.widen):
                self._learnt.find_overwritten(launch, integers=integers)
            self._learnt.allow_for_cancellation(launch)
        return True

    def _change_data(self, change: Callable[[], bool]) -> bool:
        """Learns the answer anew. The reference may refuse the new data, and the old then stays."""
        assert self._baseline is not None
        start = self.copies.start
        saved = [each.clone() for each in start] if self._reference else []
        if not change():
            return False
        try:
            self._run_reference()
        except InputError:
            for region, contents in zip(start, saved, strict=True):
                region.copy_(contents)
            return False
        self._learn_from(self._baseline)
        return True

    @cached_property
    def answer(self) -> Answer:
        assert self._learnt is not None
        if self._reference:
            self._learnt.follow(self._reference)
        self._learnt.poison()
        return self._learnt

    @property
    def authority(self) -> str:
        if self._reference:
            return "It differs from the reference."
        return f"It differs from {format_config(self._baseline or {})}, the first config that ran."

    def require_no_overrun(self) -> None:
        self.synchronize()
        if (region := self.copies.overrun()) is not None:
            names = (name for name, view in self._arguments.items() if view.region == region)
            log = f"It writes outside {' and '.join(names) or 'a tensor'}."
            raise CandidateError(Status.WRONG_RESULT, log, corrupts=True)

    def load(self, candidate: Candidate) -> LoadedKernel:
        assert isinstance(candidate.recipe, TritonRecipe)
        config = candidate.recipe.config
        with contextlib.suppress(OSError):
            add_to_tritons_cache(candidate.artifact)
        self._compile(config)
        if self._learnt is None:
            self._learn_from(config)
        with _failing_as(Status.RUNTIME_FAILED):
            _ = self.answer
            self.copies.reset()
        return _LoadedConfig(self, config)

    def check_device(self) -> None:
        with _failing_as(Status.RUNTIME_FAILED):
            torch.ones(1, device=self._place).add(1).item()

    def close(self) -> None:
        gpu = self._gpu
        vars(self).clear()
        if gpu:
            gc.collect()
            gpu.empty_cache()


def _detached(returned: Any) -> Any:
    if isinstance(returned, dict):
        return {name: _detached(each) for name, each in returned.items()}
    if isinstance(returned, tuple | list):
        return [_detached(each) for each in returned]
    return returned.detach() if isinstance(returned, torch.Tensor) else returned


class _LoadedConfig(LoadedKernel):
    def __init__(self, problem: LoadedCall, config: Config) -> None:
        self._problem, self._config = problem, config
        self._launch = problem.call.launcher(config)

    def _reset(self) -> None:
        problem = self._problem
        problem.copies.restore(problem.answer.written)
        if problem.call.pre_hook:
            problem.call.pre_hook(problem.call.named | problem.call.keywords(self._config))

    def _run(self, then: Callable[[], object] = lambda: None) -> float:
        problem, call = self._problem, self._problem.call
        with _failing_as(Status.RUNTIME_FAILED):
            milliseconds = problem.stopwatch.time(self._reset, self._launch)
            then()
            if call.post_hook:
                call.post_hook(call.named | call.keywords(self._config), exception=None)
        return milliseconds

    @cached_property
    def _users_time(self) -> float:
        """The user's `do_bench` repeats launches by itself, so it is asked once."""
        call = self._problem.call
        assert call.do_bench is not None
        resets = call.reset_to_zero or call.restore_value or call.pre_hook

        def launch() -> None:
            if resets:
                self._reset()
            self._launch()

        with _failing_as(Status.RUNTIME_FAILED):
            self._reset()
            times = call.do_bench(launch, quantiles=(0.5, 0.2, 0.8))
            return float(times[0] if isinstance(times, tuple | list) else times)

    def launch(self) -> float:
        return self._users_time if self._problem.call.do_bench else self._run()

    def checked_launch(self) -> tuple[float, tuple[int, ...]]:
        problem = self._problem
        checksums: list[int] = []

        def check() -> None:
            problem.require_no_overrun()
            if mismatch := problem.answer.mismatch():
                raise CandidateError(Status.WRONG_RESULT, f"{mismatch}\n{problem.authority}")
            checksums.extend(problem.answer.checksums())

        milliseconds = self._run(check)
        return self._users_time if problem.call.do_bench else milliseconds, tuple(checksums)

    def check_guards(self) -> None:
        with _failing_as(Status.RUNTIME_FAILED):
            self._problem.require_no_overrun()
