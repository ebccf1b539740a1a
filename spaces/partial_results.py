"""Recognises one sum for each workgroup, of which configs write more or fewer."""

import numpy as np

from tiletune.spaces import baselines
from tiletune.spaces.dtypes import Array
from tiletune.spaces.verification import Expected

# An output may hold partial results if an input has this many elements for each of its own.
_LEAST_REDUCTION = 2


def is_reduction(output: Array, inputs: list[Array]) -> bool:
    return output.dtype.type is not np.void and any(
        each.size >= _LEAST_REDUCTION * output.size for each in inputs
    )


def are_partial_results(found: Array, expected: Expected, given: Array) -> bool:
    """Whether they fill another length of one axis, with other values and the same totals.

    Equal totals alone would excuse values in the wrong places, and equal values a lost tail.
    """
    shape = expected.values.shape
    is_written = [~baselines.untouched(given, e).reshape(shape) for e in (found, expected.values)]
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
