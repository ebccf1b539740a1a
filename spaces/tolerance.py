"""How far each element of an output may be from the answer. docs/verification.md has the reasons.

An element is first held to a small share of its own size. Where that fails, the answer is computed
`DRAWS` times more, from inputs that are `moved` by a rounding, and the element may also be off by
a few times its *spread*: the furthest that it moved.

The functions take flat NumPy arrays or PyTorch tensors of f32 or f64, and return the same. A large
output is passed in chunks, and each chunk is treated as an output of its own.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from tiletune.common.errors import InputError, unknown

# A NumPy array or a PyTorch tensor.
Values = Any
# A user's `atol` or `rtol`: one for all outputs, or one for each output that it names.
Limit = float | Mapping[str, float] | None

DRAWS = 12
_SAMPLE_ELEMENTS = 4096
# Another config may be this many times further from the reference than the trusted one is.
_TRUSTED_MARGIN = 2
# Lost digits show in the few elements near zero. An error in more of them is a bug.
_MOST_NEAR_ZERO = 1 / 8


@dataclass(frozen=True)
class Precision:
    """Inputs move by about `step` of themselves.

    An element may be off by `share` of itself and by `margin` times its spread. Nothing widens the
    share beyond `widest`. A difference below `tiny` is lost when the output is stored.
    """

    step: float
    share: float
    widest: float
    tiny: float
    margin: float = 4.0


# From the widest type to the narrowest.
_PRECISIONS = {
    "f64": Precision(2**-44, 2**-40, 2**-33, tiny=2**-1022),
    "f32": Precision(2**-20, 2**-17, 2**-14, tiny=2**-126),
    "f16": Precision(2**-10, 2**-9, 2**-8, tiny=2**-23),
    # It has the digits of f16, and tensor cores truncate to it where others would round.
    "tf32": Precision(2**-10, 2**-8, 2**-7, tiny=2**-126),
    "bf16": Precision(2**-7, 2**-6, 2**-5, tiny=2**-126),
    # Eight bits cannot move by less. They are multiplied exactly and summed in a wider type, so
    # the margin scales their spread down to that of bf16.
    "f8": Precision(2**-2, 2**-6, 2**-5, tiny=2**-9, margin=2**-3),
}
PRECISION_NAMES = tuple(_PRECISIONS)


def precision_of(names: Iterable[str], output: str | None = None) -> Precision:
    """That of the narrowest float type among `names` and `output`, or else of f32.

    `output` is the type in which the result is stored. Names of other types are passed over.
    """
    given = {*names, output}
    narrowest = next((name for name in reversed(_PRECISIONS) if name in given), "f32")
    precision = _PRECISIONS[narrowest]
    if output == "f8":
        return replace(precision, share=precision.step, widest=precision.step)
    return replace(precision, tiny=_PRECISIONS.get(output or "", _PRECISIONS["f64"]).tiny)


def for_long_sums(precision: Precision, input_sizes: Iterable[int], output_size: int) -> Precision:
    """Allows for the longest sum that arrays of these sizes suggest: a reduction's or a matmul's.

    The roundings of a sum in order add up like a random walk, which no move of the inputs shows.
    Narrower types are summed in f32, and f64 has room to spare, so only f32 is affected.
    """
    if precision.step != _PRECISIONS["f32"].step:
        return precision
    second, first = [0, 0, *sorted(input_sizes)][-2:]
    outputs = max(output_size, 1)
    walk = math.sqrt(max(first / outputs, math.sqrt(first * second / outputs)))
    return replace(
        precision,
        share=max(precision.share, min(2**-23 * walk, precision.widest)),
        margin=precision.margin * min(max(walk / 16, 1), 64),
    )


def are_labels(values: Values) -> bool:
    """Whether floats hold only whole numbers and halves, as masks, indices and exact ties do."""
    with np.errstate(all="ignore"):
        return not bool((values % 0.5 > 0).any())


def moved(values: Values, signs: Values, precision: Precision, largest: float = math.inf) -> Values:
    """`signs` are uniform from -1 to 1, and `largest` is the limit of the values' own type.

    Their sizes count too: with equal moves, two terms that cancel would do so in all the draws
    for one element in 4,096.
    """
    with np.errstate(all="ignore"):
        result = values * (1 + precision.step * (signs + (signs >= 0) - 0.5))
    overflows = ~(abs(result) < largest)
    result[overflows] = values[overflows]
    return result


def distance(found: Values, expected: Values) -> Values:
    """0 where both are the same infinity or both NaN, and infinite where only one of them is."""
    with np.errstate(all="ignore"):
        apart = abs(found - expected)
    apart[apart != apart] = math.inf
    apart[(found == expected) | ((found != found) & (expected != expected))] = 0
    return apart


def spread_with(spread: Values | None, expected: Values, drawn: Values) -> Values:
    """The spread after one more draw. A draw that leaves the kernel's domain shows nothing."""
    apart = _magnitudes(distance(drawn, expected))
    return apart if spread is None else apart.clip(min=spread)


def assumed_spread(expected: Values, precision: Precision) -> Values:
    """For floats whose inputs cannot be moved. Each is taken for a sum of terms of a usual size."""
    return 0 * _magnitudes(expected) + 4 * precision.step * usual_size(expected)


def allowance(
    expected: Values, spread: Values | None, precision: Precision, *, is_integer: bool = False
) -> Values:
    """The largest `distance` that is right, for each element. With no spread, the plain check."""
    size = _magnitudes(expected)
    if is_integer:
        return 0 * size if spread is None else spread
    # Terms that cancel against a constant, as in 1 + erf(x), leave an error that no input shows.
    # Such constants are near 1, so large values and masks do not add to it.
    floor = min(precision.share, _PRECISIONS["f32"].widest) * _mean(size.clip(max=1))
    allowed = precision.share * size + (floor + precision.tiny)
    if spread is None:
        return allowed
    # An element that is zero by symmetry never moves, yet it is rounded as its neighbours are.
    usual = usual_size(spread)
    allowed[size <= precision.step * usual - spread] += precision.margin * usual
    return allowed + precision.margin * spread


def widened(allowed: Values, expected: Values, trusted: Values, precision: Precision) -> Values:
    """Allows for what a trusted config's floats are off from the reference, if that is rounding.

    Fast maths and long chains of steps err by more than any draw shows. The share grows to cover
    the trusted config, up to `precision.widest`. A config that is further off widens nothing.
    """
    off, size = distance(trusted, expected), _magnitudes(expected)
    beyond = off > allowed
    if not beyond.any():
        return allowed
    # Masks and copied values are exact, and say nothing of the size of the terms.
    terms = usual_size(expected[off > 0])
    most = allowed + precision.widest * size
    near_zero = off > most
    if near_zero.any():
        floor = float(off[near_zero].max())
        if floor > 4 * precision.widest * terms or _mean(1.0 * near_zero) > _MOST_NEAR_ZERO:
            return allowed
        return most + _TRUSTED_MARGIN * floor
    share = _TRUSTED_MARGIN * float((off[beyond] / size[beyond]).max())
    return allowed + min(share, precision.widest) * size


def overridden(expected: Values, atol: float | None, rtol: float | None) -> Values:
    """The user's own allowance, which replaces all of the above."""
    return (atol or 0.0) + (rtol or 0.0) * _magnitudes(expected)


def limit_for(limit: Limit, output: str) -> float | None:
    return limit.get(output) if isinstance(limit, Mapping) else limit


def require_valid_limits(atol: Limit, rtol: Limit, outputs: Collection[str] | None = None) -> None:
    """`outputs` are the names that a mapping may use, once they are known."""
    for key, limit in (("atol", atol), ("rtol", rtol)):
        by_name = limit if isinstance(limit, Mapping) else {}
        for value in by_name.values() if isinstance(limit, Mapping) else [limit or 0]:
            if not isinstance(value, Real) and getattr(value, "shape", None) != ():
                raise InputError(
                    f"{key} must be a number, or a number for each output's name, not {limit!r}."
                )
            if not float(value) >= 0:
                raise InputError("atol and rtol cannot be negative.")
        for name in by_name:
            if outputs is not None and name not in outputs:
                raise unknown(f"output in {key}:", name, outputs)


def is_mostly_not_finite(expected: Values) -> bool:
    """One NaN or infinity among the inputs can swallow any mistake in the rest.

    Minus infinity beside numbers is a mask, however much it covers.
    """
    if (expected < math.inf).all() and (expected > -math.inf).any():
        return False
    return _mean(1.0 * ~(abs(expected) < math.inf)) > 0.75


def jumps_everywhere(expected: Values, spread: Values, precision: Precision) -> bool:
    """Whether the draws would allow most elements any value of the usual size, as for a hash."""
    reach = precision.margin * spread
    return _mean(1.0 * ((reach > 0) & (reach >= _mean(_magnitudes(expected))))) > 0.5


def usual_size(values: Values, quantile: float = 0.25) -> float:
    """The lower quartile of a sample's distinct magnitudes, less zeros, infinities and NaN.

    So a mask or a sentinel, which may fill most of an output, does not decide it.
    """
    sizes = _magnitudes(values)
    sizes = sizes[sizes > 0]
    sample = sorted({*sizes[:: len(sizes) // _SAMPLE_ELEMENTS | 1].tolist()})
    return float(sample[int(quantile * len(sample))]) if sample else 0.0


def _magnitudes(values: Values) -> Values:
    """0 for infinities and NaN, which must be met exactly."""
    sizes = abs(values)
    sizes[~(sizes < math.inf)] = 0
    return sizes


def _mean(values: Values) -> float:
    with np.errstate(over="ignore"):
        return float(values.mean()) if len(values) else 0.0
