"""What stays on a Dask worker between a search's tasks: its child processes, and the inputs."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle
from distributed import get_worker

from tiletune.backends.interface import Device, Recipe
from tiletune.execution.artifact_cache import ArtifactCache
from tiletune.execution.builder import Build, Builder, build_in_process, builder_for
from tiletune.execution.device_builder import DeviceBuilder
from tiletune.execution.isolated_runner import IsolatedRunner
from tiletune.execution.locks import DeviceLock
from tiletune.execution.runner import Runner

# A tuner that was killed never says that it is done.
IDLE_SECONDS = 120.0


@dataclass(frozen=True)
class Search:
    """`devices` has each timing worker's own device, by its address."""

    id: str
    device: Device
    devices: dict[str, Device]
    timeout: float | None


@dataclass(frozen=True)
class NeedsInputs:
    address: str


class _WorkerState:
    def __init__(self) -> None:
        self.runner: Runner | None = None
        self.opening = threading.Lock()
        self.builders: list[Builder] = []
        self.idle_builders: list[Builder] = []
        self.tasks = 0
        self.expiry: threading.Timer | None = None


_states: dict[tuple[str, str], _WorkerState] = {}
_changing = threading.Lock()


@contextlib.contextmanager
def _state_of(search: Search) -> Iterator[_WorkerState]:
    key = get_worker().address, search.id
    with _changing:
        state = _states.setdefault(key, _WorkerState())
        state.tasks += 1
        if state.expiry:
            state.expiry.cancel()
    try:
        yield state
    finally:
        with _changing:
            state.tasks -= 1
            if not state.tasks and key in _states:
                state.expiry = threading.Timer(IDLE_SECONDS, release, [search.id, key[0]])
                state.expiry.daemon = True
                state.expiry.start()


def build(search: Search, recipe: Recipe) -> Build:
    if search.device.kind == "replayed":
        return build_in_process(recipe)
    new = partial(
        builder_for(search.device), ArtifactCache(), search.timeout, DeviceLock(search.device)
    )
    with _state_of(search) as state:
        return _build(state, new, recipe)


def build_beside_runner(
    search: Search, inputs: bytes | None, recipe: Recipe
) -> Build | NeedsInputs:
    """For a compiler that needs a context on the GPU, which the runner must get first."""
    with _state_of(search) as state:
        runner = _runner(state, search, inputs)
        if not isinstance(runner, IsolatedRunner):
            return NeedsInputs(get_worker().address)
        lock = DeviceLock(runner.device)
        new = partial(DeviceBuilder, ArtifactCache(), search.timeout, lock, runner)
        return _build(state, new, recipe)


def _build(state: _WorkerState, new_builder: Callable[[], Builder], recipe: Recipe) -> Build:
    with _changing:
        if not state.idle_builders:
            state.builders.append(new_builder())
            state.idle_builders.append(state.builders[-1])
        builder = state.idle_builders.pop()
    try:
        return builder.build(recipe)
    finally:
        state.idle_builders.append(builder)


def on_runner(search: Search, inputs: bytes | None, work: Callable[[Runner], Any]) -> Any:
    """The inputs are sent only when the worker asks for them."""
    with _state_of(search) as state:
        runner = _runner(state, search, inputs)
        return work(runner) if runner else NeedsInputs(get_worker().address)


def _runner(state: _WorkerState, search: Search, inputs: bytes | None) -> Runner | None:
    with state.opening:
        if state.runner is None and inputs is not None:
            device, load_problem = search.devices[get_worker().address], cloudpickle.loads(inputs)
            if device.kind == "replayed":
                state.runner = Runner(device, load_problem)
            else:
                state.runner = IsolatedRunner(device, load_problem, search.timeout)
        return state.runner


def release(search_id: str, address: str | None = None) -> None:
    with _changing:
        keys = [key for key in _states if key[1] == search_id and address in (None, key[0])]
        leaving = [_states.pop(key) for key in keys]
    for state in leaving:
        if state.expiry:
            state.expiry.cancel()
        for member in (*state.builders, state.runner):
            if member:
                member.close()
