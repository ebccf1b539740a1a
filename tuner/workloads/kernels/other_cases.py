"""The further sets of inputs for a user's kernel, and the reference's answers to them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tiletune.spaces.dtypes import DTYPES, Array, is_float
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
    Structure,
    draw,
    leaves_the_domain,
    with_large_integers,
    with_random_signs,
)
from tiletune.spaces.tolerance import are_labels
from tiletune.spaces.verification import Case, Expected, Tolerance, as_numbers, same_bytes
from tiletune.workloads.kernels.arguments import Arguments, ArrayArgument

Reference = Callable[[Mapping[str, Array]], Mapping[str, Expected]]
Makers = Mapping[str, Callable[[], Array]]

_LEAST_BYTE_OF_DATA = 32


def other_cases(
    arguments: Arguments,
    case: Case,
    reference: Reference,
    tolerances: Mapping[str, Tolerance],
    unusable: str = "",
) -> dict[str, OtherInputs]:
    """A fill that the user chose is never varied. `unusable` says why no others can be."""
    # A __constant__ variable is filled once, when its module is loaded.
    read = [
        each
        for name, each in arguments.passed.items()
        if isinstance(each, ArrayArgument)
        and each.buffer.role != "output"
        and name not in (*arguments.symbols, *arguments.outputs)
        and name in case.inputs
    ]
    arrays = [each for each in read if each.buffer.name not in arguments.fixed]
    # Expected values that are given as arrays hold only for the timing inputs.
    compared = (
        {} if arguments.reference else {n: tolerances[n] for n in (*case.expected, *case.compared)}
    )

    def answered(makers: Makers, supplied: tuple[str, ...] = ()) -> OtherInputs:
        if not arguments.reference:
            return OtherInputs(makers, compared=compared, supplied=supplied)
        inputs = {**case.inputs, **{name: make() for name, make in makers.items()}}
        if expected := _answer(reference, inputs, case.expected, tolerances):
            return OtherInputs(makers, expected, supplied=supplied)
        return OtherInputs({}, unusable="The reference fails or is not finite on them.")

    found: dict[str, OtherInputs] = {}
    floats = _varied_floats(arrays, case, has_reference=bool(arguments.reference))
    structures = {
        e.buffer.name: Structure.of(case.inputs[e.buffer.name]) for e in floats if e.supplied
    }
    # With one array, there is none that it could have been computed from.
    supplied = tuple(structures) if len(floats) > 1 else ()
    # A `verify` was written for the user's own data, and has no tolerance for terms that cancel.
    kinds = (NEGATIVE,) if arguments.verifier and structures else (WIDE, SIGNED, NEGATIVE)
    for kind in kinds if floats else ():
        makers: Makers = {
            name: partial(structures[name].imposed_on, make) if name in structures else make
            for name, make in _drawn(kind, floats).items()
        }
        found[kind] = OtherInputs({}, unusable=unusable) if unusable else answered(makers, supplied)
    starts = _drawn(SIGNED, [each for each in arrays if _starts_as_zeros(each, case)])
    # With no reference, a random integer may be an index, and nothing would show it.
    integers = [e for e in arrays if (e.random and arguments.reference) or _holds_bytes(e, case)]
    for kind, makers in {**_integer_sets(integers), NONZERO_START: starts}.items():
        if unusable or not makers or (arguments.verifier and structures):
            continue
        if not arguments.reference and compared:
            found[kind] = answered(makers, tuple(makers))
        elif arguments.reference and _differ((other := answered(makers)).expected, case.expected):
            found[kind] = other
    return found | dict.fromkeys((HIGH_POISON, LOW_POISON), OtherInputs({}, conditional=False))


def _varied_floats(
    arrays: Sequence[ArrayArgument], case: Case, *, has_reference: bool
) -> list[ArrayArgument]:
    """Whole numbers may be a mask or indices. They vary only where a reference has nothing else."""
    floats = [each for each in arrays if is_float(each.buffer.dtype)]
    supplied = [each for each in floats if each.supplied and not _starts_as_zeros(each, case)]
    data = [each for each in supplied if not are_labels(as_numbers(case.inputs[each.buffer.name]))]
    varied = [each for each in floats if each.random] + data
    return varied or (supplied if has_reference else [])


def _starts_as_zeros(array: ArrayArgument, case: Case) -> bool:
    buffer = array.buffer
    if buffer.role != "inout" or not is_float(buffer.dtype):
        return False
    return array.unfilled or (array.supplied and not case.inputs[buffer.name].any())


def _holds_bytes(array: ArrayArgument, case: Case) -> bool:
    """Supplied pixels, text or quantised values. Masks and small codes use fewer of the bits."""
    if not (array.supplied and array.buffer.dtype in (DTYPES["i8"], DTYPES["u8"])):
        return False
    return bool(case.inputs[array.buffer.name].max() >= _LEAST_BYTE_OF_DATA)


def _seeded(arrays: Sequence[ArrayArgument]) -> list[tuple[str, ArrayArgument]]:
    """A supplied array is seeded by its place, so that renaming it keeps the stored results."""
    return [(str(n) if e.supplied else e.buffer.name, e) for n, e in enumerate(arrays)]


def _drawn(kind: str, arrays: Sequence[ArrayArgument]) -> Makers:
    return {
        each.buffer.name: partial(draw, kind, seed, each.buffer.shape, each.buffer.dtype)
        for seed, each in _seeded(arrays)
    }


def _integer_sets(arrays: Sequence[ArrayArgument]) -> dict[str, Makers]:
    integers = _seeded([each for each in arrays if each.buffer.dtype.kind in "iu"])
    return {
        SIGNED_INTEGER: {
            each.buffer.name: partial(with_random_signs, seed, each.make)
            for seed, each in integers
            if each.buffer.dtype.kind == "i"
        },
        LARGE_INTEGER: {
            each.buffer.name: partial(with_large_integers, seed, each.make)
            for seed, each in integers
        },
    }


def _differ(first: Mapping[str, Expected], second: Mapping[str, Expected]) -> bool:
    return any(not same_bytes(second[name].values, each.values) for name, each in first.items())


def _answer(
    reference: Reference,
    inputs: Mapping[str, Array],
    usual: Mapping[str, Expected],
    tolerances: Mapping[str, Tolerance],
) -> dict[str, Expected] | None:
    """None if the reference is not meant for such numbers."""
    try:
        with warnings.catch_warnings(action="ignore"):
            answers = reference(inputs)
    # The user's own code may raise anything.
    except Exception:
        return None
    if answers.keys() != usual.keys() or any(
        leaves_the_domain(each.values, usual[name].values, inputs[name].dtype)
        for name, each in answers.items()
    ):
        return None
    return {
        name: tolerances[name].for_other_inputs(usual[name].values).around(each.values)
        for name, each in answers.items()
    }
