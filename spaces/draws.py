"""Finds how far each element of an answer moves, by running a trusted build on moved inputs."""

import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from tiletune.spaces import tolerance
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.verification import Drawn, Tolerance, as_numbers

# Takes the arrays that differ from the usual inputs, and returns the outputs.
Run = Callable[[Mapping[str, Array]], Mapping[str, Array]]

# An element that moves by more steps of the output's largest, or by more usual spreads, has
# crossed a threshold.
_SMOOTH_STEPS = 16
# Where more of an output's counts or indices move, a lost element would hide among them.
_MOST_COUNTS_MOVED = 1 / 8


def draw_spreads(
    run: Run, inputs: Mapping[str, Array], outputs: Mapping[str, Tolerance]
) -> dict[str, Drawn]:
    floats = {name: each for name, each in inputs.items() if is_float(each.dtype)}
    movable = {n: e for n, e in floats.items() if not tolerance.are_labels(as_numbers(e))}
    return _Draws(run, movable or floats, outputs, moves_labels=not movable).drawn()


@dataclass
class _Draws:
    """Whole numbers may be plain data too, so they move where nothing else can."""

    run: Run
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Tolerance]
    moves_labels: bool

    @cached_property
    def _precision(self) -> tolerance.Precision:
        """A narrow input cannot move by less than its own rounding."""
        read = (each.dtype for each in self.inputs.values())
        return Tolerance.of([*read, *(each.dtype for each in self.outputs.values())]).precision

    @cached_property
    def _usual(self) -> dict[str, Array]:
        return self._answer({})

    def _answer(self, moved: Mapping[str, Array]) -> dict[str, Array]:
        found = self.run(moved)
        return {name: as_numbers(found[name]) for name in self.outputs}

    def drawn(self) -> dict[str, Drawn]:
        usual = self._usual
        spreads = {name: np.zeros_like(each) for name, each in usual.items()}
        rng = np.random.default_rng(0)
        has_floats = any(is_float(each.dtype) for each in self.outputs.values())
        for _ in range(tolerance.DRAWS if self.inputs and has_floats else 0):
            self._widen(spreads, self._answer(self._moved_at_random(rng, self._precision)))
        limits = {name: self._smooth_limit(name, each) for name, each in spreads.items()}
        may_jump = not has_floats or any((spreads[n] > limits[n]).any() for n in spreads)
        jumps = self._jumps(limits) if may_jump and not self.moves_labels else {}
        found = {}
        for name, each in self.outputs.items():
            spread = np.maximum(spreads[name].clip(max=limits[name]), jumps.get(name, 0))
            if is_float(each.dtype):
                spread *= min(each.precision.step / self._precision.step, 1)
            found[name] = Drawn(usual[name], spread, is_partial=self.moves_labels)
        return found

    def _smooth_limit(self, name: str, spread: Array) -> float:
        usual = self._usual[name]
        if not is_float(self.outputs[name].dtype):
            return 0.0
        largest = float(np.abs(usual[np.isfinite(usual)]).max(initial=0))
        limit = _SMOOTH_STEPS * self._precision.step * largest
        if (spread <= limit).all():
            return limit
        # Where all the terms cancel, as in a residual, the spread is large beside the answer. It
        # is smooth nonetheless if it grows with the step, which a hash's or a race's does not.
        typical = tolerance.usual_size(spread, 0.5)
        further = tolerance.distance(self._further[name], usual)
        is_smooth = tolerance.usual_size(further, 0.5) > 2 * typical
        return max(limit, _SMOOTH_STEPS * typical * is_smooth)

    @cached_property
    def _further(self) -> dict[str, Array]:
        longer = replace(self._precision, step=_SMOOTH_STEPS * self._precision.step)
        return self._answer(self._moved_at_random(np.random.default_rng(1), longer))

    def _moved_at_random(
        self, rng: np.random.Generator, by: tolerance.Precision
    ) -> dict[str, Array]:
        return {
            name: _moved(each, 2 * rng.random(each.size, np.float32) - 1, by)
            for name, each in self.inputs.items()
        }

    def _widen(self, spreads: dict[str, Array], answer: Mapping[str, Array]) -> None:
        for name, each in answer.items():
            spreads[name] = tolerance.spread_with(spreads[name], self._usual[name], each)

    def _jumps(self, limits: Mapping[str, float]) -> dict[str, Array]:
        """Rounding may take an element across a threshold, as it may a quantised value.

        Exact ties and races make an answer jump too, and excuse nothing. So these draws keep the
        ties, and each is run twice. They come in opposite pairs, one of which crosses a threshold
        that is near.
        """
        spreads = {name: np.zeros_like(each) for name, each in self._usual.items()}
        noise = self._farthest(self._answer({}), self._usual)
        for number in range(tolerance.DRAWS):
            moved = {
                name: self._moved_with_ties(each, number // 2, (-1) ** number)
                for name, each in self.inputs.items()
            }
            answer = self._answer(moved)
            self._widen(spreads, answer)
            again = self._farthest(self._answer(moved), answer)
            noise = {name: max(noise[name], again[name]) for name in noise}
        return {
            name: spread
            for name, spread in spreads.items()
            if noise[name] <= limits[name] and self._leaves_a_check(name, spread)
        }

    def _moved_with_ties(self, given: Array, seed: int, direction: int) -> Array:
        """Equal values move alike, and whole numbers and halves stay."""
        values = as_numbers(given)
        moved = _moved(given, direction * _signs_by_value(values, seed), self._precision)
        with np.errstate(invalid="ignore"):
            return np.where((values % 0.5 > 0).reshape(given.shape), moved, given)

    def _leaves_a_check(self, name: str, spread: Array) -> bool:
        dtype = self.outputs[name].dtype
        if not is_float(dtype) and dtype.itemsize > 1:
            return int(np.count_nonzero(spread)) <= math.ceil(_MOST_COUNTS_MOVED * spread.size)
        return not tolerance.jumps_everywhere(self._usual[name], spread, self._precision)

    @staticmethod
    def _farthest(first: Mapping[str, Array], second: Mapping[str, Array]) -> dict[str, float]:
        return {n: float(tolerance.distance(e, second[n]).max(initial=0)) for n, e in first.items()}


def _moved(given: Array, signs: Array, precision: tolerance.Precision) -> Array:
    largest = float(ml_dtypes.finfo(given.dtype).max)
    moved = tolerance.moved(as_numbers(given), signs, precision, largest)
    return np.asarray(moved).astype(given.dtype).reshape(given.shape)


def _signs_by_value(values: Array, seed: int) -> Array:
    """From -1 to 1, by a hash of each value's bits."""
    words: Any = values.astype(np.float32).view(np.uint32) ^ np.uint32(zlib.crc32(bytes([seed])))
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        words = (words ^ words >> 15) * np.uint32(factor)
    return np.asarray(words.view(np.int32) / np.float32(2**31), np.float32)
