"""Opens the sites of a search, on this machine or on a cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tiletune.common.errors import UnavailableError
from tiletune.execution.devices import choose_devices
from tiletune.execution.site import LocalSite, Site
from tiletune.search.settings import Settings
from tiletune.spaces.workload import Workload


@contextmanager
def open_sites(workload: Workload, settings: Settings) -> Iterator[Sequence[Site]]:
    """One for each kind of device."""
    if settings.cluster is None:
        groups = choose_devices(workload, settings.backend, settings.device, settings.target)
        yield [LocalSite(devices, settings.jobs) for devices in groups]
        return
    connection = _cluster_module()
    with connection.connect(settings.cluster) as client:
        yield connection.find_sites(client, workload, settings)


def _cluster_module() -> Any:
    try:
        from tiletune.execution.cluster import connection
    except ModuleNotFoundError as error:
        raise UnavailableError(
            "A cluster needs the extra `cluster`. "
            f"From a clone of tiletune, run: pip install '.[cluster]' ({error})"
        ) from None
    return connection
