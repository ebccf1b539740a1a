"""A hash of a kernel's inputs and of what its outputs must become."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from tiletune.common.hashing import fingerprint
from tiletune.spaces.dtypes import Array
from tiletune.spaces.other_inputs import OtherInputs
from tiletune.spaces.verification import Case, Expected, Tolerance, as_bytes
from tiletune.spaces.workload import Buffer


def hash_case(
    buffers: Sequence[Buffer],
    case: Case,
    others: Mapping[str, OtherInputs],
    unread: Collection[str],
) -> str:
    """Hashes the buffers by position, since their names do not affect the result.

    The initial contents of an output, or of an `unread` buffer, are left out.
    """
    parts: list[object] = []
    for buffer in buffers:
        name = buffer.name
        is_declared = (name in case.outputs, name in case.optional_outputs)
        parts.append([str(buffer.dtype), buffer.nbytes, buffer.role, is_declared])
        if buffer.role != "output" and name not in unread:
            parts.append(as_bytes(case.inputs[name]).data)
        if name in case.expected:
            parts += _expected_parts(case.expected[name], buffer.dtype)
        if name in case.compared:
            parts.append(_tolerance_parts(case.compared[name]))
        # A reference may have changed only for numbers that the timing inputs lack.
        for kind, other in others.items():
            parts.append([kind, name in other.inputs])
            if name in other.expected:
                parts += _expected_parts(other.expected[name], buffer.dtype)
    return fingerprint(*parts)


def _expected_parts(expected: Expected, dtype: np.dtype[Any]) -> list[object]:
    values = _narrowed(expected.values, dtype)
    total = None if expected.total_error is None else float(expected.total_error)
    atol = np.asarray(expected.atol, np.float64)
    described: list[object] = [str(values.dtype), float(expected.rtol), total]
    described += [_tolerance_parts(expected.tolerance)] if expected.tolerance else []
    return [described, as_bytes(values).data, as_bytes(atol).data]


def _tolerance_parts(tolerance: Tolerance) -> list[object]:
    limits = (tolerance.atol, tolerance.rtol, *astuple(tolerance.precision))
    return [None if each is None else float(each) for each in limits]


def _narrowed(values: Array, dtype: np.dtype[Any]) -> Array:
    """In the output's own type if that holds them, so that equal values hash alike in any type."""
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        narrow = values.astype(dtype)
        is_same = (narrow == values) | ((narrow != narrow) & (values != values))
    return narrow if is_same.all() else values
