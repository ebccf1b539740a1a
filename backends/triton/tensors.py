"""Describes a call's tensors as views of regions of memory, which keeps strides and aliasing."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiletune.backends.triton.shared_memory import shared_bytes
from tiletune.spaces.dtypes import Array

ALIGNMENT = 256
# A kernel may step outside the tensor that it is given, so all of its storage is copied. From a
# pool that is larger than this, only the tensor's own span is.
_WHOLE_STORAGE_BYTES = 256 << 20
_SAMPLE_ELEMENTS = 4096


@dataclass(frozen=True)
class View:
    """`offset` is in bytes from the start of its region. With no region, it has no contents.

    In a process that only compiles, it stands in for its tensor before Triton, grids and hooks.
    """

    dtype_name: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    address: int = 0
    region: int | None = None
    offset: int = 0

    @classmethod
    def of(cls, tensor: Any) -> "View":
        name, address = str(tensor.dtype).removeprefix("torch."), tensor.data_ptr() % ALIGNMENT
        return cls(name, tensor.element_size(), (*tensor.shape,), (*tensor.stride(),), address)

    @property
    def span(self) -> int:
        """The bytes from its first element to the end of its last."""
        steps = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (steps + 1) * self.itemsize if self.numel() else 0

    @property
    def dtype(self) -> Any:
        # Code that compares it with a dtype of PyTorch's has imported PyTorch.
        return getattr(sys.modules.get("torch"), self.dtype_name, f"torch.{self.dtype_name}")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def data_ptr(self) -> int:
        return self.address

    def ptr_range(self) -> int:
        return self.span

    def numel(self) -> int:
        return math.prod(self.shape)

    def element_size(self) -> int:
        return self.itemsize

    def size(self, axis: int | None = None) -> Any:
        return self.shape if axis is None else self.shape[axis]

    def stride(self, axis: int | None = None) -> Any:
        return self.strides if axis is None else self.strides[axis]

    def zero_(self) -> "View":
        return self


@dataclass(frozen=True)
class Region:
    """`address` is modulo the alignment. `dtype_name` is empty where its views differ in that."""

    address: int
    nbytes: int
    dtype_name: str
    itemsize: int
    on_host: bool


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _extent(tensor: Any) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    if storage.nbytes() <= _WHOLE_STORAGE_BYTES:
        return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    return tensor.data_ptr(), tensor.data_ptr() + View.of(tensor).span


class Layout:
    """The memory of live tensors. Storages that overlap are one region."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._groups: list[list[Any]] = []
        self._bounds: list[tuple[int, int]] = []
        filled = (each for each in tensors if each.numel())
        for tensor in sorted(filled, key=_extent):
            start, end = _extent(tensor)
            if self._bounds and start < self._bounds[-1][1]:
                self._bounds[-1] = self._bounds[-1][0], max(end, self._bounds[-1][1])
                self._groups[-1].append(tensor)
            else:
                self._bounds.append((start, end))
                self._groups.append([tensor])
        self.regions = tuple(map(_region, self._groups, self._bounds))

    def view(self, tensor: Any) -> View:
        view, address = View.of(tensor), tensor.data_ptr()
        for number, (start, end) in enumerate(self._bounds):
            if view.span and start <= address <= end - view.span:
                return replace(view, region=number, offset=address - start)
        return view

    def contents(self, number: int, *, sampled: bool = False, shared: bool = False) -> Array:
        """A region's bytes on the host. `sampled` gives some of its elements, drawn at random.

        `shared` is for a child process on this machine.
        """
        import torch

        start, end = self._bounds[number]
        pieces = {_extent(tensor): tensor for tensor in self._groups[number]}
        if sampled:
            (low, high), tensor = max(pieces.items(), key=lambda pair: pair[0][1] - pair[0][0])
            size = self.regions[number].itemsize
            elements = _bytes_of(tensor, low, high - (high - low) % size).view(-1, size)
            places = np.random.default_rng(0).integers(len(elements), size=_SAMPLE_ELEMENTS)
            return np.asarray(elements[torch.from_numpy(places)].cpu().numpy()).reshape(-1)
        data = shared_bytes(end - start) if shared else np.empty(end - start, np.uint8)
        for (low, high), tensor in pieces.items():
            torch.from_numpy(data[low - start : high - start]).copy_(_bytes_of(tensor, low, high))
        return data


def _region(tensors: Sequence[Any], bounds: tuple[int, int]) -> Region:
    first, is_mixed = View.of(tensors[0]), len({each.dtype for each in tensors}) > 1
    return Region(
        address=bounds[0] % ALIGNMENT,
        nbytes=bounds[1] - bounds[0],
        dtype_name="" if is_mixed else first.dtype_name,
        itemsize=1 if is_mixed else first.itemsize,
        on_host=tensors[0].device.type == "cpu",
    )


def _bytes_of(tensor: Any, low: int, high: int) -> Any:
    import torch

    storage = tensor.untyped_storage()
    empty = torch.empty(0, dtype=torch.uint8, device=tensor.device)
    return empty.set_(storage, low - storage.data_ptr(), (high - low,))
