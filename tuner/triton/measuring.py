"""Takes one call through the search loop, as far as the database has not done so already."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from tiletune.backends.interface import Device
from tiletune.backends.triton.packing import NotPortableError
from tiletune.backends.triton.workload import TritonWorkload, kernel_hash
from tiletune.common.errors import MachineError, StorageError, TiletuneError
from tiletune.common.hashing import fingerprint
from tiletune.db.database import Database
from tiletune.db.outcomes import unsafe_configs
from tiletune.db.records import Setup, Trial
from tiletune.execution.executor import DeviceGroup
from tiletune.execution.groups import local_group, unprotected_group
from tiletune.execution.locks import in_turn
from tiletune.search.budget import Budget
from tiletune.search.settings import Settings
from tiletune.search.task import TuningTask
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status
from tiletune.triton import databases, disputes
from tiletune.triton.live_calls import LiveCall
from tiletune.triton.notices import warn_once
from tiletune.triton.planning import Plan, plan_search
from tiletune.triton.stored import Stored, predict, read_stored

# A few trials, then the rest of the list if those fail, then the finals.
_MAX_ROUNDS = 3

_this_thread = threading.local()
# The hashes of kernels that no child process could load, and the devices that refused one.
_unportable: set[str] = set()


def is_measuring() -> bool:
    """A reference or a hook that runs in this process may call autotuned kernels itself."""
    return bool(getattr(_this_thread, "is_measuring", False))


class CallTuner:
    """`stored` is kept up to date. `measured` are the trials that this object has added to it."""

    def __init__(self, live: LiveCall, device: Device) -> None:
        self._live, self._device = live, device
        self._workload = live.workload
        self.measured: list[Trial] = []
        self._read()

    def _task(self, workload: TritonWorkload, devices: DeviceGroup) -> TuningTask:
        settings = Settings(db=databases.location(), timeout=self._live.options.timeout)
        return TuningTask(workload, devices, settings)

    @contextmanager
    def _database(self) -> Iterator[Database | None]:
        """None if it is missing or unreadable. Reading creates and migrates nothing."""
        with ExitStack() as stack:
            database = None
            try:
                database = stack.enter_context(Database(databases.location(), leave_unchanged=True))
            except StorageError as error:
                databases.give_up(error)
            except TiletuneError as error:
                self.unreadable = str(error).partition(" Run `")[0]
            yield database

    def _read(self) -> None:
        self.unreadable = ""
        self.setup, self.stored = self._read_for(self._workload)
        workload = self._workload
        is_open = not workload.signature.has_reference and workload.overruling is None
        if is_open and (config := disputes.overruling(self.stored, workload.choices.listed)):
            self._workload = replace(workload, overruling=config)
            self.setup, self.stored = self._read_for(self._workload)

    def _read_for(self, workload: TritonWorkload) -> tuple[Setup, Stored]:
        task = self._task(workload, local_group([self._device]))
        setup = replace(task.setup, source_hash=task.program.source_hash)
        try:
            with self._database() as database:
                space = workload.choices.space
                return setup, read_stored(database, setup, space) if database else Stored()
        except StorageError as error:
            databases.give_up(error)
            return setup, Stored()

    @property
    def is_overruled(self) -> bool:
        """Whether the user has settled a dispute, by putting another config first."""
        return self._workload.overruling is not None

    def plan(self) -> Plan | None:
        return plan_search(self.stored, self._workload.choices)

    def predict(self) -> tuple[list[Config], set[str]]:
        """The likely winners, and the keys of configs that must not be used unchecked."""
        with suppress(StorageError), self._database() as database:
            if database:
                ranked = predict(database, self.setup, self._workload.choices.space, self.stored)
                current = [each.id for each in self.stored.peers if not each.stale]
                return ranked, unsafe_configs(database, current)
        return [], set()

    def measure(self) -> None:
        _this_thread.is_measuring = True
        try:
            with self._turn():
                self._measure()
        finally:
            _this_thread.is_measuring = False

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Ranks that start together wait for one of them, and then find its results stored."""
        # Short names keep the locks few, and a clash costs only a wait.
        names = [f"call-{fingerprint(self.setup.key)[:2]}"]
        if not self.stored.runs_of_other_sizes:
            names.insert(0, f"kernel-{kernel_hash(self.setup)[:2]}")
        with ExitStack() as held:
            for name in names:
                held.enter_context(in_turn(name))
            yield

    def _measure(self) -> None:
        try:
            with Database(databases.location(), create=True):
                pass
        except TiletuneError as error:
            databases.give_up(error)
        self._read()
        for _ in range(_MAX_ROUNDS):
            if (plan := self.plan()) is None:
                return
            before = [each.config for each in self.stored.trials]
            try:
                self._follow(plan)
            except StorageError as error:
                if databases.location():
                    raise
                databases.give_up(error)
            finally:
                self._read()
                self.measured += [each for each in self.stored.trials if each.config not in before]

    def _follow(self, plan: Plan) -> None:
        workload = replace(self._workload, starts=plan.starts, baselines=self._baselines())
        budget = Budget(trials=plan.trials, seconds=None, until_converged=False)
        if _unportable.isdisjoint([kernel_hash(self.setup), self._device.id]):
            try:
                self._task(self._live.for_child(workload), local_group([self._device])).tune(budget)
                return
            except (NotPortableError, MachineError) as error:
                is_kernels = isinstance(error, NotPortableError)
                _unportable.add(kernel_hash(self.setup) if is_kernels else self._device.id)
                warn_once(
                    ("unprotected", self._live.name),
                    f"{self._live.name} is tuned in this process, which a config that faults or "
                    f"hangs would take with it. A child process cannot run it: {error}",
                )
        self._task(self._live.in_place(workload), unprotected_group(self._device)).tune(budget)

    def _baselines(self) -> list[Config]:
        """Those that have passed come first, so that all trials are held to one answer."""
        listed = self._workload.choices.listed
        passed = [each.config for each in self.stored.with_status(Status.OK)]
        tried = [each.config for each in self.stored.trials]
        return [
            *(each for each in listed if each in passed),
            *(each for each in passed if each not in listed),
            *(each for each in listed if each not in tried),
        ]
