"""Keeps a function from passing on what an earlier config has left in memory.

An allocator hands out the block that was freed last, and that holds the right answer. A config that
leaves part of `empty(n)` unwritten would return it.
"""

import ctypes
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

_M_PERTURB = -6
# glibc fills new memory with the complement of the lowest byte. All ones are NaN in each float.
_ALL_ONES = 0x100
# NumPy keeps this many freed blocks of each size below that, and does not ask glibc for them.
_KEPT_BLOCKS, _KEPT_BYTES = 7, 1024


def _poison_small_blocks() -> None:
    for size in range(1, _KEPT_BYTES):
        for block in [np.empty(size, np.uint8) for _ in range(_KEPT_BLOCKS)]:
            block.fill(0xFF)


@contextmanager
def poisoned_allocations() -> Iterator[None]:
    """Inside, memory that is not initialised holds NaN, or an extreme integer."""
    with ExitStack() as undo:
        _poison_small_blocks()
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_M_PERTURB, _ALL_ONES)
            undo.callback(mallopt, _M_PERTURB, 0)
        torch = sys.modules.get("torch")
        if torch and not torch.are_deterministic_algorithms_enabled():
            # In this mode `torch.empty` fills its memory, also on a GPU and inside a custom op.
            # The public switch would import the whole of torch.compile.
            undo.enter_context(warnings.catch_warnings(action="ignore"))
            torch._C._set_deterministic_algorithms(True, warn_only=True)
            undo.callback(torch._C._set_deterministic_algorithms, False)
        yield
