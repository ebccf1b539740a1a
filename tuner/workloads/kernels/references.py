"""Calls a user's reference, and turns its answer into what each output must become."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tiletune.common.errors import InputError, unknown
from tiletune.spaces.buffers import Buffer, as_pairs
from tiletune.spaces.tolerance import Limit, limit_for
from tiletune.spaces.verification import Expected, Tolerance
from tiletune.workloads.kernels.host_arrays import as_array


def call_reference(
    reference: Callable[..., Any], values: Mapping[str, Any], order: Iterable[str]
) -> Any:
    """By name where its own arguments name the kernel's, and else with all of them in order."""
    own = inspect.signature(reference).parameters.values()
    wanted = [p.name for p in own if p.name in values or p.default is p.empty]
    positional = [values[name] for name in order if name in values]
    if any(p.kind is p.VAR_KEYWORD for p in own):
        return reference(**values)
    if set(wanted) <= values.keys():
        return reference(**{name: values[name] for name in wanted})
    is_variadic = any(p.kind is p.VAR_POSITIONAL for p in own)
    if not set(wanted) & values.keys() and (is_variadic or len(wanted) == len(positional)):
        return reference(*positional)
    missing = next(name for name in wanted if name not in values)
    raise unknown("argument of the reference", missing, values)


def also_named(
    reference: Callable[..., Any], arguments: Collection[str], others: Collection[str]
) -> list[str]:
    """Those of `others` that a reference names, unless it takes the arguments by their places."""
    own = inspect.signature(reference).parameters.values()
    plain = [p for p in own if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    required = {p.name for p in plain if p.default is p.empty}
    if required.isdisjoint(arguments) and not required.issubset(others):
        return []
    return [p.name for p in plain if p.name in others]


def expectations(
    found: Any,
    written: Sequence[Buffer],
    atol: Limit,
    rtol: Limit,
    *,
    is_verified: bool = False,
) -> dict[str, Expected]:
    """`found` is a dict by name, or an array for each written one. Scratch may go unnamed.

    So may an output that `is_verified` in another way.
    """
    buffers = {each.name: each for each in written}
    if not isinstance(found, Mapping):
        arrays = found if isinstance(found, tuple) else (found,)
        if found is None or len(arrays) != len(buffers):
            raise InputError(f"The reference must return {', '.join(buffers)}, or a dict of them.")
        found = dict(zip(buffers, arrays, strict=True))
    for name in found.keys() - buffers.keys():
        raise unknown("output", name, buffers)
    for name, buffer in buffers.items():
        if name not in found and (buffer.role == "output" or not found) and not is_verified:
            raise InputError(f"Nothing says what the output {name!r} should be.")
    return {name: _expectation(v, buffers[name], atol, rtol) for name, v in found.items()}


def tolerance_of(buffer: Buffer, atol: Limit, rtol: Limit) -> Tolerance:
    name = buffer.name
    return Tolerance.of([buffer.dtype], atol=limit_for(atol, name), rtol=limit_for(rtol, name))


def _expectation(given: Any, buffer: Buffer, atol: Limit, rtol: Limit) -> Expected:
    values = as_array(given)
    if buffer.is_complex and values.dtype.kind not in "OUS":
        values = as_pairs(values.astype(np.result_type(values, np.complex64)))
        values = values.reshape(-1) if values.ndim <= 2 else values
    size = int(np.prod(buffer.shape))
    # A transposed answer has the right size too, so only a flat one is reshaped.
    is_flat = max(values.shape, default=1) == size or len(buffer.shape) == 1
    if (
        values.dtype.kind in "OUSc"
        or values.size != size
        or not (is_flat or values.shape == buffer.shape)
    ):
        raise InputError(
            f"The expected {buffer.name!r} must be numbers of the shape {buffer.shape}, and is "
            f"{values.dtype} of the shape {values.shape}."
        )
    return tolerance_of(buffer, atol, rtol).around(values.reshape(buffer.shape).copy())
