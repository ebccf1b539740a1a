"""Reaches a scheduler, and finds the kinds of device that its workers have."""

import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from distributed import Client

from tiletune.common.errors import InputError, UnavailableError
from tiletune.common.passwords import without_passwords
from tiletune.execution.cluster.executor import ClusterExecutor
from tiletune.execution.cluster.roster import RESOURCE, WAIT_SECONDS, DeviceQuery, Roster
from tiletune.execution.devices import (
    DeviceRequest,
    backends_for,
    group_identical,
    listers_for,
    named_backend,
    recorded_device,
)
from tiletune.execution.executor import DeviceGroup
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
    # Dask would take the password for a host or a port, and repeat it in its errors and logs.
    if without_passwords(cluster) != cluster:
        raise InputError("A scheduler's address takes no password. Give it as tcp://HOST:PORT.")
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


def find_device_groups(
    client: Client, workload: Workload, backend: str, request: DeviceRequest, target: str | None
) -> list[DeviceGroup]:
    backends = backends_for(workload, named_backend(backend, request))
    recorded = recorded_device(workload, backends[0])
    listers = listers_for(workload, backends)
    roster = Roster(client, DeviceQuery(tuple(backends), request, target, recorded, listers))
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
    return [DeviceGroup(first, partial(ClusterExecutor, roster, first)) for first, *_ in groups]
