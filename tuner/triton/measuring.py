"""Takes one call through the search loop, in the safest place that can run its trials.

That is a child process; or else this process, on copies; or else the caller's own tensors, which
are saved and put back.
"""

import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property

from tiletune.backends.interface import Device
from tiletune.backends.triton.call import named_tensors
from tiletune.backends.triton.contents import Contents, Lent, Live
from tiletune.backends.triton.effects import Effects
from tiletune.backends.triton.frontend import first_effects
from tiletune.backends.triton.packing import NotPortableError, PackedCall, pack
from tiletune.backends.triton.shortages import as_shortage
from tiletune.backends.triton.tensors import MARGIN_BYTES, WHOLE_STORAGE, is_torch_tensor
from tiletune.common.errors import MachineError, TiletuneError
from tiletune.common.hashing import fingerprint
from tiletune.db.engines import Location
from tiletune.db.outcomes import harmful_configs
from tiletune.execution.executor import DeviceGroup
from tiletune.execution.groups import local_group, unprotected_group
from tiletune.execution.locks import LockTimeoutError, in_turn
from tiletune.execution.time_limits import Patience
from tiletune.search.budget import Budget
from tiletune.search.settings import Settings
from tiletune.search.task import TuningTask
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status
from tiletune.triton import databases, planning
from tiletune.triton.live_calls import LiveCall
from tiletune.triton.records import CallRecords
from tiletune.triton.room import Room, admits_child

# The caller's job is waiting, and other ranks give up on it after ten minutes.
_PATIENCE = Patience(lock_seconds=60, waits_out_faults=False)
_TURN_SECONDS = 240.0
# Results are kept apart that were taken with all of each storage, or for want of a child.
_WITH_WHOLE_STORAGE, _STOPGAP = ("whole storage",), ("stopgap",)

_this_thread = threading.local()
# One child serves all threads.
_child_turn = threading.Lock()
# By the kernel's hash, why no child process could load it.
_unportable: dict[str, str] = {}


def _renew_turn() -> None:
    global _child_turn
    _child_turn = threading.Lock()


os.register_at_fork(after_in_child=_renew_turn)


class CannotTryError(TiletuneError):
    """No trial can be kept from the caller's data. The message says why."""


class NoRoomError(MachineError):
    """Nor can one just now, for lack of memory."""


def is_measuring() -> bool:
    """A reference or a hook that runs in this process may call autotuned kernels itself."""
    return bool(getattr(_this_thread, "is_measuring", False))


class CallTuner:
    """`records` are kept up to date. `in_use` is what this process launches for the call's key.

    `measured` counts the trials that it has added. `unprotected` says why they had no child.
    """

    def __init__(self, live: LiveCall, device: Device) -> None:
        self._live, self._device = live, device
        self.in_use: Config | None = None
        self.measured, self.unprotected = 0, ""
        self._read(())
        own = self.records.own
        if own.trials and not own.passed:
            self.prefer(_WITH_WHOLE_STORAGE)

    def _read(self, circumstances: Sequence[str], barred: Collection[str] = ()) -> None:
        workload = replace(self._live.workload, circumstances=circumstances)
        self.records = CallRecords(workload, self._device, barred)

    def prefer(self, circumstances: Sequence[str] = _STOPGAP) -> None:
        """Turns to the results that were taken in other circumstances, if there are any."""
        usual = self.records
        self._read(circumstances)
        self.records = self.records if self.records.own.trials else usual

    @property
    def incumbent(self) -> Config | None:
        return self.records.config_of_key(self.in_use)

    def request(self) -> planning.SearchRequest | None:
        """None if there is nothing to measure."""
        timeout = self._live.options.timeout
        if request := planning.request_search(self.records, self.incumbent, timeout):
            return request
        has_failed = any(e.status is not Status.COMPILE_FAILED for e in self.records.own.trials)
        if has_failed and not self.records.own.passed:
            return planning.request_retry(self.records, self._call_mark)
        return None

    @cached_property
    def _call_mark(self) -> str:
        """What decides where this call reads and writes. Finding it waits for the stream."""
        from tiletune.backends.triton.pieces import digest

        named = self._live.call.named
        tensors = {n: e for n, e in named_tensors(named).items() if is_torch_tensor(e)}
        return fingerprint(
            {name: each for name, each in named.items() if type(each) is int},
            {name: [*each.shape, *each.stride()] for name, each in tensors.items()},
            [digest(e.detach()) for name, e in tensors.items() if name in self.effects.steering],
        )

    @cached_property
    def effects(self) -> Effects:
        return first_effects(self._live.call, self._live.workload.choices.listed)

    def require_trials(self) -> None:
        if self.effects.loads_pointers:
            raise CannotTryError("It works through the addresses of other tensors, not copies.")

    def measure(self) -> None:
        """Raises MachineError if the machine allows no trials just now."""
        self.require_trials()
        _this_thread.is_measuring = True
        try:
            self._prepare()
            self._measure()
        except LockTimeoutError as error:
            raise MachineError(str(error)) from None
        except RuntimeError as error:
            raise as_shortage(error) or error from None
        finally:
            _this_thread.is_measuring = False

    def _prepare(self) -> None:
        databases.prepare_to_write()
        # Before any lock is taken.
        _ = self._call_mark

    @property
    def _has_failed(self) -> bool:
        return bool(self.records.own.trials and not self.records.own.passed)

    def _measure(self) -> None:
        kernel = self.records.setup.kernel_hash
        circumstances = self.records.workload.circumstances
        if self._foreign:
            self.unprotected = f"{self._foreign[0]} is not a tensor of PyTorch's."
        elif not admits_child(self._device):
            self.unprotected = "The GPU admits only one process."
        elif kernel in _unportable:
            self.unprotected = _unportable[kernel]
        else:
            try:
                self._in_child()
                return
            except NotPortableError as error:
                self.unprotected = _unportable[kernel] = f"A child cannot load it: {error}"
            except MachineError as error:
                self.unprotected, circumstances = str(error).splitlines()[0], _STOPGAP
        self._here(circumstances)

    @cached_property
    def _foreign(self) -> list[str]:
        tensors = named_tensors(self._live.call.named)
        return [name for name, each in tensors.items() if not is_torch_tensor(each)]

    def _written(self, packed: PackedCall) -> set[int]:
        names = self.effects.written & packed.arguments.keys()
        regions = (packed.views[packed.arguments[name]].region for name in names)
        return {each for each in regions if each is not None}

    def _margin(self) -> int:
        is_whole = self.records.workload.circumstances == _WITH_WHOLE_STORAGE
        return WHOLE_STORAGE if is_whole else MARGIN_BYTES

    def _in_child(self) -> None:
        from tiletune.triton import staging

        margin = self._margin()
        packed, layout = pack(self._live.call, margin=margin)
        written = self._written(packed)
        if not Room(layout, written).for_child():
            raise MachineError("There is no room for a child process with copies of the arguments.")
        try:
            staged = staging.stage(self._live.name, layout, written)
            with self._turn():
                self._read(self.records.workload.circumstances)
                self._search(packed, staged, local_group([self._device], None, _PATIENCE))
        finally:
            staging.expire_later()
        if layout.is_cut and margin != WHOLE_STORAGE and self._has_failed:
            # The kernel may be meant to reach far beyond the slices that it is given.
            del staged
            self._read(_WITH_WHOLE_STORAGE)
            self._in_child()

    def _shared_work(self) -> list[str]:
        """Ranks that start together wait for one of them, and then find its results stored."""
        setup = self.records.setup
        # Short names keep the locks few, and a clash costs only a wait.
        names = [f"call-{fingerprint(setup.lineage)[:2]}"]
        if not self.records.offered_at_other_sizes:
            names.insert(0, f"kernel-{setup.kernel_hash[:2]}")
        return names

    @contextmanager
    def _turn(self) -> Iterator[None]:
        names = self._shared_work()
        with _child_turn, ExitStack() as held:
            # A turn only saves work, so one that does not come is done without.
            with suppress(LockTimeoutError):
                for name in names:
                    what = f"its turn to tune {self._live.name}"
                    held.enter_context(in_turn(name, what, _TURN_SECONDS))
            yield

    def _here(self, circumstances: Sequence[str]) -> None:
        """It takes no lock, since its launches wait behind whatever the stream waits for."""
        call = self._live.call
        harmful = harmful_configs([*self.records.own.trials, *self.records.failures])
        self._read(circumstances, harmful)
        if not (self.records.workload.choices.listed and self.request()):
            self._read(circumstances)
            return
        packed, layout = pack(call, margin=self._margin(), in_place=True)
        for name in self.effects.written - packed.arguments.keys():
            raise CannotTryError(f"It writes {name}, a tensor whose extent is unknown.")
        room, here = Room(layout, self._written(packed)), unprotected_group(self._device)
        memory = [layout.memory(number) for number in range(len(layout.regions))]

        def follow(contents: Sequence[Contents]) -> None:
            self._read(circumstances, harmful)
            with self._live.sole_use_of_interpreter:
                self._search(packed, contents, here)

        if not self._foreign and room.for_copies():
            with suppress(MachineError):
                follow([Live(each) for each in memory])
                return
        # Python that is given the tensors may write any of them.
        hooks = (call.pre_hook, call.post_hook, *(hook for _, hook in call.listed))
        has_python = any((call.checking.reference, *hooks))
        if not room.for_saving(everything=has_python):
            raise NoRoomError("There is no room even to save what it writes.")
        if any(len(each) > 1 for each in memory):
            raise CannotTryError("Its arguments lie in storages that overlap.")
        _lend([Lent(each[0][1]) for each in memory], follow, saves_all=has_python)

    def _search(
        self, packed: PackedCall, contents: Sequence[Contents], devices: DeviceGroup
    ) -> None:
        if (request := self.request()) is None:
            return
        marks = [*request.workload.marks, self._call_mark]
        workload = replace(
            request.workload, marks=marks, pack=lambda: packed, contents=lambda: contents
        )
        settings = Settings(timeout=self._live.options.timeout, retry=request.retries)

        def tune(db: Location) -> None:
            budget = Budget(trials=request.trials, seconds=None, until_converged=False)
            self.measured += (
                TuningTask(workload, devices, replace(settings, db=db)).tune(budget).measured
            )

        try:
            databases.write(tune)
        finally:
            # What is launched always comes from the database, as it will in any later process.
            self._read(workload.circumstances)


def _lend(
    loans: Sequence[Lent], follow: Callable[[Sequence[Contents]], None], *, saves_all: bool
) -> None:
    try:
        for each in loans if saves_all else ():
            each.save()
        follow(loans)
    finally:
        for each in loans:
            each.give_back()
