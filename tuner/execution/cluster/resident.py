"""What stays on a Dask worker between a search's tasks: its child processes, and the inputs."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle
from distributed import get_worker

from tiletune.backends import load_backend
from tiletune.backends.interface import Device, Recipe
from tiletune.execution.artifact_cache import ArtifactCache
from tiletune.execution.bench import Bench
from tiletune.execution.builder import Build, Builder, build_in_process
from tiletune.execution.device_builder import DeviceBuilder
from tiletune.execution.isolated_bench import IsolatedBench
from tiletune.execution.locks import DeviceLock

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


class _Resident:
    def __init__(self) -> None:
        self.bench: Bench | None = None
        self.opening = threading.Lock()
        self.builders: list[Builder] = []
        self.idle_builders: list[Builder] = []
        self.tasks = 0
        self.expiry: threading.Timer | None = None


_residents: dict[tuple[str, str], _Resident] = {}
_changing = threading.Lock()


@contextlib.contextmanager
def _resident(search: Search) -> Iterator[_Resident]:
    key = get_worker().address, search.id
    with _changing:
        resident = _residents.setdefault(key, _Resident())
        resident.tasks += 1
        if resident.expiry:
            resident.expiry.cancel()
    try:
        yield resident
    finally:
        with _changing:
            resident.tasks -= 1
            if not resident.tasks and key in _residents:
                resident.expiry = threading.Timer(IDLE_SECONDS, release, [search.id, key[0]])
                resident.expiry.daemon = True
                resident.expiry.start()


def build(search: Search, recipe: Recipe) -> Build:
    if not load_backend(search.device.backend).isolated:
        return build_in_process(recipe)
    new = partial(Builder, ArtifactCache(), search.timeout, DeviceLock(search.device))
    with _resident(search) as resident:
        return _build(resident, new, recipe)


def build_beside_bench(search: Search, inputs: bytes | None, recipe: Recipe) -> Build | NeedsInputs:
    """For a compiler that needs a context on the GPU, which the runner must get first."""
    with _resident(search) as resident:
        bench = _bench(resident, search, inputs)
        if not isinstance(bench, IsolatedBench):
            return NeedsInputs(get_worker().address)
        lock = DeviceLock(bench.device)
        new = partial(DeviceBuilder, ArtifactCache(), search.timeout, lock, bench)
        return _build(resident, new, recipe)


def _build(resident: _Resident, new_builder: Callable[[], Builder], recipe: Recipe) -> Build:
    with _changing:
        if not resident.idle_builders:
            resident.builders.append(new_builder())
            resident.idle_builders.append(resident.builders[-1])
        builder = resident.idle_builders.pop()
    try:
        return builder.build(recipe)
    finally:
        resident.idle_builders.append(builder)


def on_bench(search: Search, inputs: bytes | None, method: str, *arguments: Any) -> Any:
    """Calls a method of the worker's bench. The inputs are sent only when it asks for them."""
    with _resident(search) as resident:
        bench = _bench(resident, search, inputs)
        return getattr(bench, method)(*arguments) if bench else NeedsInputs(get_worker().address)


def _bench(resident: _Resident, search: Search, inputs: bytes | None) -> Bench | None:
    with resident.opening:
        if resident.bench is None and inputs is not None:
            device, load_problem = search.devices[get_worker().address], cloudpickle.loads(inputs)
            if load_backend(device.backend).isolated:
                resident.bench = IsolatedBench(device, load_problem, search.timeout)
            else:
                resident.bench = Bench(device, load_problem)
        return resident.bench


def release(search_id: str, address: str | None = None) -> None:
    with _changing:
        keys = [key for key in _residents if key[1] == search_id and address in (None, key[0])]
        leaving = [_residents.pop(key) for key in keys]
    for resident in leaving:
        if resident.expiry:
            resident.expiry.cancel()
        for member in (*resident.builders, resident.bench):
            if member:
                member.close()
