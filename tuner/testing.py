"""The contract suites that every backend and operation passes, for use with pytest.

class TestMyBackend(tiletune.testing.BackendContract):
    backend = "mine"
    operation, shape = "reduction", "37x1001"
"""

import copy
import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar
from unittest import mock

import pytest

from tiletune.backends import load_backend
from tiletune.backends.interface import (
    Backend,
    CacheMode,
    Candidate,
    CandidateError,
    Device,
    ProblemLoader,
    Program,
    Recipe,
)
from tiletune.common.errors import InputError
from tiletune.execution.child import Child
from tiletune.execution.groups import local_group
from tiletune.search.settings import Settings
from tiletune.search.task import TuningTask
from tiletune.spaces.case_checks import require_case_fits
from tiletune.spaces.config import Config, Value, format_config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.operations.base import Operation
from tiletune.spaces.outcomes import TIME_LABELS, Status
from tiletune.spaces.verification import same_bytes
from tiletune.spaces.workload import Workload

__all__ = ["BackendContract", "OperationContract"]

_TIMEOUT_SECONDS = 300.0


def _first_device(backend: str) -> Device:
    return min(load_backend(backend).devices(), key=lambda device: device.kind != "gpu")


def _build_and_run(load_problem: ProblemLoader, device: Device, recipe: Recipe) -> list[float]:
    problem = load_problem(device)
    problem.prepare()
    kernel = problem.load(Candidate(recipe, recipe.build()))
    checked_ms, _ = kernel.checked_launch()
    times = [checked_ms, kernel.launch(), kernel.launch()]
    # A kernel that works in place must get its original inputs back for every launch.
    kernel.verify()
    return times


@dataclass(frozen=True)
class _Subject:
    """A backend with one of its devices, and a child process to run kernels in."""

    backend: Backend
    device: Device
    child: Child

    def program(self, workload: Workload) -> Program:
        return self.backend.program(workload, self.device.target, self.device)

    def run(self, program: Program, config: Config, cache: CacheMode | None = None) -> list[float]:
        load_problem = program.problem_loader(cache or self.backend.cache_modes[-1])
        arguments = load_problem, self.device, program.recipe(config)
        try:
            return self.child.call(_build_and_run, *arguments, timeout=_TIMEOUT_SECONDS)
        except CandidateError as error:
            error.add_note(f"The config was {format_config(config)}.")
            raise


def _sample(program: Program, count: int) -> list[Config]:
    return list(enumerate_legal(program.space).sample(count, seed=1))


def _with_a_wrong_expectation(operation: Operation) -> Operation:
    case = operation.case()
    name, expected = next(iter(case.expected.items()))
    values = expected.values.copy()
    values.flat[-1] = 100 if abs(values.flat[-1]) < 10 else 0
    wrong = replace(case, expected={**case.expected, name: replace(expected, values=values)})
    changed = copy.copy(operation)
    vars(changed)["case"] = lambda: wrong
    return changed


class _Contract:
    # The names under which `tiletune tune` finds them.
    backend: ClassVar[str]
    operation: ClassVar[str]
    dtype: ClassVar[str | None] = None
    options: ClassVar[Mapping[str, Value]] = {}

    @classmethod
    def environment(cls) -> Mapping[str, str]:
        """Variables for the processes that load the backend's driver."""
        return {}

    @classmethod
    def device(cls, child: Child) -> Device:
        return child.call(_first_device, cls.backend, timeout=_TIMEOUT_SECONDS)

    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, tmp_path_factory: pytest.TempPathFactory) -> Iterator[_Subject]:
        private_cache = {"TILETUNE_CACHE": str(tmp_path_factory.mktemp("artifacts"))}
        with mock.patch.dict(os.environ, {**private_cache, **cls.environment()}), Child() as child:
            yield _Subject(load_backend(cls.backend), cls.device(child), child)

    def _operation_at(self, shape: str | None) -> Operation:
        return make_operation(self.operation, shape, self.dtype, self.options)


class BackendContract(_Contract):
    """Set `backend`, and an `operation` that it runs, with a small `shape`.

    A backend that runs no operations overrides `workload` and `wrong_workload`.
    """

    shape: ClassVar[str | None] = None
    # A shape whose arrays no machine can hold.
    oversized_shape: ClassVar[str | None] = None

    def workload(self) -> Workload:
        """It needs two legal configs at least, and all of its configs must be right."""
        return self._operation_at(self.shape)

    def wrong_workload(self) -> Workload:
        """The same, but for one element of an expected output."""
        return _with_a_wrong_expectation(self._operation_at(self.shape))

    def test_a_device_says_what_it_is(self, subject: _Subject) -> None:
        device = subject.device
        assert device.backend == self.backend, "Device.backend must be the entry point's name."
        assert device.name, "Results are stored under the device's name."
        assert device.driver, "Results go stale when the driver changes, so it needs a version."
        assert device.kind in TIME_LABELS, f"Device.kind must be one of {[*TIME_LABELS]}."
        assert subject.backend.builds_for(device.target), "It must build for its own devices."

    def test_it_accepts_only_what_it_can_run(self, subject: _Subject) -> None:
        assert subject.backend.accepts(self.workload()), "It must accept its own workload."
        assert not subject.backend.accepts(Workload()), "It must refuse an unknown workload."

    def test_keys_are_stable_and_tell_configs_apart(self, subject: _Subject) -> None:
        program, again = subject.program(self.workload()), subject.program(self.workload())
        first, second = _sample(program, 2)

        def keys(recipe: Recipe) -> tuple[str, str]:
            return recipe.key, recipe.launch_key

        def hashes(program: Program) -> tuple[str, str, str]:
            return program.source_hash, program.compiler, program.plan_hash(first)

        recipe = program.recipe(first)
        assert keys(recipe) != keys(program.recipe(second)), "Two configs have the same keys."
        copied = pickle.loads(pickle.dumps(recipe))
        assert keys(copied) == keys(again.recipe(first)), "A recipe's keys change by themselves."
        assert hashes(program) == hashes(again), "A program's hashes change by themselves."

    def test_a_legal_config_passes_and_is_timed_in_each_cache_mode(self, subject: _Subject) -> None:
        program = subject.program(self.workload())
        first, second = _sample(program, 2)
        configs = [program.default or second, first]
        for config, cache in zip(configs, subject.backend.cache_modes * 2, strict=False):
            times = subject.run(program, config, cache)
            assert all(0 < each < 60_000 for each in times), f"{times} are no milliseconds."

    def test_a_wrong_answer_is_refused(self, subject: _Subject) -> None:
        program = subject.program(self.wrong_workload())
        with pytest.raises(CandidateError) as caught:
            subject.run(program, _sample(program, 1)[0])
        assert caught.value.status is Status.WRONG_RESULT, f"The status is {caught.value.status}."

    def test_a_problem_too_large_is_refused_before_it_is_made(self, subject: _Subject) -> None:
        subject.program(self.workload()).require_fit(subject.device)
        if self.oversized_shape:
            with pytest.raises(InputError, match="too large"):
                subject.program(self._operation_at(self.oversized_shape)).require_fit(
                    subject.device
                )

    def test_a_search_finds_a_winner_and_resumes(self, subject: _Subject, tmp_path: Path) -> None:
        settings = Settings.of({"budget": 2, "sampler": "random", "db": tmp_path / "results.db"})
        first, again = (
            TuningTask(self.workload(), local_group([subject.device], 1), settings).tune(
                settings.start_budget()
            )
            for _ in range(2)
        )
        assert first.best, first.failure
        assert (again.measured, again.best) == (0, first.best), "The second run measured again."


class OperationContract(_Contract):
    """Set `operation`, and `shapes` that are small, ragged ones among them."""

    backend = "opencl"
    shapes: ClassVar[Sequence[str]]
    configs_per_shape: ClassVar[int] = 3

    def test_its_data_are_reproducible_and_fit_its_buffers(self) -> None:
        for shape in self.shapes:
            operation = self._operation_at(shape)
            case, again = operation.case(), self._operation_at(shape).case()
            require_case_fits(case, operation.buffers())
            for buffer in operation.buffers():
                name = buffer.name
                if buffer.role in ("input", "inout"):
                    array = case.inputs[name]
                    assert same_bytes(array, again.inputs[name]), f"Seed the input {name!r}."
                if buffer.role == "output":
                    assert name in case.expected, f"Nothing is expected of the output {name!r}."

    def test_its_default_is_legal(self, subject: _Subject) -> None:
        for shape in self.shapes:
            program = subject.program(self._operation_at(shape))
            for config in filter(None, [program.default, program.universal_config]):
                assert config in program.space, f"{format_config(config)} is illegal at {shape}."

    def test_sampled_configs_are_right(self, subject: _Subject) -> None:
        for shape in self.shapes:
            program = subject.program(self._operation_at(shape))
            for config in filter(
                None, [program.default, *_sample(program, self.configs_per_shape)]
            ):
                subject.run(program, config)

    def test_its_tolerance_lets_no_gross_error_pass(self, subject: _Subject) -> None:
        program = subject.program(_with_a_wrong_expectation(self._operation_at(self.shapes[0])))
        with pytest.raises(CandidateError, match=Status.WRONG_RESULT):
            subject.run(program, program.default or _sample(program, 1)[0])
