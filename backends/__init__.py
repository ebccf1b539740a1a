"""Backends build a config into an artifact, and run an artifact on a device."""

from importlib import import_module

from tiletune.backends.interface import Backend
from tiletune.common.errors import choose

# In the order that `auto` tries them. Each is a folder whose `backend` module holds `BACKEND`.
BACKEND_NAMES = ("cuda", "opencl", "iree", "replay")


def load_backend(name: str) -> Backend:
    module = import_module(f"{__name__}.{choose('backend', name, BACKEND_NAMES)}.backend")
    backend: Backend = module.BACKEND
    return backend
