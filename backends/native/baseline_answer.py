"""An answer that is only the default config's output, and so may be partial or wrong itself.

A kernel may leave a border of its output alone, or add to what is there. Running the baseline
twice, onto different contents, shows which elements it overwrites. Only those are poisoned.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tiletune.backends.answers import ExpectedOutput
from tiletune.common.errors import InputError
from tiletune.spaces.bounds import word_type
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.other_inputs import HIGH_POISON, LOW_POISON, extreme_poison
from tiletune.spaces.outcomes import Evidence, Mismatch
from tiletune.spaces.verification import Expected

# An output may hold partial results if an input has this many elements for each of its own.
_LEAST_REDUCTION = 2


def no_baseline(fault: str) -> InputError:
    return InputError(
        f"The default config {fault}, so there is nothing to check the others against. "
        "Mend the kernel, or give a reference or another default."
    )


def other_contents(given: Array) -> Array:
    """Differs from `given` in every element. Integers stay close, since one may be an index."""
    if is_float(given.dtype):
        return Expected(given).poison(given.dtype)
    return np.asarray(~given if given.dtype.kind == "b" else given + given.dtype.type(1))


def untouched(before: Array, after: Array) -> Array:
    words = word_type(before.dtype)
    return np.asarray(before.reshape(-1).view(words) == after.reshape(-1).view(words))


class BaselineAnswer(ExpectedOutput):
    """`given` is what the output held before the default ran, and `start` what a candidate finds.

    `unwritten` marks the elements that the default is known to leave alone. `read` are its inputs.
    """

    def __init__(
        self,
        name: str,
        expected: Expected,
        *,
        given: Array,
        start: Array,
        unwritten: Array | None,
        read: Sequence[Array],
    ) -> None:
        super().__init__(name, expected, given.dtype)
        self._given, self._start, self._unwritten = given, start, unwritten
        is_smaller = any(each.size >= _LEAST_REDUCTION * given.size for each in read)
        self._is_reduction = is_smaller and given.dtype.type is not np.void
        self._has_finite_inputs = all(np.isfinite(e).all() for e in read if is_float(e.dtype))

    def _compare(self, output: Array) -> Mismatch | None:
        mismatch = super()._compare(output)
        if mismatch is None or (self._is_reduction and self._is_partial(output)):
            return None
        return replace(mismatch, evidence=self._evidence(output))

    def _is_partial(self, output: Array) -> bool:
        # An element that still holds its poison was left alone, as the user would have given it.
        given = self._given.reshape(-1)
        poisoned = ~untouched(given, self._start)
        high, low = (extreme_poison(kind, output.dtype) for kind in (HIGH_POISON, LOW_POISON))
        output = output.reshape(-1)
        holds_poison = untouched(self._start, output) | (output == high) | (output == low)
        found = np.where(poisoned & holds_poison, given, output)
        return _are_partial_results(found, self.expected, given)

    def _evidence(self, output: Array) -> Evidence:
        """Whether all that differs is that this output has numbers where the default has none."""
        wrong, floats = self.expected.wrong_elements(output), is_float(output.dtype)
        if floats and not np.isfinite(output.reshape(-1)[wrong]).all():
            return ""
        if self._unwritten is not None and self._unwritten[wrong].all():
            return "baseline_idle"
        wanted = self.expected.values.reshape(-1)[wrong]
        if floats and self._has_finite_inputs and not np.isfinite(wanted).any():
            return "baseline_fails"
        return ""


def _are_partial_results(found: Array, expected: Expected, given: Array) -> bool:
    """Recognises one sum for each workgroup, of which configs write more or fewer.

    They fill another length of one axis, with other values and the same totals.
    Equal totals alone would excuse values in the wrong places, and equal values a lost tail.
    """
    shape = expected.values.shape
    is_written = [~untouched(given, e).reshape(shape) for e in (found, expected.values)]
    ours, theirs = (each.astype(np.float64).reshape(shape) for each in (found, expected.values))
    shared = is_written[0] & is_written[1]
    if 2 * (expected.wrong_elements(found).reshape(shape) & shared).sum() <= shared.sum():
        return False
    allowed = expected.allowed_in(slice(None)).reshape(shape)
    for axis in range(len(shape)):
        lengths = [_length(each, axis) for each in is_written]
        if lengths[0] == lengths[1]:
            continue
        totals = [
            each.take(range(length), axis).sum(axis)
            for each, length in zip((ours, theirs, allowed), (*lengths, lengths[1]), strict=True)
        ]
        if np.all(np.abs(totals[0] - totals[1]) <= totals[2]):
            return True
    return False


def _length(is_written: Array, axis: int) -> int:
    return int(np.nonzero(is_written)[axis].max(initial=-1)) + 1
