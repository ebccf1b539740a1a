"""Device buffers with canaries on both sides, which show a kernel's stray writes."""

import zlib

import numpy as np

from tiletune.backends.native.toolchain import Queue
from tiletune.spaces.dtypes import Array
from tiletune.spaces.outcomes import Mismatch
from tiletune.spaces.verification import as_bytes, same_bytes
from tiletune.spaces.workload import Buffer

# Also keeps the buffer as aligned as any device asks of an allocation.
_CANARY_BYTES = 16384


class GuardedBuffer:
    def __init__(self, queue: Queue, buffer: Buffer) -> None:
        self.buffer = buffer
        self._queue = queue
        whole = queue.allocate(buffer.nbytes + 2 * _CANARY_BYTES)
        self.region = whole.part(_CANARY_BYTES, buffer.nbytes)
        self._guards = {
            "before the start": whole.part(0, _CANARY_BYTES),
            "past the end": whole.part(_CANARY_BYTES + buffer.nbytes, _CANARY_BYTES),
        }
        # Every float type reads these words as NaN, so a stray read spoils the result too. They
        # differ between buffers, so a kernel that copies one canary onto another is caught.
        rng = np.random.default_rng(zlib.crc32(buffer.name.encode()))
        words = rng.integers(0xFFF1, 0xFFFF, _CANARY_BYTES // 2, dtype=np.uint16)
        self._nan_canary = words.view(np.uint8)
        self.set_canary(None)

    def set_canary(self, element: Array | None) -> None:
        """Fills the guards with an element, or with None with the usual NaNs."""
        repeated = None if element is None else np.resize(as_bytes(element), _CANARY_BYTES)
        self._canary = self._nan_canary if repeated is None else repeated
        for guard in self._guards.values():
            self._queue.write(guard, self._canary)

    def write(self, array: Array) -> None:
        self._queue.write(self.region, as_bytes(array))

    def read(self) -> Array:
        return self._queue.read(self.region).view(self.buffer.dtype)

    def stray_write(self) -> Mismatch | None:
        for place, guard in self._guards.items():
            if not same_bytes(self._queue.read(guard), self._canary):
                return Mismatch(kind="stray", output=self.buffer.name, where=f"{place} of")
        return None
