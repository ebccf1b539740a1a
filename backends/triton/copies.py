"""The memory that candidates run on."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tiletune.backends.triton.contents import Contents, Lent
from tiletune.backends.triton.tensors import ALIGNMENT, Region, View

_GUARD_BYTES = 64 << 10


class Copies:
    """`work` has the bytes of each region, between guards that catch a write past its ends.

    `start` has what the regions that are written hold before a launch. The others have no second
    copy: a checksum shows that they are unchanged.
    """

    def __init__(
        self, regions: Sequence[Region], contents: Sequence[Contents], device: Any
    ) -> None:
        self.regions = regions
        self._contents, self._device = contents, device
        self.work: list[Any] = []
        self.start: dict[int, Any] = {}
        self._guards: dict[int, tuple[Any, Any]] = {}
        self._sums: Any = None
        for number, source in enumerate(contents):
            if isinstance(source, Lent):
                self.work.append(source.memory)
            else:
                before, work, after = self._allocate(regions[number], _GUARD_BYTES)
                self.work.append(work)
                self._guards[number] = before, after

    def _allocate(self, region: Region, guard: int) -> tuple[Any, Any, Any]:
        size = region.nbytes + ALIGNMENT + 2 * guard
        if region.on_host and self._device.type != "cpu":
            whole = torch.empty(size, dtype=torch.uint8, pin_memory=True)
        else:
            whole = torch.empty(size, dtype=torch.uint8, device=self._device)
        low = guard + (region.address - whole.data_ptr()) % ALIGNMENT
        return whole[:low], whole[low : low + region.nbytes], whole[low + region.nbytes :]

    def argument(self, view: View) -> Any:
        """What a kernel is given in place of the caller's tensor."""
        if view.region is None:
            device = "meta" if view.span else self._device
            return torch.empty_strided(view.shape, view.strides, dtype=view.dtype, device=device)
        tensor = view.of_bytes(self.work[view.region])
        # The caller's storage decides which binary it will launch, and ours has another size.
        tensor.ptr_range = view.ptr_range
        return tensor

    def expect_writes(self, regions: Iterable[int]) -> None:
        for number in set(regions) - self.start.keys():
            if isinstance(source := self._contents[number], Lent):
                self.start[number] = source.save()
            else:
                self.start[number] = self._allocate(self.regions[number], 0)[1]

    @property
    def only_read(self) -> list[int]:
        return [number for number in range(len(self.work)) if number not in self.start]

    def load(self, regions: Iterable[int]) -> None:
        """Puts the call's own data into `work`."""
        for number in regions:
            self._contents[number].write_to(self.work[number])

    def keep_as_start(self) -> None:
        for number, start in self.start.items():
            start.copy_(self.work[number])
        self.renew_guards()
        self.note_inputs()

    def renew_guards(self) -> None:
        for number, guards in self._guards.items():
            for guard in guards:
                guard.fill_(_pattern(number))

    def note_inputs(self) -> None:
        self._sums = self._input_sums()

    def restore(self) -> None:
        for number, start in self.start.items():
            self.work[number].copy_(start)

    def _input_sums(self) -> dict[int, Any]:
        return {number: _sum_of(self.work[number]) for number in self.only_read}

    def changed_inputs(self) -> list[int]:
        return self._flagged((n, now != self._sums[n]) for n, now in self._input_sums().items())

    def overrun(self) -> list[int]:
        """The regions whose guards have been written."""
        guards = ((number, each) for number, pair in self._guards.items() for each in pair)
        return self._flagged((n, (guard != _pattern(n)).any()) for n, guard in guards)

    def _flagged(self, flags: Iterable[tuple[int, Any]]) -> list[int]:
        """It waits for the device once."""
        pairs = list(flags)
        found = torch.stack([flag.to(self._device) for _, flag in pairs]).tolist() if pairs else []
        return [number for (number, _), is_set in zip(pairs, found, strict=True) if is_set]

    @contextmanager
    def between_nans(self, regions: Iterable[int]) -> Iterator[None]:
        """A read beyond these regions gives NaN, in any float type."""
        for guard in (each for number in regions for each in self._guards.get(number, ())):
            guard.fill_(0xFF)
        yield
        self.renew_guards()

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """What a launch has written waits on the host, while other launches are made."""
        kept = {n: torch.from_numpy(np.empty(len(self.work[n]), np.uint8)) for n in self.start}
        for number, memory in kept.items():
            memory.copy_(self.work[number])
        yield
        for number, memory in kept.items():
            self.work[number].copy_(memory)


def _pattern(region: int) -> int:
    """They differ, so that a copy from one guard to another shows. As floats they are ordinary."""
    return 0x31 + region % 16


def _sum_of(memory: Any) -> Any:
    """Over whole words where it can, since a sum of bytes would first widen them all."""
    head = min(-memory.storage_offset() % 8, len(memory))
    tail = len(memory) - (len(memory) - head) % 8
    words = memory[head:tail].view(torch.int64).sum() if tail > head else 0
    return memory[:head].sum() + words + memory[tail:].sum()
