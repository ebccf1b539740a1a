"""Notices when comparing with an answer cannot tell a right kernel from a wrong one."""

from collections.abc import Iterable, Mapping

import numpy as np

from tiletune.spaces import tolerance
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.verification import Expected, as_numbers


def only_nan(outputs: Mapping[str, Array]) -> str | None:
    """The name of the first output that holds nothing but NaN."""
    floats = {name: array for name, array in outputs.items() if is_float(array.dtype)}
    return next((name for name, array in floats.items() if np.isnan(array).all()), None)


def _blindness(
    expected: Mapping[str, Expected], before: Mapping[str, Array]
) -> tuple[dict[str, str], bool]:
    """A reason for each output that cannot be checked, and whether doing nothing passes."""
    reasons = {name: why for name, each in expected.items() if (why := _why_blind(each))}
    given = {name: each for name, each in expected.items() if name in before}
    idle = [name for name, each in given.items() if each.compare(name, before[name]) is None]
    is_idle = bool(expected) and len(idle) == len(expected)
    for name in () if is_idle else idle:
        was, values = before[name].reshape(-1), expected[name].values.reshape(-1)
        if ((was != values.astype(was.dtype)) & (was == was)).any():
            reasons.setdefault(name, "is within the tolerance of its first contents")
    return reasons, is_idle


def _why_blind(expected: Expected) -> str:
    if not is_float(expected.values.dtype):
        return ""
    values = as_numbers(expected.values)
    if tolerance.is_mostly_not_finite(values):
        return "is mostly NaN or infinite"
    if values.any() and (np.abs(values) <= expected.allowed_in(slice(None))).all():
        return "is within the tolerance of zero"
    return ""


def why_unchecked(sets: Iterable[tuple[Mapping[str, Expected], Mapping[str, Array]]]) -> str:
    """Empty if, for each output, some set of inputs can tell.

    A set pairs its answers with what the outputs hold at the launch. One that it lacks is poison.
    """
    blind: Mapping[str, str] | None = None
    is_idle = True
    for expected, before in sets:
        reasons, doing_nothing_passes = _blindness(expected, before)
        earlier = reasons if blind is None else blind
        blind = {name: why for name, why in earlier.items() if name in reasons}
        is_idle &= doing_nothing_passes
        if not (blind or is_idle):
            return ""
    for name, why in (blind or {}).items():
        return f"The answer for {name!r} {why}, and no other inputs could tell more. Give others."
    return (
        "A kernel that does nothing would pass on all the inputs that were tried. Give inputs "
        "that it changes by more than the tolerance, or lower atol and rtol."
    )
