"""Inputs for a scatter whose result is exact in any order of addition, and their reference."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.operations.scatter.indices import Indices
from tiletune.spaces.shapes import Shape, ceil_div
from tiletune.spaces.verification import Case, Expected

_LARGEST_UPDATE = 100
_LARGEST_INITIAL = 20


def scatter_case(op: str, shape: Shape, rows: int, dtype: np.dtype[Any], indices: Indices) -> Case:
    rng = np.random.default_rng(0)
    batch, width = shape[0], math.prod(shape[1:])
    targets = indices.values(rng, batch, rows)
    # Negative where updates are positive, so that no update can go missing unseen.
    initial = rng.integers(-_LARGEST_INITIAL, 0, (rows, width), dtype=np.int8)
    updates = rng.integers(1, _LARGEST_UPDATE, (batch, width), dtype=np.int8, endpoint=True)
    if op == "overwrite":
        result = initial.copy()
        touched, from_end = np.unique(targets[::-1], return_index=True)
        result[touched] = updates[batch - 1 - from_end]
    elif indices.unique:
        result = initial.copy()
        result[targets] += updates
    else:
        if is_float(dtype):
            _keep_sums_exact(updates, targets, 2 ** (ml_dtypes.finfo(dtype).nmant + 1))
        result = initial.astype(np.int32)
        np.add.at(result, targets, updates)
    destination_shape = (rows, *shape[1:])
    inputs = {
        "updates": updates.astype(dtype).reshape(shape),
        "indices": targets,
        "destination": initial.astype(dtype).reshape(destination_shape),
    }
    return Case(inputs, {"destination": Expected(result.astype(dtype).reshape(destination_shape))})


def _keep_sums_exact(updates: Array, targets: Array, limit: int) -> None:
    """Shrinks the updates of crowded rows until their sum is at most `limit`."""
    _, group, counts = np.unique(targets, return_inverse=True, return_counts=True)
    largest = np.clip(limit // counts, 1, _LARGEST_UPDATE).astype(np.int8)
    updates[:] = 1 + (updates - 1) % largest[group, None]
    for crowded in np.flatnonzero(counts > limit):
        # Even ones would add up to too much, so the updates take turns in each column.
        members = np.flatnonzero(group == crowded)
        turns = np.add.outer(np.arange(len(members)), np.arange(updates.shape[1]))
        updates[members] = turns % ceil_div(len(members), limit) == 0
