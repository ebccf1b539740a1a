"""The device's side of a bench: a runner and the candidates that are loaded on it."""

from collections.abc import Callable, Mapping
from typing import Any

from tiletune.backends.interface import Candidate, Device, Executable, Runner
from tiletune.execution.timing import collect_samples

# Below a device clock's resolution. A time of zero would make ratios meaningless.
_SHORTEST_MS = 1e-6


class Station:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._loaded: dict[int, Executable] = {}

    def prepare(self) -> None:
        self._runner.prepare()

    def check_device(self) -> None:
        self._runner.check_device()

    def load(self, number: int, candidate: Candidate, thorough: bool) -> Mapping[str, int]:
        """Verifies a candidate and returns its resources. Number 0 unloads all others."""
        if number == 0:
            self._loaded.clear()
        executable = self._runner.load(candidate)
        executable.verify(thorough=thorough)
        self._loaded[number] = executable
        return dict(executable.resources)

    def sample(self, best_ms: float | None) -> list[float]:
        """All of number 0's launches in one call, since each call to a child has a cost."""
        return collect_samples(lambda: self.launch(0), best_ms)

    def launch(self, number: int) -> float:
        return max(self._loaded[number].launch(), _SHORTEST_MS)


# A child process holds one station from its first call to its death.
_resident: list[Station] = []


def open_resident(open_runner: Callable[[Device], Runner], device: Device) -> None:
    _resident[:] = [Station(open_runner(device))]


def call_resident(method: str, *arguments: Any) -> Any:
    return getattr(_resident[0], method)(*arguments)
