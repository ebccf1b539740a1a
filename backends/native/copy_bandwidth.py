"""Times the driver's own copy within a device, which is about as fast as its memory can go."""

import time

import numpy as np

from tiletune.backends.interface import Device
from tiletune.backends.memory import flush_bytes
from tiletune.backends.native.toolchain import Queue
from tiletune.common.errors import MachineError

_MIB = 2**20
_LEAST_BYTES, _MOST_BYTES, _MOST_BYTES_ON_CPU = 32 * _MIB, 512 * _MIB, 64 * _MIB
# A round is long enough that the host's clock and its one wait add no more than 1%.
_ROUND_SECONDS = 0.01
_ROUNDS = 3


def measure_copy_bandwidth(queue: Queue, device: Device) -> float | None:
    """The GB/s read and written in the fastest round. None if there is no room, or no hardware."""
    most = _MOST_BYTES_ON_CPU if device.kind == "cpu" else _MOST_BYTES
    nbytes = min(max(flush_bytes(device), _LEAST_BYTES), most, device.max_buffer_bytes or most)
    if device.kind not in ("gpu", "cpu"):
        return None
    try:
        return _fastest_copy(queue, nbytes)
    except MachineError:
        return None


def _fastest_copy(queue: Queue, nbytes: int) -> float:
    source, destination = queue.allocate(nbytes), queue.allocate(nbytes)
    # Pages that were never written may all be one page of zeros.
    queue.write(source, np.ones(nbytes, np.uint8))

    def seconds_for(copies: int) -> float:
        start = time.perf_counter()
        for _ in range(copies):
            queue.copy(destination, source)
        queue.read(destination.part(0, 1))
        return time.perf_counter() - start

    # The first copy also waits for the write, and maps the destination.
    seconds_for(1)
    copies = int(_ROUND_SECONDS / seconds_for(1)) + 1
    return 2 * nbytes * copies / min(seconds_for(copies) for _ in range(_ROUNDS)) / 1e9
