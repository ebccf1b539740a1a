"""`devices`."""

from tiletune.backends import backend_names, choose_backend
from tiletune.execution.devices import DeviceList, discover


def devices(backend: str = "auto") -> DeviceList:
    """The devices on this machine that a backend, or with `auto` any backend, can time on."""
    name = choose_backend(backend)
    return discover([each for each in backend_names() if name in (each, "auto")])
