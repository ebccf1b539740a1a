"""Notices when comparing with an answer cannot tell a right kernel from a wrong one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tiletune.spaces import tolerance
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.verification import Expected, as_numbers


@dataclass(frozen=True)
class Blindness:
    """What one set of inputs cannot show. `outputs` has a reason for each that it cannot check."""

    outputs: Mapping[str, str]
    doing_nothing_passes: bool

    @classmethod
    def of(cls, expected: Mapping[str, Expected], before: Mapping[str, Array]) -> "Blindness":
        """`before` has what the outputs hold at the launch. One that it lacks holds poison."""
        reasons = {name: why for name, each in expected.items() if (why := _why_blind(each))}
        given = {name: each for name, each in expected.items() if name in before}
        idle = [name for name, each in given.items() if each.compare(name, before[name]) is None]
        is_idle = bool(expected) and len(idle) == len(expected)
        for name in () if is_idle else idle:
            was, values = before[name].reshape(-1), expected[name].values.reshape(-1)
            if ((was != values.astype(was.dtype)) & (was == was)).any():
                reasons.setdefault(name, "is within the tolerance of its first contents")
        return cls(reasons, is_idle)


def _why_blind(expected: Expected) -> str:
    if not is_float(expected.values.dtype):
        return ""
    values = as_numbers(expected.values)
    if tolerance.is_mostly_not_finite(values):
        return "is mostly NaN or infinite"
    if values.any() and (np.abs(values) <= expected.allowed_in(slice(None))).all():
        return "is within the tolerance of zero"
    return ""


def why_unchecked(sets: Iterable[Blindness]) -> str:
    """Empty if, for each output, some set of inputs can tell."""
    blind: Mapping[str, str] | None = None
    is_idle = True
    for each in sets:
        earlier = each.outputs if blind is None else blind
        blind = {name: why for name, why in earlier.items() if name in each.outputs}
        is_idle &= each.doing_nothing_passes
        if not (blind or is_idle):
            return ""
    for name, why in (blind or {}).items():
        return f"The answer for {name!r} {why}, and no other inputs could tell more. Give others."
    return (
        "A kernel that does nothing would pass on all the inputs that were tried. Give inputs "
        "that it changes by more than the tolerance, or lower atol and rtol."
    )
