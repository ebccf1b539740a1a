"""Checks that a case describes its buffers, so that no output can go unchecked by mistake."""

import math
from collections.abc import Sequence

from tiletune.common.errors import InputError, unknown
from tiletune.spaces.verification import Case
from tiletune.spaces.workload import Buffer


def require_case_fits(case: Case, buffers: Sequence[Buffer]) -> None:
    written = {each.name: each for each in buffers if each.role in ("output", "inout")}
    for name, expected in case.expected.items():
        if name not in written:
            raise unknown("output in `expected`", name, written)
        if expected.values.size != math.prod(written[name].shape):
            raise InputError(
                f"{name!r} has the shape {written[name].shape}, and its expected values have "
                f"{expected.values.shape}."
            )
    checked = case.expected.keys() | case.compared.keys()
    for each in buffers:
        if each.role == "output" and each.name not in checked:
            raise InputError(f"The output {each.name!r} has no expected values to be checked with.")
        if each.role in ("input", "inout"):
            array = case.inputs.get(each.name)
            if array is None or (array.dtype, array.nbytes) != (each.dtype, each.nbytes):
                raise InputError(
                    f"The input {each.name!r} needs an array of {each.dtype} with the shape "
                    f"{each.shape}."
                )
    if not checked:
        raise InputError("No buffer has expected values, so a wrong kernel would pass.")
