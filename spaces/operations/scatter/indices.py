"""The indices of a scatter: generated ones, or the user's own from a .npy file or an array."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from tiletune.common.errors import InputError, unknown
from tiletune.common.hashing import fingerprint
from tiletune.spaces.buffers import open_array
from tiletune.spaces.dtypes import Array

# Indices, and the positions that settle conflicts between them, are 32-bit.
MAX_ROWS = 2**31 - 1

_LABEL = re.compile("(unique|repeated)(:[0-9a-f]{32})?")


@dataclass(frozen=True)
class Indices:
    """`label` is `unique` or `repeated`, followed for the user's own by a hash of the values.

    A label alone, as the database keeps it, is enough to list and build configs.
    """

    label: str
    own: Array | None = None

    @property
    def unique(self) -> bool:
        return self.label.startswith("unique")

    def values(self, rng: np.random.Generator, batch: int, rows: int) -> Array:
        if self.own is not None:
            return self.own
        if ":" in self.label:
            raise InputError(f"indices={self.label} is only a hash. To run, give the .npy file.")
        if self.unique:
            return rng.choice(rows, batch, replace=False).astype(np.int32)
        values = rng.integers(0, rows, batch, dtype=np.int32)
        # Conflicts between neighbouring threads and between distant workgroups, at any size.
        values[1::16] = values[:-1:16]
        values[-1] = values[0]
        return values


def read_indices(given: object, batch: int, rows: int) -> Indices:
    text = str(given).strip().lower()
    if not _LABEL.fullmatch(text):
        values = _validated(_as_array(given), batch, rows)
        kind = "unique" if len(np.unique(values)) == batch else "repeated"
        return Indices(f"{kind}:{fingerprint(values.tobytes())}", values)
    indices = Indices(text)
    if indices.unique and rows < batch:
        raise InputError(
            f"{batch:,} unique indices do not fit in {rows:,} rows. "
            "Give more rows, or repeated indices."
        )
    return indices


def _as_array(given: object) -> Array:
    if isinstance(given, str | PathLike):
        if not str(given).lower().endswith(".npy"):
            raise unknown("indices", str(given), ("unique", "repeated", "FILE.npy"))
        return open_array(Path(given).expanduser())
    try:
        return np.asarray(given)
    except ValueError as error:
        raise InputError(f"Cannot read indices as a NumPy array: {error}") from None


def _validated(values: Array, batch: int, rows: int) -> Array:
    if values.dtype.kind not in "iu":
        raise InputError(f"Indices must be integers, and these are {values.dtype}.")
    if values.shape not in ((batch,), (batch, 1)):
        raise InputError(
            f"{batch:,} updates need indices of shape ({batch},), and these have {values.shape}."
        )
    values = values.reshape(-1)
    outside = np.flatnonzero((values < 0) | (values >= rows))
    if len(outside):
        raise InputError(
            f"Index {values[outside[0]]} at position {outside[0]} is out of range: the destination "
            f"has rows 0 to {rows - 1}. The option rows sets their number."
        )
    return values.astype(np.int32)
