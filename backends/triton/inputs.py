"""Puts the call's own data into the copies, or other data that shows what it would hide."""

import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any

import torch

from tiletune.backends.triton.pieces import is_uniform, numbers, pieces
from tiletune.backends.triton.rig import Rig
from tiletune.spaces.other_inputs import NEGATIVE, WIDE, ZEROS_ONE_IN, wide_exponents
from tiletune.spaces.tolerance import are_labels

# The call's own data; and the same with random numbers in the inputs that are blank.
OWN, FILLED = "own", "filled"
# Fewer are scales and the like, whose signs and sizes a kernel may count on.
_FEWEST_ELEMENTS = 8
_MOST_BY_CHANCE = 1 / 8

# Takes a piece's values, as many random numbers from -1 to 1, and its dtype. Gives its new values.
Change = Callable[[Any, Any, Any], Any]


class Inputs:
    """`read` are the arguments whose contents matter. The copies hold the call's own data."""

    def __init__(self, rig: Rig, read: Collection[str], has_judge: Callable[[str], bool]) -> None:
        """`has_judge` says whether an output's answer is known when it starts from other data."""
        self._rig = rig
        # Other numbers in these could send a right kernel out of bounds, or round a loop for ever.
        untouchable = rig.with_aliases([*rig.effects.steering, *rig.call.reset_to_zero])
        free = rig.distinct(set(read) - untouchable)
        self.floats = [name for name in free if rig.is_float(name)]
        large = [name for name in free if rig.now(name).numel() >= _FEWEST_ELEMENTS]
        written = rig.with_aliases(rig.effects.written)
        blank = [name for name in free if _is_blank(rig.now(name))]
        data = [name for name in large if name not in written]
        # Integers that are all zero beside floats are, as a rule, labels that mean just that.
        data = [name for name in data if name in self.floats] or data
        self.blank = [name for name in data if name in blank]
        # A workspace may have to start from zeros.
        fixed = {
            n for n in blank if n in written and (n in rig.effects.scratch or not has_judge(n))
        }
        self._varied = [
            name
            for name in self.floats
            if name not in fixed
            and (name in large or name in written)
            and not _has_labels(rig.now(name))
        ]
        self._kept = {name: _meant_values(rig.now(name)) for name in self._varied}

    @property
    def can_vary(self) -> bool:
        return bool(self._varied)

    def are_finite(self) -> bool:
        tensors = map(self._rig.now, self.floats)
        return all(numbers(each[i]).isfinite().all() for each in tensors for i, _ in pieces(each))

    def movable(self) -> list[str]:
        """Whole numbers may be labels, and zeros do not move."""
        tensors = {name: self._rig.now(name) for name in self.floats}
        return [
            name
            for name, each in tensors.items()
            if not all(are_labels(numbers(each[index])) for index, _ in pieces(each))
        ]

    def lay(self, kind: str, regions: Collection[int]) -> None:
        """The same kind always gives the same data."""
        rig = self._rig
        rig.copies.load(regions)
        names = {OWN: (), FILLED: self.blank}.get(kind, self._varied)
        for name in (each for each in names if rig.views[each].region in regions):
            self.change([name], kind, partial(_made_up, kind, self._kept.get(name, ())))

    def change(self, names: Iterable[str], seed: str, change: Change) -> None:
        for name in names:
            tensor = self._rig.now(name)
            source = torch.Generator(tensor.device)
            source.manual_seed(zlib.crc32(f"{seed} {name}".encode()))
            for index, _ in pieces(tensor):
                values = numbers(tensor[index])
                random = torch.empty_like(values).uniform_(-1, 1, generator=source)
                tensor[index].copy_(change(values, random, tensor.dtype).view(tensor[index].shape))


def _meant_values(tensor: Any) -> list[float]:
    """Many zeros or masks are there for a reason, as padding or a triangle, and must stay."""
    counts = dict.fromkeys((0.0, -torch.inf), 0)
    for index, _ in pieces(tensor):
        values = numbers(tensor[index])
        counts = {value: count + int((values == value).sum()) for value, count in counts.items()}
    return [value for value, n in counts.items() if _MOST_BY_CHANCE < n / tensor.numel() < 1]


def _made_up(kind: str, kept: Sequence[float], given: Any, random: Any, dtype: Any) -> Any:
    if not dtype.is_floating_point:
        return random > 0
    size = random.abs()
    # The low digits of a random number are as good as another one.
    is_zero = (size * 4096).frac() * ZEROS_ONE_IN < 1
    if kind == WIDE:
        low, high = wide_exponents(dtype.itemsize)
        random = torch.exp2(low + (high - low) * size).copysign(random)
    if kind == NEGATIVE:
        random = -0.125 - size
    elif kind != FILLED:
        random.masked_fill_(is_zero, 0)
    for value in kept:
        random.masked_fill_(given == value, value)
    return random


def _is_blank(tensor: Any) -> bool:
    """Warm-up batches and new weights are often all zeros or NaN, on which all configs agree."""
    first = float(numbers(tensor[(0,) * tensor.ndim]))
    return (first == 0 or first != first) and is_uniform(tensor)


def _has_labels(tensor: Any) -> bool:
    """Whole numbers may be indices or flags, unless they are all the same."""
    low, high = torch.inf, -torch.inf
    for index, _ in pieces(tensor):
        values = numbers(tensor[index])
        if not are_labels(values):
            return False
        if len(finite := values[values.isfinite()]):
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
    return bool(low < high)
