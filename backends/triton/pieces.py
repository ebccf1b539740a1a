"""Goes through tensors piece by piece, so that no temporary tensor is as large as an argument."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from tiletune.backends.triton.tensors import float_name

Index = tuple[Any, ...]

# A GPU needs large pieces to hide the cost of a launch, and a CPU small ones to stay in its cache.
_ON_HOST, _ON_DEVICE = 1 << 16, 1 << 22
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ODD_MULTIPLIER = 0x2545F4914F6CDD1D


def pieces(tensor: Any) -> Iterator[tuple[Index, int]]:
    """Each piece's index, and the number of elements that come before it."""
    return _pieces(tuple(tensor.shape), _ON_HOST if tensor.is_cpu else _ON_DEVICE)


def _pieces(shape: tuple[int, ...], limit: int) -> Iterator[tuple[Index, int]]:
    inner = math.prod(shape[1:])
    if math.prod(shape) <= limit:
        yield (...,), 0
    elif inner <= limit:
        rows = limit // inner
        yield from (((slice(row, row + rows),), row * inner) for row in range(0, shape[0], rows))
    else:
        for row in range(shape[0]):
            yield from (((row, *i), row * inner + n) for i, n in _pieces(shape[1:], limit))


def as_bits(elements: Any) -> Any:
    """Integers, which are equal where two NaNs are not."""
    return elements.view(_BITS[elements.itemsize])


def numbers(elements: Any) -> Any:
    """A flat copy in a type that the tolerance can be worked out in."""
    is_unusual_float = elements.is_floating_point() and not float_name(elements.dtype)
    # Poison in a bool would pass for True.
    if is_unusual_float or elements.dtype == torch.bool:
        elements = as_bits(elements)
    is_narrow = elements.itemsize < 4 or elements.dtype == torch.float32
    return elements.to(torch.float32 if is_narrow else torch.float64, copy=True).reshape(-1)


def same_bits(first: Any, second: Any) -> bool:
    return all(torch.equal(as_bits(first[i]), as_bits(second[i])) for i, _ in pieces(first))


def is_uniform(tensor: Any) -> bool:
    bits = as_bits(tensor)
    first = bits[(0,) * bits.ndim]
    return all(bool((bits[index] == first).all()) for index, _ in pieces(bits))


def digest(tensor: Any) -> int:
    """A checksum that also changes when elements change places."""
    bits = as_bits(tensor)
    total = torch.zeros((), dtype=torch.int64, device=bits.device)
    for index, before in pieces(bits):
        words = bits[index].reshape(-1).long()
        words = words + torch.arange(before, before + len(words), device=bits.device) * 0x9E3779B1
        for _ in range(2):
            words ^= words >> 31
            words *= _ODD_MULTIPLIER
        total += words.sum()
    return int(total)
