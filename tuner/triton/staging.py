"""Hands a call's data to the child, and keeps the weights among it for the kernel's next size."""

import os
import threading
from collections.abc import Collection
from contextlib import suppress

import torch

from tiletune.backends.memory import host_bytes
from tiletune.backends.triton.contents import Parts, Staged
from tiletune.backends.triton.pieces import digest
from tiletune.backends.triton.tensors import Layout
from tiletune.execution.kept_processes import IDLE_SECONDS

# Smaller tensors are sent sooner than they are recognised.
_SMALLEST_KEPT_BYTES = 1 << 20
_SHARE_OF_HOST = 1 / 8

# By kernel, and then by size and checksum.
_kept: dict[str, dict[tuple[int, ...], Staged]] = {}
_expiry: list[threading.Timer] = []
os.register_at_fork(after_in_child=_kept.clear)


def _recognise(parts: Parts) -> tuple[int, ...]:
    """By the contents, since a kernel's writes leave PyTorch's count of versions as it is."""
    (_, memory), *others = parts
    if others or len(memory) < _SMALLEST_KEPT_BYTES:
        return ()
    is_whole_words = not (len(memory) % 8 or memory.storage_offset() % 8)
    return len(memory), digest(memory.view(torch.int64) if is_whole_words else memory)


def stage(kernel: str, layout: Layout, written: Collection[int]) -> list[Staged]:
    """It waits for the stream, and so perhaps for another rank. No lock may be held."""
    _cancel_expiry()
    memory = [layout.memory(number) for number in range(len(layout.regions))]
    keys = [() if number in written else _recognise(each) for number, each in enumerate(memory)]
    earlier = {key: each for key, each in _kept.pop(kernel, {}).items() if key in keys}
    staged = [earlier.get(key) or Staged(each) for key, each in zip(keys, memory, strict=True)]
    _kept[kernel] = {key: each for key, each in zip(keys, staged, strict=True) if key}
    room = _SHARE_OF_HOST * host_bytes()
    for name, regions in reversed([*_kept.items()]):
        if (room := room - sum(size for size, _ in regions)) < 0:
            _kept.pop(name, None)
    return staged


def _cancel_expiry() -> None:
    with suppress(IndexError):
        _expiry.pop().cancel()


def expire_later() -> None:
    """The weights go when the child does."""
    _cancel_expiry()
    timer = threading.Timer(IDLE_SECONDS, _kept.clear)
    timer.daemon = True
    _expiry.append(timer)
    timer.start()
