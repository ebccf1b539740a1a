"""Two-dimensional convolution of an NHWC image with an HWCF filter.

The shape gives the output's height and width. The input is as large as that needs, so any padding
is already part of it.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tiletune.spaces.dtypes import DTYPES, is_float
from tiletune.spaces.operations.base import Operation, OptionReader, arithmetic_rate, whole_number
from tiletune.spaces.verification import Case, Expected
from tiletune.spaces.workload import Buffer

_MAX_OPTION = 64
_STEP = 1 / 64


class Convolution(Operation):
    name = "convolution"
    shape_help = "BATCHxHEIGHTxWIDTHxCHANNELSxFILTERS, with the output's height and width"
    default_shape = "2x32x32x64x128"
    case_hash = "1"
    ranks = (5,)
    dtypes = ("f32", "f16", "bf16", "i8")
    option_readers: ClassVar[Mapping[str, OptionReader]] = {
        "window": whole_number(_MAX_OPTION, default=3),
        "stride": whole_number(_MAX_OPTION, default=1),
    }

    def _post_init(self) -> None:
        self.batch, self.height, self.width, self.channels, self.filters = self.shape
        self.window, self.stride = int(self.options["window"]), int(self.options["stride"])
        self.accumulator_dtype = "i32" if self.dtype == "i8" else "f32"

    @cached_property
    def metrics(self) -> dict[str, str]:
        return arithmetic_rate(math.prod(self.shape) * self.window**2, self.dtype)

    def buffers(self) -> tuple[Buffer, ...]:
        pixels = self.height, self.width
        read = ((extent - 1) * self.stride + self.window for extent in pixels)
        weights = (self.window, self.window, self.channels, self.filters)
        accumulator = DTYPES[self.accumulator_dtype]
        return (
            Buffer("image", (self.batch, *read, self.channels), self.element, "input"),
            Buffer("weights", weights, self.element, "input"),
            Buffer("output", (self.batch, *pixels, self.filters), accumulator, "output"),
        )

    def case(self) -> Case:
        """Small multiples of one step and never zero: sums are exact, and a lost term shows."""
        rng = np.random.default_rng(0)
        *factors, output = self.buffers()
        step = _STEP if is_float(self.element) else 1
        # Partial sums, a random walk, must stay far below 2^24 squared steps.
        depth = self.window**2 * self.channels
        amplitude = int(np.clip(2**10 / depth**0.25, 1, 127))
        choices = (np.r_[-amplitude:0, 1 : amplitude + 1] * step).astype(self.element)
        image, weights = (
            choices[rng.integers(0, len(choices), each.shape, dtype=np.uint8)] for each in factors
        )
        window = self.window, self.window
        patches = sliding_window_view(image, window, axis=(1, 2))[:, :: self.stride, :: self.stride]
        sums = np.zeros(output.shape)
        # One position of the window at a time, so that the patches are never all in memory.
        for position in np.ndindex(window):
            sums += patches[..., *position].astype(float) @ weights[position].astype(float)
        expected = Expected(sums, atol=step**2 / 2)
        return Case({"image": image, "weights": weights}, {"output": expected})
