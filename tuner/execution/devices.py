"""Finds devices, and chooses the backend and the devices for a workload."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from tiletune.backends import choose_backend, load_backend, usable_backends
from tiletune.backends.interface import Device
from tiletune.common.display import Shown
from tiletune.common.errors import InputError, UnavailableError
from tiletune.execution.child import Child, ChildDiedError
from tiletune.spaces.outcomes import TIME_LABELS
from tiletune.spaces.workload import Workload

log = logging.getLogger("tiletune")

DeviceRequest = str | int | Sequence[str | int] | None
# By backend, as `Backend.device_lister` gives them.
Listers = Mapping[str, Callable[[], list[Device]]]

_PREFERENCE = ("gpu", "emulated", "cpu")
_DISCOVERY_SECONDS = 120.0
# A desktop's display takes less than this share of a GPU's memory.
_BUSY_MEMORY_SHARE = 0.1


@dataclass(frozen=True)
class DeviceList(Shown):
    """`unavailable` has the cause and the cure for each backend without a device.

    `passed_over` has them, by backend, for the GPUs of this machine that it cannot use.
    """

    devices: tuple[Device, ...]
    unavailable: dict[str, str]
    passed_over: dict[str, list[str]] = field(default_factory=dict)


def listers_for(workload: Workload, backends: Sequence[str]) -> Listers:
    found = {name: load_backend(name).device_lister(workload) for name in backends}
    return {name: lister for name, lister in found.items() if lister}


def discover(
    backends: Sequence[str], listers: Listers | None = None, *, any_will_do: bool = False
) -> DeviceList:
    found: list[Device] = []
    unavailable, passed_over = {}, {}
    # Drivers start threads and may crash, so they are never loaded into the user's process.
    child = Child()
    try:
        for name in backends:
            if any_will_do and found and load_backend(name).is_second_choice:
                continue
            try:
                if reasons := child.call(_passed_over, name, timeout=_DISCOVERY_SECONDS):
                    passed_over[name] = reasons
                lister = (listers or {}).get(name, partial(_list_devices, name))
                found += child.call(lister, timeout=_DISCOVERY_SECONDS)
            except UnavailableError as error:
                unavailable[name] = str(error)
            except ChildDiedError as error:
                unavailable[name] = f"The driver failed while listing its devices. {error}"
                passed_over.setdefault(name, [unavailable[name]])
                child.close()
                child = Child()
    finally:
        child.close()
    return DeviceList(tuple(found), unavailable, passed_over)


def _list_devices(backend: str) -> list[Device]:
    devices = load_backend(backend).devices()
    for device in devices:
        if device.backend != backend:
            raise UnavailableError(
                f"The devices of the plug-in {backend!r} must have `backend={backend!r}`, and one "
                f"has {device.backend!r}."
            )
    return devices


def _passed_over(backend: str) -> list[str]:
    return load_backend(backend).passed_over()


def backends_for(workload: Workload, backend: str) -> list[str]:
    """The backends that may build a workload, best first."""
    name = choose_backend(backend)
    if name != "auto" and load_backend(name).accepts(workload):
        return [name]
    usable = usable_backends()
    preferred = [name for name, e in usable.items() if e.priority > 0 and e.accepts(workload)]
    able = preferred or [name for name, each in usable.items() if each.accepts(workload)]
    if name != "auto" or not able:
        cure = f" Use --backend {' or '.join(able)}." if able else ""
        if name != "auto" and (advice := load_backend(name).advice_on_refusal(workload)):
            cure = f" {advice}"
        raise InputError(f"The {name} backend cannot run {workload.problem.workload}.{cure}")
    return able


def recorded_device(workload: Workload, backend: str) -> Device | None:
    """The device that a recording was made on. None for a workload that has yet to run."""
    return load_backend(backends_for(workload, backend)[0]).recorded_device(workload)


def choose_devices(
    workload: Workload, backend: str, request: DeviceRequest = None, target: str | None = None
) -> list[list[Device]]:
    """Groups the chosen devices by model, since times from different models cannot be compared."""
    backends = backends_for(workload, named_backend(backend, request))
    if recorded := recorded_device(workload, backends[0]):
        return [[recorded]]
    any_will_do = not (target or _device_names(request))
    listing = discover(backends, listers_for(workload, backends), any_will_do=any_will_do)
    if not listing.devices:
        raise UnavailableError("\n".join(why_no_device(listing, backends)))
    try:
        groups = group_identical(select_devices(listing.devices, request, target))
    except InputError as error:
        # The device that was asked for may be one of those that are left out.
        raise InputError("\n".join([str(error), *_reasons(listing, backends)])) from None
    for first, *others in groups:
        count = f" and {len(others)} more like it" if others else ""
        log.info("Using %s, %s%s (%s).", first.id, first.name, count, TIME_LABELS[first.kind])
        if first.note:
            log.info("%s", first.note)
    notes = better_choices(listing, backends, request, groups[0][0])
    is_left_to_us = choose_backend(backend) == "auto" and not _device_names(request)
    # The user's own code decides where it runs.
    is_left_to_us &= not load_backend(groups[0][0].backend).calls_users_code
    if not notes and is_left_to_us and groups[0][0].kind == "cpu":
        causes = [f"{name}: {cause}" for name, cause in listing.unavailable.items()]
        why = " ".join(causes) or "`tiletune devices` says what each backend needs."
        notes = [f"No GPU was found, so the CPU is used. {why}"]
    if not _device_names(request):
        notes += freer_device(listing.devices, groups[0][0])
    for note in notes:
        log.warning("%s", note)
    return groups


def why_no_device(listing: DeviceList, backends: Sequence[str]) -> list[str]:
    quiet = {name for name in backends[1:] if load_backend(name).is_second_choice}
    quiet -= listing.passed_over.keys()
    return [cause for name, cause in listing.unavailable.items() if name not in quiet]


def better_choices(
    listing: DeviceList, backends: Sequence[str], request: DeviceRequest, chosen: Device
) -> list[str]:
    """Why no other GPU, or no better backend, was chosen. Empty if the user gave a device's id."""
    if any(":" in name for name in _device_names(request)):
        return []
    if chosen.kind != "cpu":
        backends = backends[: backends.index(chosen.backend) + 1]
    return _reasons(listing, backends)


def freer_device(found: Sequence[Device], chosen: Device) -> list[str]:
    """Names an identical device with far more free memory, since the chosen one is likely busy."""
    alike = [each for each in found if likeness(each) == likeness(chosen)]
    freest = max(alike, key=lambda each: each.free_bytes or 0)
    free_bytes = freest.free_bytes or 0
    if free_bytes - (chosen.free_bytes or 0) <= _BUSY_MEMORY_SHARE * chosen.memory_bytes:
        return []
    return [
        f"{chosen.id} seems to be in use, and {freest.id} has {free_bytes / 2**30:,.1f} GiB "
        f"free. To tune there, pass --device {freest.id}."
    ]


def _reasons(listing: DeviceList, backends: Sequence[str]) -> list[str]:
    return [f"{name}: {why}" for name in backends for why in listing.passed_over.get(name, [])]


def named_backend(backend: str, request: DeviceRequest) -> str:
    """A device such as `iree:0` names the backend too."""
    named = {name.partition(":")[0] for name in _device_names(request) if ":" in name}
    return named.pop() if choose_backend(backend) == "auto" and len(named) == 1 else backend


def likeness(device: Device) -> object:
    return device.backend, device.name, device.driver, device.target


def group_identical(chosen: Sequence[Device]) -> list[list[Device]]:
    groups: dict[object, list[Device]] = {}
    for device in chosen:
        groups.setdefault(likeness(device), []).append(device)
    return list(groups.values())


def _device_names(request: DeviceRequest) -> list[str]:
    items = [request] if isinstance(request, str | int) else request or []
    names = (name.strip().lower() for item in items for name in str(item).split(","))
    return list(dict.fromkeys(names))


def select_devices(
    found: Sequence[Device], request: DeviceRequest, target: str | None
) -> list[Device]:
    wanted = _device_names(request)
    listing = ", ".join(f"{each.id} ({each.name}, {each.target.name})" for each in found)
    suitable = [each for each in found if not target or each.target.name == target.lower()]
    if not suitable:
        raise InputError(f"No device here has the target {target!r}. There are: {listing}.")
    first = min(suitable, key=lambda device: _PREFERENCE.index(device.kind))
    peers = [each for each in suitable if each.backend == first.backend]
    chosen = [] if wanted else [first]
    for name in wanted:
        if name == "all":
            matches = [each for each in peers if each.kind == first.kind]
        elif name.isdecimal():
            matches = [each for each in peers if each.index == int(name)]
        else:
            matches = [each for each in suitable if each.id == name]
        if not matches:
            raise InputError(f"There is no device {name!r}. There are: {listing}.")
        chosen += [each for each in matches if each not in chosen]
    return chosen
