"""Sends the search loop's builds and timings to Dask, which decides where they run."""

import asyncio
import contextlib
import threading
import time
import uuid
import warnings
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import cloudpickle
from distributed import KilledWorker

from tiletune.backends import load_backend
from tiletune.backends.interface import Device, ProblemLoader, Recipe
from tiletune.common.errors import UnavailableError
from tiletune.execution.builder import Build
from tiletune.execution.cluster import tasks
from tiletune.execution.cluster.roster import RESOURCE, WAIT_SECONDS, Member, Roster
from tiletune.execution.executor import MAX_DEFAULT_JOBS, Executor
from tiletune.execution.runner import (
    Result,
    Runner,
)

MAX_IN_FLIGHT = 512
_MAX_LOSSES = 5
_POLL_SECONDS = 0.5


async def _awaited(future: Awaitable[Any]) -> Any:
    return await future


class ClusterExecutor(Executor):
    """A thread waits for each task, and submits it again if its workers are lost."""

    def __init__(
        self, roster: Roster, device: Device, load_problem: ProblemLoader, timeout: float | None
    ) -> None:
        self._roster, self._device, self._timeout = roster, device, timeout
        self._id = uuid.uuid4().hex
        self._inputs = cloudpickle.dumps(load_problem)
        self._threads = ThreadPoolExecutor(MAX_IN_FLIGHT)
        self._supplying: dict[str, threading.Lock] = {}
        self._closed = threading.Event()
        # Dask warns of large arguments, but this is how the inputs reach each worker just once.
        warnings.filterwarnings("ignore", "Sending large graph")

    @property
    def device_count(self) -> int:
        return max(len(self._roster.timers(self._device)), 1)

    @property
    def lookahead(self) -> int:
        devices = self.device_count
        threads = sum(each.threads for each in self._roster.builders(self._device))
        return min(devices + max(min(threads, MAX_DEFAULT_JOBS * devices), 1), MAX_IN_FLIGHT)

    def build(self, recipe: Recipe) -> Future[Build]:
        needs_context = load_backend(self._device.backend).open_compiler
        if needs_context and not self._device.shares_host_cpu:
            return self._threads.submit(self._with_inputs, tasks.build_beside_runner, recipe)
        return self._threads.submit(self._run, self._roster.builders, tasks.build, recipe)

    def on_runner(self, work: Callable[[Runner], Result]) -> Future[Result]:
        return self._threads.submit(self._with_inputs, tasks.on_runner, work)

    def _with_inputs(self, task: Callable[..., Any], *call: Any) -> Any:
        while True:
            answer = self._run(self._roster.timers, task, None, *call)
            if not isinstance(answer, tasks.NeedsInputs):
                return answer
            supplying = self._supplying.setdefault(answer.address, threading.Lock())
            is_on_its_way = not supplying.acquire(blocking=False)
            if is_on_its_way:
                supplying.acquire()
            try:
                if not is_on_its_way:
                    asking = partial(self._timer_at, answer.address)
                    return self._run(asking, task, self._inputs, *call)
            finally:
                supplying.release()

    def _timer_at(self, address: str, device: Device) -> list[Member]:
        """Falls back to another worker if the requested one has left the cluster."""
        timers = self._roster.timers(device)
        return [each for each in timers if each.address == address] or timers

    def _run(
        self, able: Callable[[Device], list[Member]], task: Callable[..., Any], *arguments: Any
    ) -> Any:
        # A timing goes before the builds that wait, and has its worker's device to itself.
        needs = {"resources": {RESOURCE: 1}, "priority": 1} if task is tasks.on_runner else {}
        for _ in range(_MAX_LOSSES):
            members = self._wait_for(able)
            devices = {each.address: each.device for each in members if each.device}
            search = tasks.Search(self._id, self._device, devices, self._timeout)
            addresses = {each.address for each in members}
            future = self._roster.client.submit(
                task, search, *arguments, workers=[*addresses], pure=False, **needs
            )
            # Dask's own timeout would cancel the transfer, which other results may share.
            loop = self._roster.client.loop.asyncio_loop
            fetched = asyncio.run_coroutine_threadsafe(_awaited(future), loop)
            try:
                # Dask itself moves a lost worker's task, as long as another of these is left.
                while addresses & {each.address for each in self._roster.refresh()}:
                    self._require_open()
                    if wait([fetched], _POLL_SECONDS).done:
                        with contextlib.suppress(KilledWorker, CancelledError):
                            return fetched.result()
                        break
            finally:
                future.release()
        raise UnavailableError(
            "The cluster keeps losing workers. The same command resumes the search."
        )

    def _wait_for(self, able: Callable[[Device], list[Member]]) -> list[Member]:
        give_up_at = time.monotonic() + WAIT_SECONDS
        while not (members := able(self._device)):
            self._require_open()
            if time.monotonic() > give_up_at:
                raise UnavailableError(
                    f"For {WAIT_SECONDS:g} s, no worker has had {self._device.name}, or this "
                    "machine's version of the compiler. The same command resumes the search."
                )
            self._closed.wait(_POLL_SECONDS)
        return members

    def _require_open(self) -> None:
        if self._closed.is_set():
            raise CancelledError
        if self._roster.client.status != "running":
            raise UnavailableError("The scheduler is lost. The same command resumes the search.")

    def close(self) -> None:
        self._closed.set()
        self._threads.shutdown(cancel_futures=True)
        usable = [each.address for each in self._roster.members if not each.mismatch]
        # A worker that cannot be reached releases the search by itself, after a timeout.
        with contextlib.suppress(OSError, RuntimeError):
            if usable and self._roster.client.status == "running":
                self._roster.client.run(tasks.release, self._id, workers=usable, on_error="ignore")
