"""Chooses the shapes at which a config is likeliest to break, from how it has fared so far."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from random import Random

from tiletune.selectors.reach import Pattern, without_tiny
from tiletune.spaces.shapes import Shape

# By shape, whether the config passed. None where it could not be tried.
Outcomes = Mapping[Shape, bool | None]

# Each extent is to leave this remainder by this divisor. The first try each length of a tail. An
# odd multiple of a power of two takes the fast path for it, and finds one that needs more.
_RAGGED = (*((rest, 8) for rest in range(1, 8)), *((2**e, 2 ** (e + 1)) for e in range(3, 10)))
# Eighths of a tuned extent. They vary the count of tiles, and which axis is the longer.
_STRETCHES = (8, 6, 10, 4, 12)
# One element, less than a vector, and a little more than a warp.
_TINY = ((1, 1, 1), (5, 3, 7), (37, 45, 35))
_PAST_16_BITS = 2**16 + 259
_LOPSIDED_ELEMENTS = 2**20
_SCATTERED = 4


def next_probes(tuned: Sequence[Shape], outcomes: Outcomes) -> list[Shape]:
    """Empty once nothing more is to be learnt. `outcomes` includes those at the `tuned` shapes."""
    for shapes in _Inquiry(tuned, outcomes).rounds():
        if unknown := [each for each in dict.fromkeys(shapes) if each not in outcomes]:
            return unknown
    return []


class _Inquiry:
    """A round is made only after the outcomes of those before it are known."""

    def __init__(self, tuned: Sequence[Shape], outcomes: Outcomes) -> None:
        self._tuned, self._outcomes = tuned, outcomes
        self._passed = sorted((each for each in tuned if outcomes.get(each)), key=_by_size)
        self._has_failed = False

    def rounds(self) -> Iterator[list[Shape]]:
        if not (self._passed and self._passed[0]):
            return
        usual, ladders = _challenges(self._tuned)
        yield from self._challenge(usual, ladders, lambda shape: shape)
        if not all(self._outcomes[each] for each in usual):
            yield from self._find_steps()
            # The same challenges again, within what it seems to need, bear that out or refute it.
            for as_powers in (False, True):
                nearest = partial(self._pattern().nearest, as_powers=as_powers)
                yield from self._challenge(usual, ladders, nearest)
        if self._has_failed:
            # A failure that seems to lie beyond its range may have a cause that lies within.
            nearest = partial(self._pattern().nearest, as_powers=True)
            yield from self._ask([*map(nearest, _scattered(self._tuned))])

    def _pattern(self) -> Pattern:
        return Pattern.of(without_tiny(self._passed, self._tuned))

    def _ask(self, shapes: list[Shape]) -> Iterator[list[Shape]]:
        yield shapes
        # Only what has been asked counts, so that the rounds are the same when they are made again.
        self._passed += [each for each in shapes if self._outcomes[each]]
        self._has_failed |= any(self._outcomes[each] is False for each in shapes)

    def _challenge(
        self, usual: list[Shape], ladders: list[list[Shape]], fitted: Callable[[Shape], Shape]
    ) -> Iterator[list[Shape]]:
        yield from self._ask([*map(fitted, usual), *(fitted(each[0]) for each in ladders)])
        for ladder in ladders:
            for above, shape in itertools.pairwise(map(fitted, ladder)):
                if self._outcomes[above] is not None:
                    break
                yield from self._ask([shape])

    def _find_steps(self) -> Iterator[list[Shape]]:
        """Moves each axis of the smallest tuned shape, alone if the config bears that."""
        passed = self._passed
        base, pattern, axes = passed[0], self._pattern(), range(len(passed[0]))
        bound = [e for e in axes if pattern.steps[e] != 1 or len(pattern.equal_to(e)) > 1]
        yield from self._ask([_moved(base, [axis], base[axis]) for axis in bound])
        for axis in axes:
            moving = [
                e for e in axes if all(s[e] == s[axis] for s in without_tiny(passed, self._tuned))
            ]
            too_small: list[int] = []
            while step := _step_to_try(self._pattern().steps[axis] or base[axis], too_small):
                yield from self._ask([shape := _moved(base, moving, step)])
                too_small += [] if self._outcomes[shape] else [step]


def _by_size(shape: Shape) -> tuple[int, Shape]:
    return math.prod(shape), shape


def _middle(tuned: Sequence[Shape]) -> Shape:
    return sorted(tuned, key=_by_size)[(len(tuned) - 1) // 2]


def _moved(shape: Shape, axes: Sequence[int], step: int) -> Shape:
    return tuple(extent + step * (axis in axes) for axis, extent in enumerate(shape))


def _step_to_try(known: int, failed: Sequence[int]) -> int:
    """Bisects the divisors of a step. If one is too small for the config, so are its own."""
    low = [each for each in range(1, math.isqrt(known) + 1) if not known % each]
    divisors = sorted({*low, *(known // each for each in low)} - {known})
    left = [each for each in divisors if all(other % each for other in failed)]
    return left[len(left) // 2] if left else 0


def _challenges(tuned: Sequence[Shape]) -> tuple[list[Shape], list[list[Shape]]]:
    """Those near the tuned shapes or below; and ladders of large ones, the largest first."""
    middle, largest = _middle(tuned), max(tuned, key=_by_size)
    axes = range(len(middle))

    def ragged(number: int, axis: int) -> int:
        rest, divisor = _RAGGED[number]
        if rest >= max(middle[axis], 8):
            return middle[axis]
        least = middle[axis] * _STRETCHES[(number + axis) % len(_STRETCHES)] // 8 + 1
        return least + (rest - least) % divisor

    usual = [tuple(ragged(number, axis) for axis in axes) for number in range(len(_RAGGED))]
    # A kernel may test one axis for whole tiles, and take the others for granted. A power of two
    # takes an even number of tiles, and one element more an odd number, as double buffering cares.
    powers = [1 << (each.bit_length() - 1) for each in middle]
    usual += [_moved(middle, [axis], powers[axis] + 1 - middle[axis]) for axis in axes]
    usual += [tuple(powers)]
    usual += [tuple(min(e[axis % 3], middle[axis] | 1) for axis in axes) for e in _TINY]

    def beyond(eighths: int) -> Shape:
        return tuple((largest[axis] * eighths // 8 + 2 * axis + 2) | 1 for axis in axes)

    large = [[beyond(16), beyond(10), beyond(8)] if len(middle) <= 3 else [beyond(10), beyond(8)]]
    return usual, large + [_lopsided(tuned, middle, axis) for axis in axes]


def _scattered(tuned: Sequence[Shape]) -> list[Shape]:
    """The same on every call. They lie between half of a middling tuned shape and its double."""
    middle = _middle(tuned)
    random = Random(0)
    return [
        tuple(round(e * 2 ** (2 * random.random() - 1)) or 1 for e in middle)
        for _ in range(_SCATTERED)
    ]


def _lopsided(tuned: Sequence[Shape], middle: Shape, long_axis: int) -> list[Shape]:
    longest = max(each[long_axis] for each in tuned)
    lengths = [max(_PAST_16_BITS, 2 * longest + 3)]
    while lengths[-1] // 4 > longest:
        lengths.append(lengths[-1] // 4 | 1)
    room = max(_LOPSIDED_ELEMENTS, *map(math.prod, tuned)) / lengths[0]
    width = max(int(room ** (1 / max(len(middle) - 1, 1))), 3)
    narrow = [min(each, width) - 1 | 1 for each in middle]
    return [(*narrow[:long_axis], length, *narrow[long_axis + 1 :]) for length in lengths]
