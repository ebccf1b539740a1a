"""Describes a call's tensors as views of regions of memory, which keeps strides and aliasing."""

import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

ALIGNMENT = 256
# A kernel may read a little beside the tensor that it is given, so this much of its storage is
# copied on either side.
MARGIN_BYTES = 1 << 20
WHOLE_STORAGE = sys.maxsize
# On AMD's GPUs, Triton compiles apart for tensors whose storage is smaller than this.
SMALL_STORAGE_BYTES = 2**31
_FLOAT = re.compile(r"(bf|f)(?:loat|p)?(16|32|64|8(?!_e8m0))")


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
    storage_bytes: int = 0

    @classmethod
    def of(cls, tensor: Any) -> "View":
        return cls(
            str(tensor.dtype).removeprefix("torch."),
            tensor.element_size(),
            (*tensor.shape,),
            (*tensor.stride(),),
            address=tensor.data_ptr() % ALIGNMENT,
            storage_bytes=storage_bytes(tensor),
        )

    @property
    def span(self) -> int:
        """The bytes from its first element to the end of its last."""
        steps = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (steps + 1) * self.itemsize if self.numel() else 0

    @property
    def distinct(self) -> "View":
        """Without the repeats of a tensor that was expanded."""
        pairs = zip(self.shape, self.strides, strict=True)
        return replace(self, shape=tuple(size if step else min(size, 1) for size, step in pairs))

    @property
    def dtype(self) -> Any:
        # Code that compares it with a dtype of PyTorch's has imported PyTorch.
        return getattr(sys.modules.get("torch"), self.dtype_name, f"torch.{self.dtype_name}")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def of_bytes(self, region: Any) -> Any:
        """The tensor, in memory that is laid out as its region is."""
        span = region[self.offset : self.offset + self.span]
        return span.view(self.dtype).as_strided(self.shape, self.strides)

    def data_ptr(self) -> int:
        return self.address

    def ptr_range(self) -> int:
        return self.storage_bytes or self.span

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


def float_name(dtype: object) -> str | None:
    """Such as `f16`, for a dtype of PyTorch's or Triton's. None for anything but a usual float."""
    found = _FLOAT.match(str(dtype).rpartition(".")[2])
    return found[1] + found[2] if found else None


def storage_bytes(tensor: Any) -> int:
    """As Triton's backend for AMD asks for it."""
    if hasattr(tensor, "ptr_range"):
        return int(tensor.ptr_range())
    return int(tensor.untyped_storage().nbytes()) if is_torch_tensor(tensor) else 0


def specialises_on_storage() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.version.hip)


class Layout:
    """The memory of live tensors, with `margin` bytes of their storage on either side.

    What overlaps is one region. `is_cut` says whether any storage has more than that.
    """

    def __init__(self, tensors: Sequence[Any], margin: int) -> None:
        self._margin = margin
        self._groups: list[list[Any]] = []
        self._bounds: list[tuple[int, int]] = []
        filled = [each for each in tensors if each.numel()]
        for tensor in sorted(filled, key=self._extent):
            start, end = self._extent(tensor)
            if self._bounds and start < self._bounds[-1][1]:
                self._bounds[-1] = self._bounds[-1][0], max(end, self._bounds[-1][1])
                self._groups[-1].append(tensor)
            else:
                self._bounds.append((start, end))
                self._groups.append([tensor])
        self.regions = tuple(map(_region, self._groups, self._bounds))
        self.is_cut = any(
            tensor.untyped_storage().nbytes() > region.nbytes
            for region, group in zip(self.regions, self._groups, strict=True)
            for tensor in group
        )

    def _extent(self, tensor: Any) -> tuple[int, int]:
        storage, first = tensor.untyped_storage(), tensor.data_ptr()
        return (
            max(first - self._margin, storage.data_ptr()),
            min(first + View.of(tensor).span + self._margin, storage.data_ptr() + storage.nbytes()),
        )

    def view(self, tensor: Any) -> View:
        view, address = View.of(tensor), tensor.data_ptr()
        for number, (start, end) in enumerate(self._bounds):
            if view.span and start <= address <= end - view.span:
                return replace(view, region=number, offset=address - start)
        return view

    def tensors(self, number: int) -> list[Any]:
        return self._groups[number]

    def memory(self, number: int) -> list[tuple[int, Any]]:
        """A region's live bytes, by their offsets. Storages that overlap give one part each."""
        import torch

        start, end = self._bounds[number]
        parts = {}
        for tensor in self._groups[number]:
            storage = tensor.untyped_storage()
            low = max(start, storage.data_ptr())
            high = min(end, storage.data_ptr() + storage.nbytes())
            empty = torch.empty(0, dtype=torch.uint8, device=tensor.device)
            parts[low, high] = empty.set_(storage, low - storage.data_ptr(), (high - low,))
        wanted = [(start, end)] if (start, end) in parts else parts
        return [(low - start, parts[low, high]) for low, high in wanted]


def _region(tensors: Sequence[Any], bounds: tuple[int, int]) -> Region:
    first, is_mixed = View.of(tensors[0]), len({each.dtype for each in tensors}) > 1
    return Region(
        address=bounds[0] % ALIGNMENT,
        nbytes=bounds[1] - bounds[0],
        dtype_name="" if is_mixed else first.dtype_name,
        itemsize=1 if is_mixed else first.itemsize,
        on_host=tensors[0].device.type == "cpu",
    )
