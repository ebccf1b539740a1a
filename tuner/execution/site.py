"""Where a search runs: identical devices, and the processes that build for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tiletune.backends import load_backend
from tiletune.backends.interface import Device
from tiletune.execution.executor import Executor, InlineExecutor, LocalExecutor, default_jobs
from tiletune.execution.runner import ProblemLoader


class Site(Protocol):
    @property
    def device(self) -> Device:
        """Any one of them."""

    def workers(self, load_problem: ProblemLoader, timeout: float | None) -> Executor: ...


@dataclass(frozen=True)
class LocalSite:
    devices: Sequence[Device]
    jobs: int | None = None

    @property
    def device(self) -> Device:
        return self.devices[0]

    def workers(self, load_problem: ProblemLoader, timeout: float | None) -> Executor:
        if not load_backend(self.device.backend).isolated:
            return InlineExecutor(self.device, load_problem)
        jobs = self.jobs or default_jobs()
        return LocalExecutor(self.devices, load_problem, jobs=jobs, timeout=timeout)
