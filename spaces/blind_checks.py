"""Notices when comparing with an answer cannot tell a right kernel from a wrong one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tiletune.spaces import tolerance
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.verification import Expected, as_numbers


@dataclass(frozen=True)
class Blindness:
    """What one set of inputs cannot show."""

    not_finite: frozenset[str]
    doing_nothing_passes: bool

    @classmethod
    def of(cls, expected: Mapping[str, Expected], before: Mapping[str, Array]) -> "Blindness":
        """`before` has the contents of the outputs that do not start as poison."""
        not_finite = (
            name
            for name, each in expected.items()
            if is_float(each.values.dtype)
            and tolerance.is_mostly_not_finite(as_numbers(each.values))
        )
        is_idle = expected.keys() <= before.keys() and all(
            each.compare(name, before[name]) is None for name, each in expected.items()
        )
        return cls(frozenset(not_finite), bool(expected) and is_idle)


def why_unchecked(sets: Iterable[Blindness]) -> str:
    """Empty if, for each output, some set of inputs can tell."""
    not_finite: frozenset[str] | None = None
    is_idle = True
    for each in sets:
        not_finite = each.not_finite if not_finite is None else not_finite & each.not_finite
        is_idle &= each.doing_nothing_passes
        if not (not_finite or is_idle):
            return ""
    if not_finite:
        return (
            f"The answer for {min(not_finite)!r} is mostly NaN or infinite on all the inputs that "
            "were tried. Give inputs whose answer is finite."
        )
    return (
        "A kernel that does nothing would pass on all the inputs that were tried. Give inputs "
        "that it changes by more than the tolerance, or lower atol and rtol."
    )
