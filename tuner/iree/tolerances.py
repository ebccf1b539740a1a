"""How far a whole model's outputs may be off. docs/verification.md has the reasons."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiletune.spaces.deviations import Deviation, root_mean_square, scale, typical_size
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.verification import Expected, Tolerance, as_numbers
from tiletune.spaces.workload import Buffer

# Rounding adds up over a model's layers, so a model may be off by more than one kernel.
_DEPTH_FACTOR = 4
# Another runtime has its own approximations, and the default build may be this far from it.
_WIDEST_SHARE = 2**-7
# One activation that is quantised the other way moves all later layers by whole steps. The shares
# of quantized MiniLM are 0.57 at worst and 0.06 as an RMS, and an unrelated output's RMS is near 1.
_QUANTIZED_WORST_SHARE, _QUANTIZED_RMS_SHARE = 4, 1 / 4
# Two builds that are equally right round differently. That moves the worst of many errors more
# than their RMS.
_WORST_MARGIN, _RMS_MARGIN = 2, 1.25
# Where the default build is the answer, its own error comes on top, and on inputs never measured.
_AGAINST_DEFAULT = 2


@dataclass(frozen=True)
class _GivenShare(Tolerance):
    """A float may be off by `rtol` of itself, plus that share of a typical element."""

    def around(self, values: Array) -> Expected:
        share = self.rtol or 0.0
        return Expected(values, share * typical_size(as_numbers(values)), share)


@dataclass(frozen=True, kw_only=True)
class _NoFurtherOff(Tolerance):
    """Allows `times` the errors of the `default` build, but no more than a given share `rtol`."""

    default: Deviation
    times: float

    def around(self, values: Array) -> Expected:
        numbers, default = as_numbers(values), self.default
        scales, usual = scale(numbers), self.full(numbers, None)
        worst = np.minimum(default.worst, default.tolerance * scales)
        allowed = np.maximum(_WORST_MARGIN * self.times * worst, usual)
        if self.rtol is not None:
            allowed = np.minimum(allowed, self.rtol * scales)
        rms = max(_RMS_MARGIN * self.times * default.rms, root_mean_square(usual))
        return Expected(values, allowed.reshape(values.shape), rms_error=rms)


@dataclass(frozen=True, kw_only=True)
class ModelTolerance:
    """`precision` is the model's narrowest float type, and `share` is the user's own tolerance."""

    precision: np.dtype[Any]
    quantizes: bool
    share: float | None

    def of(self, output: Buffer) -> Tolerance:
        if self.share is not None and is_float(output.dtype):
            return _GivenShare.of([output.dtype], rtol=self.share)
        return self._usual(output)

    def _usual(self, output: Buffer) -> Tolerance:
        one = Tolerance.of([output.dtype, self.precision], is_deep=True)
        share = _DEPTH_FACTOR * one.precision.widest
        deep = replace(
            one.precision,
            share=share,
            widest=max(share, _WIDEST_SHARE),
            margin=max(one.precision.margin, share / one.precision.step / 2),
        )
        return replace(one, precision=deep)

    def is_float_rounding(self, output: Buffer, default: Deviation) -> bool:
        return default.tolerance <= self._usual(output).precision.widest

    def is_a_little_off(self, output: Buffer, default: Deviation) -> bool:
        return self.is_float_rounding(output, default) or (
            self.quantizes
            and default.tolerance <= _QUANTIZED_WORST_SHARE
            and default.rms_share <= _QUANTIZED_RMS_SHARE
        )

    def no_further_off(
        self, output: Buffer, default: Deviation, *, against_default: bool
    ) -> Tolerance:
        return _NoFurtherOff(
            output.dtype,
            self._usual(output).precision,
            rtol=self.share,
            default=default,
            times=_AGAINST_DEFAULT if against_default else 1,
        )
