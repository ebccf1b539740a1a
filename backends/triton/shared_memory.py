"""Bytes that a child process maps, where a pipe would copy them three times."""

import mmap
import os
import weakref
from typing import Any

import numpy as np

from tiletune.spaces.dtypes import Array


class SharedBytes(np.ndarray[Any, np.dtype[np.uint8]]):
    """It is pickled as a path, which holds on this machine for as long as the array lives."""

    _path = ""

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._path:
            return np.memmap, (self._path, np.uint8, "c")
        return np.asarray(self).__reduce_ex__(protocol)


def shared_bytes(count: int) -> Array:
    descriptor = os.memfd_create("tiletune")
    os.ftruncate(descriptor, count)
    array = np.frombuffer(mmap.mmap(descriptor, count), np.uint8).view(SharedBytes)
    array._path = f"/proc/{os.getpid()}/fd/{descriptor}"
    weakref.finalize(array, os.close, descriptor)
    return array
