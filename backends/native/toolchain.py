"""The two things that a kernel language provides: a compiler and a queue on a device."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tiletune.backends.interface import Artifact, CacheMode, Device
from tiletune.spaces.dtypes import Array
from tiletune.spaces.tensor_maps import TiledMap
from tiletune.spaces.workload import KernelSource, Language, Launch, LocalMemory


@dataclass(frozen=True)
class DeviceMemory:
    """Part of a device allocation."""

    allocation: Any
    offset: int
    nbytes: int

    def part(self, offset: int, nbytes: int) -> "DeviceMemory":
        return DeviceMemory(self.allocation, self.offset + offset, nbytes)


BoundArgument = DeviceMemory | np.generic | LocalMemory | TiledMap | None


def bound_arguments(launch: Launch, buffers: Mapping[str, DeviceMemory]) -> list[BoundArgument]:
    return [buffers[each] if isinstance(each, str) else each for each in launch.arguments]


def spaced_defines_as_lines(flags: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """OpenCL's drivers would split a -D flag with spaces or quotes. Also gives the other flags."""
    spaced = [each for each in flags if each.startswith("-D") and re.search(r"[\s\"']", each)]
    lines = "".join(f"#define {each[2:].replace('=', ' ', 1)}\n" for each in spaced)
    return lines, tuple(each for each in flags if each not in spaced)


class Module(Protocol):
    """A loaded binary with its launches and their arguments."""

    @property
    def resources(self) -> Mapping[str, int]: ...

    def enqueue(self) -> None:
        """Queues the launches, without timing them or flushing the cache."""

    def run(self, reset: Callable[[], None]) -> float:
        """Calls `reset`, runs the launches, and returns the milliseconds from first to last."""


class Queue(Protocol):
    """Work on a device, in order. An allocation is freed with its last reference."""

    def allocate(self, nbytes: int) -> DeviceMemory: ...

    def write(self, region: DeviceMemory, data: Array) -> None: ...

    def read(self, region: DeviceMemory) -> Array: ...

    def copy(self, destination: DeviceMemory, source: DeviceMemory) -> None: ...

    def load(
        self, artifact: Artifact, launches: Sequence[Launch], buffers: Mapping[str, DeviceMemory]
    ) -> Module: ...


class Toolchain(Protocol):
    """Picklable, and bound to one target."""

    @property
    def language(self) -> Language: ...

    @property
    def extension(self) -> str: ...

    @property
    def description(self) -> str:
        """The compiler, its version and its flags."""

    def compile(
        self, source: KernelSource, launches: Sequence[Launch], dtypes: Mapping[str, np.dtype[Any]]
    ) -> Artifact:
        """Raises MisfitError where a launch's arguments, with these types, do not fit."""

    def open(self, device: Device, cache: CacheMode) -> Queue: ...
