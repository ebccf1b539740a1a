"""Says, before any memory is taken, where there is room for a call's trials."""

from collections.abc import Collection

from tiletune.backends.cuda.libcuda import gpus_if_any
from tiletune.backends.interface import Device
from tiletune.backends.memory import host_bytes
from tiletune.backends.triton.devices import active_driver
from tiletune.backends.triton.tensors import Layout

# On a GPU: the buffer that flushes its cache with the pieces of a comparison; and a context.
_WORKING_BYTES, _CONTEXT_BYTES = 512 << 20, 640 << 20
# On the host, for each byte that is written: the allowances, and an output that is set aside.
_HOST_PER_WRITTEN = 3


def admits_child(device: Device) -> bool:
    """A GPU in exclusive-process mode does not, since the caller has its one context."""
    gpus = gpus_if_any() if device.driver == "cuda" else []
    return not any(each.compute_mode for each in gpus if each.uid == device.uid)


class Room:
    """A region that is only read has one copy. One that is written adds its start and answer."""

    def __init__(self, layout: Layout, written: Collection[int]) -> None:
        self._all = sum(each.nbytes for each in layout.regions)
        self._written = sum(layout.regions[number].nbytes for number in written)
        self._is_on_host = all(each.on_host for each in layout.regions)

    def for_child(self) -> bool:
        on_host = self._all + _HOST_PER_WRITTEN * self._written
        return self._fits(self._all + 2 * self._written, on_host, _CONTEXT_BYTES)

    def for_copies(self) -> bool:
        return self._fits(self._all + 2 * self._written, _HOST_PER_WRITTEN * self._written)

    def for_saving(self, *, everything: bool) -> bool:
        saved = self._all if everything else self._written
        return self._fits(saved + self._written, _HOST_PER_WRITTEN * self._written)

    def _fits(self, on_device: int, on_host: int, context: int = 0) -> bool:
        if self._is_on_host:
            return on_device + on_host <= host_bytes()
        gpu = active_driver().get_device_interface()
        needed = on_device + _WORKING_BYTES + context
        if gpu.mem_get_info()[0] < needed:
            # PyTorch keeps what was freed, and only this process could have it.
            gpu.empty_cache()
        return bool(needed <= gpu.mem_get_info()[0] and on_host <= host_bytes())
