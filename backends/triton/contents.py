"""Where the bytes of a region come from: a file, shared memory, or the caller's own tensors."""

import os
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tiletune.spaces.dtypes import Array

_BYTES_AT_ONCE = 4 << 20

# Byte tensors, by their offsets in a region.
Parts = Sequence[tuple[int, Any]]


class Contents(Protocol):
    def write_to(self, memory: Any) -> None:
        """`memory` is a tensor of the region's bytes."""


@dataclass(frozen=True)
class OnHost:
    """All of a region's bytes, or else a sample of its elements, from which it is refilled."""

    data: Array
    itemsize: int

    def write_to(self, memory: Any) -> None:
        import torch

        data = torch.from_numpy(np.require(self.data, requirements="W"))
        if len(data) == len(memory):
            memory.copy_(data)
            return
        sample = data.to(memory.device).view(-1, self.itemsize)
        random = torch.Generator(memory.device).manual_seed(len(memory))
        elements = memory[: len(memory) // self.itemsize * self.itemsize].view(-1, self.itemsize)
        for part in elements.split(_BYTES_AT_ONCE // 8):
            places = torch.randint(len(sample), (len(part),), generator=random, device=part.device)
            part.copy_(sample[places])


class Staged:
    """Shared memory, for a child on this machine. It is pickled as a path, and lasts as it does."""

    def __init__(self, parts: Parts) -> None:
        descriptor = os.memfd_create("tiletune")
        weakref.finalize(self, os.close, descriptor)
        self.path = f"/proc/{os.getpid()}/fd/{descriptor}"
        with open(descriptor, "wb", closefd=False) as file:
            for offset, memory in parts:
                file.seek(offset)
                for part in memory.split(_BYTES_AT_ONCE):
                    file.write(part.cpu().numpy())

    def write_to(self, memory: Any) -> None:
        import torch

        with open(self.path, "rb") as file:  # noqa: PTH123
            for part in memory.split(_BYTES_AT_ONCE):
                part.copy_(torch.from_numpy(np.fromfile(file, np.uint8, len(part))))


@dataclass(frozen=True)
class Live:
    """The caller's memory, which is only read."""

    parts: Parts

    def write_to(self, memory: Any) -> None:
        for offset, part in self.parts:
            memory[offset : offset + len(part)].copy_(part)


class Lent:
    """The caller's memory, on which trials run. It is saved before anything may write it."""

    def __init__(self, memory: Any) -> None:
        self.memory = memory
        self._saved: Any = None

    def save(self) -> Any:
        if self._saved is None:
            self._saved = self.memory.clone()
        return self._saved

    def write_to(self, memory: Any) -> None:
        if self._saved is not None:
            memory.copy_(self._saved)

    def give_back(self) -> None:
        self.write_to(self.memory)
        self._saved = None
