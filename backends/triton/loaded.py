"""A call's copies on a device, and the candidates that are launched on them."""

import contextlib
import gc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
import triton

from tiletune.backends.interface import (
    POISON_REHEARSAL,
    Candidate,
    CandidateError,
    Device,
    LoadedKernel,
    LoadedProblem,
    Rehearsal,
)
from tiletune.backends.triton.building import TritonRecipe, add_to_tritons_cache, explain
from tiletune.backends.triton.checker import OTHER_INPUTS, Checker
from tiletune.backends.triton.contents import Contents
from tiletune.backends.triton.copies import Copies
from tiletune.backends.triton.devices import UNRELIABLE_BF16, active_driver
from tiletune.backends.triton.graphs import CaptureError, capture
from tiletune.backends.triton.packing import PackedCall
from tiletune.backends.triton.rig import Rig
from tiletune.backends.triton.shortages import as_shortage
from tiletune.backends.triton.stopwatch import Action, GpuStopwatch, HostStopwatch
from tiletune.common.errors import InputError, MachineError, TiletuneError
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status

# Each costs a new process. After these, the first candidate that runs is the baseline.
_MAX_FATAL_BASELINES = 3
_BUILD_SECONDS = 120.0


@contextlib.contextmanager
def _failing_as(status: Status) -> Iterator[None]:
    try:
        yield
    except (CandidateError, TiletuneError):
        raise
    except Exception as error:
        # The rest come from Python and the interpreter, and leave the device as it was.
        status = status if isinstance(error, RuntimeError) else Status.COMPILE_FAILED
        raise as_shortage(error) or CandidateError(status, explain(error)) from None


class TritonProblem(LoadedProblem):
    """In the caller's process it makes up no data, on which a right kernel might fault."""

    def __init__(
        self,
        packed: PackedCall,
        contents: Sequence[Contents],
        baselines: Sequence[Config],
        dispute: str,
        device: Device,
    ) -> None:
        self._baselines, self.is_interpreted = baselines, device.is_interpreter
        self._gpu = None if device.is_interpreter else active_driver().get_device_interface()
        self._is_own_process = not packed.borrowed
        if self._is_own_process and not gc.get_freeze_count():
            # `close` collects garbage, which would go through all of PyTorch each time.
            gc.freeze()
        with _failing_as(Status.RUNTIME_FAILED):
            self._place = self._use(device)
            copies = Copies(packed.regions, contents, self._place)
            call = packed.unpack(copies.argument, with_checking=True)
            views = {name: packed.views[number] for name, number in packed.arguments.items()}
            self.rig = Rig(call, copies, views, self.synchronize)
        self.checker = Checker(self.rig, baselines, dispute)

    def _use(self, device: Device) -> Any:
        if self._gpu is None:
            return torch.device("cpu")
        self._gpu.set_device(device.index)
        place = active_driver().get_active_torch_device()
        if self._is_own_process:
            # Kernels that make tensor descriptors need scratch memory.
            triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=place))
        return place

    @cached_property
    def stopwatch(self) -> GpuStopwatch | HostStopwatch:
        """A GPU's takes memory, which a mere check does without."""
        return GpuStopwatch() if self._gpu else HostStopwatch()

    def synchronize(self) -> None:
        if self._gpu:
            self._gpu.synchronize()

    def captured(self, reset: Action, launch: Action) -> Action | None:
        """What replays the launch from a CUDA graph. None where it cannot be captured."""
        with contextlib.suppress(CaptureError):
            return capture(self._gpu, reset, launch).replay
        return None

    def _compile(self, config: Config) -> None:
        with _failing_as(Status.COMPILE_FAILED):
            self.rig.call.launcher(config, warmup=True)()
            floats = self.rig.effects_of(config).floats
        if self._gpu is None and "bf16" in floats:
            if config == self._baselines[0]:
                raise InputError(UNRELIABLE_BF16)
            raise CandidateError(Status.COMPILE_FAILED, UNRELIABLE_BF16)

    def rehearse(self, fatal: Collection[str]) -> Iterator[Rehearsal]:
        if len(fatal) < _MAX_FATAL_BASELINES:
            yield from self._choose_baseline(fatal)
        if self._is_own_process and POISON_REHEARSAL.name not in fatal:
            yield POISON_REHEARSAL
            with _failing_as(Status.RUNTIME_FAILED):
                self.checker.start_inventing()
                self.synchronize()

    def _choose_baseline(self, fatal: Collection[str]) -> Iterator[Rehearsal]:
        """The first that builds and runs is taken."""
        for number, config in enumerate(self._baselines):
            if (name := f"baseline {number}") in fatal:
                continue
            yield Rehearsal(name, seconds=_BUILD_SECONDS)
            try:
                self._compile(config)
            except CandidateError:
                continue
            yield Rehearsal(name)
            try:
                self._admit(config)
                return
            except CandidateError as error:
                # After a fault the device is of no more use to this process.
                if error.status is Status.RUNTIME_FAILED and self._is_own_process:
                    raise

    def _admit(self, config: Config) -> None:
        with _failing_as(Status.RUNTIME_FAILED):
            self.checker.admit(config)
            self.synchronize()

    def draw(self) -> bool:
        with _failing_as(Status.RUNTIME_FAILED):
            self.checker.draw()
            self.synchronize()
        return True

    def judge_again(self) -> None:
        with _failing_as(Status.RUNTIME_FAILED):
            self.checker.judge_again()

    def other_inputs(self) -> Mapping[str, bool]:
        return dict.fromkeys(OTHER_INPUTS if self._is_own_process else (), False)

    def use_inputs(self, name: str | None) -> bool:
        with _failing_as(Status.RUNTIME_FAILED):
            is_fit = self.checker.use_inputs(name)
            self.synchronize()
        return is_fit

    def skipped_inputs(self) -> Mapping[str, str]:
        if self._is_own_process:
            return self.checker.skipped
        return dict.fromkeys(OTHER_INPUTS[1:], "No data is made up in the caller's process.")

    def unchecked(self) -> str:
        return self.checker.unchecked

    def load(self, candidate: Candidate) -> LoadedKernel:
        assert isinstance(candidate.recipe, TritonRecipe)
        config = candidate.recipe.config
        if not self._is_own_process:
            self._require_sound_device()
        with contextlib.suppress(OSError):
            add_to_tritons_cache(candidate.artifact)
        self._compile(config)
        self._admit(config)
        return _LoadedConfig(self, config)

    def _require_sound_device(self) -> None:
        """A fault sticks to a context, and would be stored against every later config."""
        try:
            self.synchronize()
        except RuntimeError as error:
            raise MachineError(f"An earlier launch has faulted. {error}") from None

    def check_device(self) -> None:
        with _failing_as(Status.RUNTIME_FAILED):
            torch.ones(1, device=self._place).add(1).item()

    def close(self) -> None:
        gpu = self._gpu
        vars(self).clear()
        gc.collect()
        if gpu:
            gpu.empty_cache()


class _LoadedConfig(LoadedKernel):
    def __init__(self, problem: TritonProblem, config: Config) -> None:
        self._problem, self._rig, self._config = problem, problem.rig, config
        self._launch = problem.rig.call.launcher(config)

    def _reset(self) -> None:
        self._rig.copies.restore()
        self._rig.before(self._config)

    @cached_property
    def _replay(self) -> Action | None:
        if not self._rig.call.use_cuda_graph or self._problem.is_interpreted:
            return None
        with _failing_as(Status.RUNTIME_FAILED):
            replay = self._problem.captured(self._reset, self._launch)
            self._rig.after(self._config)
        return replay

    def _run(self, then: Callable[[], object] = lambda: None) -> float:
        with _failing_as(Status.RUNTIME_FAILED):
            milliseconds = self._problem.stopwatch.time(self._reset, self._replay or self._launch)
            then()
            self._rig.after(self._config)
        return milliseconds

    @cached_property
    def _users_time(self) -> float:
        """The user's `do_bench` repeats launches by itself, so it is asked once."""
        call = self._rig.call
        assert call.do_bench is not None
        # A launch on what the last one left could run out of bounds, as a growing index does.
        effects = self._rig.effects
        resets = call.reset_to_zero or call.pre_hook or effects.written & effects.read

        def launch() -> None:
            if resets:
                self._reset()
            self._launch()

        with _failing_as(Status.RUNTIME_FAILED):
            self._reset()
            times = call.do_bench(launch, quantiles=(0.5, 0.2, 0.8))
            return float(times[0] if isinstance(times, tuple | list) else times)

    def launch(self) -> float:
        return self._users_time if self._rig.call.do_bench else self._run()

    def checked_launch(self) -> tuple[float, tuple[int, ...]]:
        checksums: list[int] = []
        milliseconds = self._run(
            lambda: checksums.extend(self._problem.checker.check(self._config))
        )
        return self._users_time if self._rig.call.do_bench else milliseconds, tuple(checksums)

    def verify(self) -> None:
        with _failing_as(Status.RUNTIME_FAILED):
            self._reset()
            self._launch()
            self._problem.synchronize()
            self._problem.checker.check(self._config)
            self._rig.after(self._config)

    def check_guards(self) -> None:
        with _failing_as(Status.RUNTIME_FAILED):
            self._problem.synchronize()
            self._problem.checker.check_guards()
