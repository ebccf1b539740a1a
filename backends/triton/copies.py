"""The copies of a call's tensors that candidates run on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tiletune.backends.triton.tensors import ALIGNMENT, Region, View
from tiletune.spaces.dtypes import Array

_GUARD_BYTES = 64 << 10
_DRAWN_AT_ONCE = 1 << 24


class Copies:
    """`work` and `start` have the bytes of each region. A launch changes `work`.

    A guard on either side of each region catches a write past a tensor's end.
    """

    def __init__(self, regions: Sequence[Region], contents: Sequence[Array], device: Any) -> None:
        self.regions = regions
        self._device = device
        self.work: list[Any] = []
        self._guards: list[tuple[int, Any]] = []
        for number, (region, data) in enumerate(zip(regions, contents, strict=True)):
            whole = self._allocate(region)
            low = _GUARD_BYTES + (region.address - whole.data_ptr()) % ALIGNMENT
            self.work.append(whole[low : low + region.nbytes])
            self._guards += [(number, whole[:low]), (number, whole[low + region.nbytes :])]
            _fill(
                self.work[-1], torch.from_numpy(np.require(data, requirements="W")), region.itemsize
            )
        self.start = [each.clone() for each in self.work]
        self.reset()

    def _allocate(self, region: Region) -> Any:
        size = (region.nbytes // ALIGNMENT + 2) * ALIGNMENT + 2 * _GUARD_BYTES
        if region.on_host and self._device.type != "cpu":
            return torch.empty(size, dtype=torch.uint8, pin_memory=True)
        return torch.empty(size, dtype=torch.uint8, device=self._device)

    def tensor(self, view: View, memory: Sequence[Any] | Mapping[int, Any] | None = None) -> Any:
        """The view of `work`, or of other memory that is laid out like it."""
        if view.region is None:
            device = "meta" if view.span else self._device
            return torch.empty_strided(view.shape, view.strides, dtype=view.dtype, device=device)
        span = (memory or self.work)[view.region][view.offset : view.offset + view.span]
        return span.view(view.dtype).as_strided(view.shape, view.strides)

    def restore(self, regions: Iterable[int]) -> None:
        for number in regions:
            self.work[number].copy_(self.start[number])

    def reset(self) -> None:
        self.restore(range(len(self.work)))
        for number, guard in self._guards:
            guard.fill_(_pattern(number))

    def overrun(self) -> int | None:
        """A region whose guard has been written."""
        damaged = [
            (guard != _pattern(number)).any().to(self._device) for number, guard in self._guards
        ]
        flags = torch.stack(damaged).tolist() if damaged else []
        return next((n for (n, _), flag in zip(self._guards, flags, strict=True) if flag), None)


def _pattern(region: int) -> int:
    """They differ, so that a copy from one guard to another shows. As floats they are ordinary."""
    return 0x31 + region % 16


def _fill(memory: Any, data: Any, itemsize: int) -> None:
    """From all of its bytes, or else with elements drawn from a sample."""
    if len(data) == len(memory):
        memory.copy_(data)
        return
    sample = data.to(memory.device).view(-1, itemsize)
    random = torch.Generator(memory.device).manual_seed(len(memory))
    for part in (
        memory[: len(memory) // itemsize * itemsize].view(-1, itemsize).split(_DRAWN_AT_ONCE)
    ):
        places = torch.randint(len(sample), (len(part),), generator=random, device=memory.device)
        part.copy_(sample[places])
