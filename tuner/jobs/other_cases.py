"""The further sets of inputs for a user's kernel, and the reference's answers to them."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial

from tiletune.jobs.arguments import Arguments, ArrayArgument
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.other_inputs import NEGATIVE, SIGNED, WIDE, OtherInputs, draw, loosely_around
from tiletune.spaces.verification import Case, Expected, Tolerance

Reference = Callable[[Mapping[str, Array]], Mapping[str, Expected]]


def other_cases(
    arguments: Arguments,
    case: Case,
    reference: Reference,
    tolerance: tuple[float | None, float | None],
) -> dict[str, OtherInputs]:
    """None for a kernel whose float inputs are all the user's own."""
    # A __constant__ variable is filled once, when its module is loaded.
    varied = [
        each.buffer
        for name, each in arguments.passed.items()
        if isinstance(each, ArrayArgument)
        and each.random
        and is_float(each.buffer.dtype)
        and each.buffer.role != "output"
        and name not in (*arguments.symbols, *arguments.outputs)
    ]
    found: dict[str, OtherInputs] = {}
    for kind in (WIDE, SIGNED, NEGATIVE) if varied else ():
        makers = {e.name: partial(draw, kind, e.name, e.shape, e.dtype) for e in varied}
        if case.compared:
            found[kind] = OtherInputs(makers, compared=case.compared)
            continue
        inputs = {**case.inputs, **{name: make() for name, make in makers.items()}}
        if expected := _answer(reference, inputs, tolerance):
            found[kind] = OtherInputs(makers, expected)
    return found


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
