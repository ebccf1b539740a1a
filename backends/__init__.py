"""Backends build a config into an artifact, and run an artifact on a device."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from tiletune.backends.interface import Backend
from tiletune.common.entry_points import find_entry_points, load_entry_point
from tiletune.common.errors import InputError, UnavailableError, choose

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

# Each is a folder whose `backend` module holds `BACKEND`.
_BUILT_IN = ("cuda", "hip", "opencl", "iree", "replay", "triton", "python")


def _plug_ins() -> Mapping[str, "EntryPoint"]:
    return find_entry_points("tiletune.backends", _BUILT_IN)


def backend_names() -> tuple[str, ...]:
    return (*_BUILT_IN, *_plug_ins())


def choose_backend(name: str) -> str:
    """A backend's name as the user typed it, or `auto`, in its proper spelling."""
    return choose("backend", name, ("auto", *backend_names()))


@cache
def load_backend(name: str) -> Backend:
    name = name if name in _BUILT_IN else choose("backend", name, backend_names())
    if name in _BUILT_IN:
        backend = import_module(f"{__name__}.{name}.backend").BACKEND
    else:
        backend = load_entry_point(_plug_ins()[name])
    if not isinstance(backend, Backend):
        raise UnavailableError(
            f"The plug-in {name!r} must be an instance of tiletune.plugins.Backend."
        )
    return backend


def find_backend(name: str) -> Backend | None:
    """None for a plug-in that is broken, or that stored results name and this machine lacks."""
    try:
        return load_backend(name)
    except (InputError, UnavailableError):
        return None


def usable_backends() -> dict[str, Backend]:
    """By name, with the highest priority first. `tiletune devices` reports a broken plug-in."""
    found = ((name, backend) for name in backend_names() if (backend := find_backend(name)))
    return dict(sorted(found, key=lambda pair: -pair[1].priority))
