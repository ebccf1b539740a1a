"""Knows which of a cluster's workers may build, and which may time on what."""

import asyncio
import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from distributed import Client

from tiletune.backends import load_backend
from tiletune.backends.interface import Device
from tiletune.common.errors import TiletuneError, UnavailableError
from tiletune.execution.devices import (
    DeviceRequest,
    Listers,
    better_choices,
    discover,
    likeness,
    select_devices,
    why_no_device,
)

log = logging.getLogger("tiletune")

RESOURCE = "device"
WAIT_SECONDS = 120.0
_REFRESH_SECONDS = 1.0
# Objects of these packages are pickled between machines, so their versions must agree.
_MUST_MATCH = ("python", "tiletune", "distributed")
# This is sent as source text, because a pickled function loads only under the same version of
# Python, which is the very thing to be found out.
_VERSIONS_QUERY = """{
    "python": "%d.%d" % __import__("sys").version_info[:2],
    **{
        name: each.version
        for name in packages
        for each in [*__import__("importlib.metadata").metadata.distributions(name=name)][:1]
    },
}"""


@dataclass(frozen=True)
class DeviceQuery:
    """Each worker chooses its device as a run on that machine alone would."""

    backends: tuple[str, ...]
    request: DeviceRequest
    target: str | None
    recorded: Device | None
    listers: Listers = field(default_factory=dict)

    def __call__(self) -> tuple[Device | str, list[str]]:
        """The device, or why there is none; and why no better one was chosen."""
        if self.recorded:
            return self.recorded, []
        try:
            listing = discover(self.backends, self.listers)
            if listing.devices:
                chosen = select_devices(listing.devices, self.request, self.target)[0]
                return chosen, better_choices(listing, self.backends, self.request, chosen)
        except TiletuneError as error:
            return str(error), []
        return " ".join(why_no_device(listing, self.backends)), []


@dataclass(frozen=True, kw_only=True)
class Member:
    address: str
    threads: int
    declares_device: bool
    versions: dict[str, str] = field(default_factory=dict)
    mismatch: str = ""
    device: Device | None = None
    no_device: str = ""

    def has(self, device: Device) -> bool:
        return self.device is not None and likeness(self.device) == likeness(device)


class Roster:
    def __init__(self, client: Client, query: DeviceQuery) -> None:
        self.client = client
        self.members: Sequence[Member] = ()
        self._query = query
        compilers = (load_backend(name).compiler_packages for name in query.backends)
        self._packages = ["tiletune", "distributed", *chain.from_iterable(compilers)]
        self._versions: dict[str, str] = eval(_VERSIONS_QUERY, {"packages": self._packages})
        self._versions |= _system_versions(query.backends)
        self._refreshing = threading.Lock()
        self._refresh_at = 0.0

    def refresh(self) -> Sequence[Member]:
        """One thread asks the scheduler now and then. The others go on with what is known."""
        if time.monotonic() < self._refresh_at or not self._refreshing.acquire(blocking=False):
            return self.members
        try:
            present = self.client.scheduler_info(n_workers=-1)["workers"]
            kept = [each for each in self.members if each.address in present]
            known = {each.address for each in self.members}
            for address in sorted(known - present.keys()):
                log.warning("The worker %s is gone. Its trials run elsewhere.", address)
            self.members = kept
            new = {address: info for address, info in present.items() if address not in known}
            self.members = [*kept, *self._admit(new)] if new else kept
        except (OSError, RuntimeError) as error:
            raise UnavailableError(
                f"The scheduler is lost ({error}). The same command resumes the search."
            ) from None
        finally:
            self._refresh_at = time.monotonic() + _REFRESH_SECONDS
            self._refreshing.release()
        return self.members

    def _admit(self, new: dict[str, dict[str, Any]]) -> list[Member]:
        names = {"packages": self._packages}
        answers = self.client.run(eval, _VERSIONS_QUERY, names, workers=[*new], on_error="ignore")
        mismatches = {address: self._mismatch(found) for address, found in answers.items()}
        asked = [address for address, mismatch in mismatches.items() if not mismatch]
        devices, systems = {}, {}
        if asked:
            devices = self.client.run(_in_thread, self._query, workers=asked, on_error="return")
            backends = self._query.backends
            systems = self.client.run(_system_versions, backends, workers=asked, on_error="ignore")
        members = []
        for address, mismatch in mismatches.items():
            answer = devices.get(address)
            found, notes = answer if isinstance(answer, tuple) else (answer, [])
            member = Member(
                address=address,
                threads=new[address]["nthreads"],
                declares_device=RESOURCE in new[address]["resources"],
                versions=answers[address] | systems.get(address, {}),
                mismatch=mismatch,
                device=found if isinstance(found, Device) else None,
                no_device="" if isinstance(found, Device) else str(found),
            )
            if self._refresh_at and (mismatch or (member.declares_device and member.no_device)):
                log.warning("The worker %s times nothing: %s", address, mismatch or found)
            for note in notes if member.declares_device else ():
                log.warning("On the worker %s, %s", address, note)
            members.append(member)
        return members

    def _mismatch(self, theirs: dict[str, str]) -> str:
        return " ".join(
            f"It has {f'{name} {theirs[name]}' if name in theirs else f'no {name}'}, "
            f"and this machine has {self._versions[name]}. Install the same version on both."
            for name in _MUST_MATCH
            if theirs.get(name) != self._versions[name]
        )

    def timers(self, device: Device) -> list[Member]:
        return [each for each in self.refresh() if each.declares_device and each.has(device)]

    def builders(self, device: Device) -> list[Member]:
        """A stored time names its compiler, so only workers with that very one may build."""
        usable = [each for each in self.refresh() if not each.mismatch]
        backend = load_backend(device.backend)
        if backend.open_compiler:
            return [e for e in usable if e.has(device) and e.device and e.device.id == device.id]
        compiler = backend.compiler_version(self._versions)
        return [e for e in usable if backend.compiler_version(e.versions) == compiler]


def _system_versions(backends: Sequence[str]) -> dict[str, str]:
    return {n: e for name in backends for n, e in load_backend(name).system_versions().items()}


async def _in_thread(query: DeviceQuery) -> tuple[Device | str, list[str]]:
    """Listing devices takes a second, in which the worker must go on answering."""
    return await asyncio.to_thread(query)
