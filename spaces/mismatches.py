"""Makes the record of how an output is wrong, from NumPy arrays or PyTorch tensors alike."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tiletune.spaces.outcomes import Mismatch, MismatchKind
from tiletune.spaces.shapes import Shape
from tiletune.spaces.tolerance import Values, distance

# The graver kind names a mismatch that has several.
_BY_GRAVITY: tuple[MismatchKind, ...] = ("values", "not_finite", "unwritten", "stray")


def mismatch_in(
    output: str,
    found: Values,
    expected: Values,
    allowed: Values,
    *,
    start: int = 0,
    apart: Values | None = None,
) -> Mismatch | None:
    """For a flat chunk that begins at the element `start`. Its place is a flat index.

    `apart` replaces their `distance`, for integers that floats cannot hold.
    """
    apart = distance(found, expected) if apart is None else apart
    wrong = apart > allowed
    if not (count := int(wrong.sum())):
        return None
    errors = apart[wrong]
    worst = int((1 * (wrong & (apart == errors.max()))).argmax())
    with np.errstate(all="ignore"):
        relative = float((errors / abs(expected[wrong])).max())
    return Mismatch(
        kind="values" if (abs(found[wrong]) < math.inf).all() else "not_finite",
        output=output,
        count=count,
        total=len(wrong),
        place=(start + worst,),
        found=float(found[worst]),
        wanted=float(expected[worst]),
        allowed=float(allowed[worst]),
        relative_error=math.inf if math.isnan(relative) else relative,
    )


def of_whole_output(chunks: Iterable[Mismatch | None], shape: Shape) -> Mismatch | None:
    """Joins the mismatches of an output's chunks, and gives the worst one's place in `shape`."""
    if not (found := [each for each in chunks if each]):
        return None
    worst = max(found, key=lambda each: each.error)
    return replace(
        worst,
        kind=max((each.kind for each in found), key=_BY_GRAVITY.index),
        count=sum(each.count for each in found),
        total=math.prod(shape),
        place=tuple(map(int, np.unravel_index(worst.place[0], shape or (1,)))),
        relative_error=max(each.relative_error or 0.0 for each in found),
    )
