"""Compares what a candidate wrote with what it should have, on the device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tiletune.backends.triton.call import Checking
from tiletune.backends.triton.copies import Copies
from tiletune.backends.triton.disagreement import Disagreement
from tiletune.backends.triton.tensors import Region, View
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.verification import rounding_share, typical_size

# Bounds the temporary tensors of a comparison.
_CHUNK_ELEMENTS = 1 << 24
_SAMPLE_ELEMENTS = 1 << 16
_SHARES = {
    "float64": rounding_share(DTYPES["f64"]),
    "float32": rounding_share(DTYPES["f32"]),
    "float16": rounding_share(DTYPES["f16"]),
    "bfloat16": rounding_share(DTYPES["bf16"]),
    # It has the precision of float16, and tensor cores truncate to it where others would round.
    "tf32": 2 * rounding_share(DTYPES["f16"]),
}


@dataclass(frozen=True)
class Part:
    """Bytes of a region that hold one dtype, and the arguments that lie in them."""

    arguments: tuple[tuple[str, View], ...]
    region: int
    low: int
    high: int

    def of(self, memory: Sequence[Any] | Mapping[int, Any]) -> Any:
        return memory[self.region][self.low : self.high].view(self.arguments[0][1].dtype)

    def can_hold_poison(self, memory: Sequence[Any]) -> bool:
        """Whether it has floats that PyTorch can compute with."""
        elements = self.of(memory)
        return bool(elements.is_floating_point() and elements.itemsize > 1)

    @property
    def has_gaps(self) -> bool:
        """False only if one argument is the whole of it."""
        size = self.high - self.low
        return not any(v.span == v.numel() * v.itemsize == size for _, v in self.arguments)

    def covered(self, copies: Copies, views: Sequence[View] = ()) -> Any:
        """A mask of the elements that lie in these views, or else in any of its arguments."""
        marks = {self.region: torch.zeros_like(copies.start[self.region])}
        for view in views or [view for _, view in self.arguments]:
            as_bits(copies.tensor(view, marks)).fill_(-1)
        return as_bits(self.of(marks)) != 0

    def locate(self, element: int) -> tuple[str, str]:
        """The argument that has an element of the part, and its index there."""
        for name, view in reversed(self.arguments):
            offset = element - (view.offset - self.low) // view.itemsize
            if (index := _index_at(view, offset)) is not None:
                return name, str(index)
        return name, f"offset {offset}"


def _index_at(view: View, offset: int) -> list[int] | None:
    index = [0] * view.ndim
    for axis in sorted(range(view.ndim), key=lambda each: -view.strides[each]):
        if view.strides[axis] and view.shape[axis] > 1:
            index[axis], offset = divmod(offset, view.strides[axis])
    is_inside = not offset and all(0 <= i < n for i, n in zip(index, view.shape, strict=True))
    return index if is_inside else None


def parts_of(regions: Sequence[Region], arguments: Mapping[str, View]) -> list[Part]:
    """A region of one dtype is one part, so that a write beside a view is seen too."""
    parts: dict[object, Part] = {}
    for name, view in arguments.items():
        if view.region is None:
            continue
        region = regions[view.region]
        low, high = view.offset, view.offset + view.span
        if region.dtype_name:
            low, high = 0, region.nbytes - region.nbytes % region.itemsize
        key = view.region, low, high, view.dtype_name
        earlier = parts[key].arguments if key in parts else ()
        parts[key] = Part((*earlier, (name, view)), view.region, low, high)
    return list(parts.values())


@dataclass(frozen=True)
class Tolerance:
    atol: float
    rtol: float

    def wrong(self, got: Any, wanted: Any) -> Any:
        """A mask."""
        if not got.is_floating_point() and not (self.atol or self.rtol):
            return got != wanted
        wide = torch.float32 if got.is_floating_point() and got.itemsize < 8 else torch.float64
        pairs = zip(got.split(_CHUNK_ELEMENTS), wanted.split(_CHUNK_ELEMENTS), strict=True)
        close = [
            torch.isclose(a.to(wide), b.to(wide), self.rtol, self.atol, True) for a, b in pairs
        ]
        return ~torch.cat(close)


def tolerance_for(written: Any, checking: Checking, precisions: Sequence[str]) -> Tolerance:
    """`written` are the elements that change. The coarsest of the kernel's `precisions` decides.

    Configs that split a sum differently round different partial sums, in whatever the narrowest
    type on the way is.
    """
    if checking.atol is not None or checking.rtol is not None or not written.is_floating_point():
        return Tolerance(checking.atol or 0.0, checking.rtol or 0.0)
    # Inputs of eight bits are multiplied exactly and summed in a wider type.
    shares = [_SHARES.get(name, _SHARES["bfloat16"]) for name in precisions]
    share = max([*shares, torch.finfo(written.dtype).eps])
    return Tolerance(share * typical_magnitude(written), share)


def typical_magnitude(values: Any) -> float:
    sample = values[:: len(values) // _SAMPLE_ELEMENTS | 1].double().cpu().numpy()
    return typical_size(np.asarray(sample), 0.75)


def same_bytes(first: Any, second: Any) -> bool:
    return bool(torch.equal(first.view(torch.uint8), second.view(torch.uint8)))


def as_bits(elements: Any) -> Any:
    """Integers, which are equal where two NaNs are not."""
    kinds = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return elements.view(kinds[elements.itemsize])


def disagreement(part: Part, got: Any, wanted: Any, wrong: Any) -> Disagreement | None:
    if not (count := int(wrong.sum())):
        return None
    first = int(wrong.view(torch.uint8).argmax())
    found, right = (float(each[first].item()) for each in (got, wanted))
    name, position = part.locate(first)
    return Disagreement(name, count, len(wrong), position, found, right)
