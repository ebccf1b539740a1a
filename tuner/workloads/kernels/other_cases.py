"""The further sets of inputs for a user's kernel, and the reference's answers to them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.other_inputs import (
    HIGH_POISON,
    LARGE_INTEGER,
    LOW_POISON,
    NEGATIVE,
    NONZERO_START,
    SIGNED,
    SIGNED_INTEGER,
    WIDE,
    OtherInputs,
    draw,
    loosely_around,
    with_large_integers,
    with_random_signs,
)
from tiletune.spaces.verification import Case, Expected, Tolerance, same_bytes
from tiletune.workloads.kernels.arguments import Arguments, ArrayArgument

Reference = Callable[[Mapping[str, Array]], Mapping[str, Expected]]
Makers = Mapping[str, Callable[[], Array]]


def other_cases(
    arguments: Arguments,
    case: Case,
    reference: Reference,
    tolerance: tuple[float | None, float | None],
    unusable: str = "",
) -> dict[str, OtherInputs]:
    """Values that the user chose are never varied. `unusable` says why no others can be."""
    # A __constant__ variable is filled once, when its module is loaded.
    arrays = [
        each
        for name, each in arguments.passed.items()
        if isinstance(each, ArrayArgument)
        and each.buffer.role != "output"
        and name not in (*arguments.symbols, *arguments.outputs)
    ]

    def answer_to(makers: Makers) -> dict[str, Expected] | None:
        inputs = {**case.inputs, **{name: make() for name, make in makers.items()}}
        return _answer(reference, inputs, tolerance)

    found: dict[str, OtherInputs] = {}
    floats = [each for each in arrays if each.random and is_float(each.buffer.dtype)]
    for kind in (WIDE, SIGNED, NEGATIVE) if floats else ():
        makers = _drawn(kind, floats)
        if unusable:
            found[kind] = OtherInputs({}, unusable=unusable)
        elif case.compared or not arguments.expected:
            found[kind] = OtherInputs(makers, compared=case.compared)
        elif expected := answer_to(makers):
            found[kind] = OtherInputs(makers, expected)
        else:
            found[kind] = OtherInputs({}, unusable="The reference fails or is not finite on them.")
    for kind, makers in (
        _needing_a_reference(arrays).items() if case.expected and not unusable else ()
    ):
        if makers and (expected := answer_to(makers)) and _differ(expected, case.expected):
            found[kind] = OtherInputs(makers, expected)
    return found | dict.fromkeys((HIGH_POISON, LOW_POISON), OtherInputs({}, conditional=False))


def _drawn(kind: str, arrays: Sequence[ArrayArgument]) -> Makers:
    buffers = (each.buffer for each in arrays)
    return {each.name: partial(draw, kind, each.name, each.shape, each.dtype) for each in buffers}


def _needing_a_reference(arrays: Sequence[ArrayArgument]) -> dict[str, Makers]:
    """An integer may be an index, and a sum may count on starting from zero.

    So these count only where a reference reads them, and the baseline agrees with it.
    """
    integers = [each for each in arrays if each.random and each.buffer.dtype.kind in "iu"]
    unfilled = [each for each in arrays if each.unfilled and is_float(each.buffer.dtype)]
    return {
        SIGNED_INTEGER: {
            each.buffer.name: partial(with_random_signs, each.buffer.name, each.make)
            for each in integers
            if each.buffer.dtype.kind == "i"
        },
        LARGE_INTEGER: {
            each.buffer.name: partial(with_large_integers, each.buffer.name, each.make)
            for each in integers
        },
        NONZERO_START: _drawn(SIGNED, unfilled),
    }


def _differ(first: Mapping[str, Expected], second: Mapping[str, Expected]) -> bool:
    return any(not same_bytes(first[name].values, each.values) for name, each in second.items())


def _answer(
    reference: Reference, inputs: Mapping[str, Array], tolerance: tuple[float | None, float | None]
) -> dict[str, Expected] | None:
    """None if the reference is not meant for such numbers."""
    try:
        with warnings.catch_warnings(action="ignore"):
            answers = reference(inputs)
    # The user's own code may raise anything.
    except Exception:
        return None
    loosened = {}
    for name, answer in answers.items():
        expected = loosely_around(answer.values, Tolerance(inputs[name].dtype, *tolerance))
        if expected is None:
            return None
        loosened[name] = expected
    return loosened
