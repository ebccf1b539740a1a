"""Reaches a scheduler, and finds the kinds of device that its workers have."""

import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from distributed import Client

from tiletune.backends.interface import BringsDevice, Device
from tiletune.common.errors import InputError, UnavailableError
from tiletune.execution.cluster.executor import ClusterExecutor
from tiletune.execution.cluster.roster import RESOURCE, WAIT_SECONDS, DeviceQuery, Roster
from tiletune.execution.devices import backends_for, group_identical, named_backend
from tiletune.execution.runner import ProblemLoader
from tiletune.search.settings import Settings
from tiletune.spaces.outcomes import TIME_LABELS
from tiletune.spaces.workload import Workload

log = logging.getLogger("tiletune")

_CONNECT_SECONDS = 5


@contextmanager
def connect(cluster: Any) -> Iterator[Client]:
    """A client that the caller made stays open."""
    if isinstance(cluster, Client):
        yield cluster
        return
    if not isinstance(cluster, str) or not cluster.strip():
        raise InputError(f"cluster is a Dask client or a scheduler's address, and not {cluster!r}.")
    try:
        # The roster reports the versions that matter.
        with warnings.catch_warnings(action="ignore"):
            client = Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise UnavailableError(
            f"Cannot reach a Dask scheduler at {cluster}: {error}. Start one with "
            "`dask scheduler`, and give its address as tcp://HOST:PORT."
        ) from None
    with client:
        yield client


@dataclass(frozen=True)
class ClusterSite:
    roster: Roster
    device: Device

    def workers(self, load_problem: ProblemLoader, timeout: float | None) -> ClusterExecutor:
        return ClusterExecutor(self.roster, self.device, load_problem, timeout)


def find_sites(client: Client, workload: Workload, settings: Settings) -> list[ClusterSite]:
    backends = backends_for(workload, named_backend(settings.backend, settings.device))
    recorded = workload.device if isinstance(workload, BringsDevice) else None
    roster = Roster(
        client, DeviceQuery(tuple(backends), settings.device, settings.target, recorded)
    )
    give_up_at, has_waited = time.monotonic() + WAIT_SECONDS, False
    while not (declared := [each for each in roster.refresh() if each.declares_device]):
        if time.monotonic() > give_up_at:
            raise UnavailableError(
                f"No worker declares a device. Start one with `--resources {RESOURCE}=1`."
            )
        if not has_waited:
            log.info("Waiting for a worker that was started with `--resources %s=1`.", RESOURCE)
        has_waited = True
        time.sleep(0.5)
    found = [each.device for each in declared if each.device]
    problems = [f"{e.address}: {e.mismatch}" for e in roster.members if e.mismatch]
    if problems or not found:
        problems = problems or [f"{each.address}: {each.no_device}" for each in declared]
        raise UnavailableError("\n".join(["The cluster's workers cannot be used.", *problems]))
    groups = group_identical(found)
    for first, *others in groups:
        label = TIME_LABELS[first.kind]
        log.info("Using %s on %d of the workers (%s).", first.name, 1 + len(others), label)
    return [ClusterSite(roster, group[0]) for group in groups]
