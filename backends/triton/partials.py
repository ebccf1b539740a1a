"""Recognises partial results: outputs that depend on the config, while their totals do not."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tiletune.backends.triton.comparing import Output
from tiletune.backends.triton.pieces import numbers, pieces
from tiletune.spaces.dtypes import Array

# Where configs fill the same slots, each slot must sum up at least this many inputs.
_FEWEST_TERMS = 4
# Both configs' parts are rounded.
_MARGIN = 2


def _parts(output: Output, tensor: Any) -> Array:
    """On the host, with zeros in the slots that were left alone."""
    parts = np.empty(tuple(tensor.shape), np.float64 if output.is_integer else np.float32)
    for index, _ in pieces(tensor):
        values = numbers(tensor[index]).masked_fill_(output.holds_poison(tensor[index]), 0)
        parts[index] = values.cpu().numpy().reshape(tensor[index].shape)
    return parts


def _squared_allowance(output: Output) -> Array:
    squares = np.empty(tuple(output.now.shape), np.float64)
    for index, _ in pieces(output.now):
        allowed = output.allowance(index, numbers(output.expected[index]))
        allowed = allowed.masked_fill(output.holds_poison(output.expected[index]), 0)
        squares[index] = allowed.double().square().cpu().numpy().reshape(output.now[index].shape)
    return squares


def _grand_totals_agree(output: Output) -> bool:
    """On the device, which spares most wrong outputs the journey to the host."""
    apart = allowed = 0.0
    for index, _ in pieces(output.now):
        got, expected = output.now[index], output.expected[index]
        for sign, each in ((1, got), (-1, expected)):
            apart += sign * float(numbers(each)[~output.holds_poison(each)].double().sum())
        allowed += float(output.allowance(index, numbers(expected)).double().sum())
    return math.isfinite(apart) and abs(apart) <= _MARGIN * allowed


def _slots(parts: Array, axis: int) -> Array:
    return np.asarray(parts.any(axis=tuple(each for each in range(parts.ndim) if each != axis)))


def are_partial_results(
    output: Output,
    largest_input: int,
    on_other_inputs: Callable[[Callable[[], Array]], Array | None],
) -> bool:
    """`on_other_inputs` calls a function after the baseline has run on other data, if it can."""
    if not _grand_totals_agree(output):
        return False
    got, expected = _parts(output, output.now), _parts(output, output.expected)
    is_small = _FEWEST_TERMS * got.size <= largest_input
    # Parts that are all zero show no layout, and other inputs will.
    if is_small and not (got.any() or expected.any()):
        return True
    axes = range(got.ndim)
    uneven = tuple(e for e in axes if not np.array_equal(_slots(got, e), _slots(expected, e)))
    squares = _squared_allowance(output)

    def agree(first: Array, second: Array, summed: tuple[int, ...]) -> bool:
        apart = first.sum(summed, np.float64) - second.sum(summed, np.float64)
        return bool((abs(apart) <= _MARGIN * np.sqrt(squares.sum(summed))).all())

    if uneven:
        choices = [uneven]
    elif _FEWEST_TERMS * np.count_nonzero(expected) <= largest_input:
        choices = [(axis,) for axis in axes]
    else:
        return False
    summed = next((each for each in choices if agree(got, expected, each)), None)
    # Right values in wrong places have the same totals too.
    if summed is None or _same_values(got, expected, squares):
        return False
    # A softmax adds up to one whatever it is of, so its totals show nothing.
    other = on_other_inputs(lambda: _parts(output, output.now))
    return other is None or not agree(other, expected, summed)


def _same_values(got: Array, expected: Array, squares: Array) -> bool:
    apart = np.sort(got, axis=None) - np.sort(expected, axis=None)
    return bool(abs(apart).max() <= _MARGIN * np.sqrt(squares.max()))
