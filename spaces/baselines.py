"""What the default config's output must be like to stand in for a reference.

A kernel may leave a border of its output alone, or add to what is there. Running the baseline
twice, onto different contents, shows which elements it overwrites. Only those are poisoned.
"""

from collections.abc import Mapping

import numpy as np

from tiletune.common.errors import InputError
from tiletune.spaces.bounds import word_type
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.other_inputs import HIGH_POISON, LOW_POISON, extreme_poison
from tiletune.spaces.verification import Expected


def no_baseline(fault: str) -> InputError:
    return InputError(
        f"The default config {fault}, so there is nothing to check the others against. "
        "Mend the kernel, or give a reference or another default."
    )


def only_nan(outputs: Mapping[str, Array]) -> str | None:
    """The name of the first output that holds nothing but NaN."""
    floats = {name: array for name, array in outputs.items() if is_float(array.dtype)}
    return next((name for name, array in floats.items() if np.isnan(array).all()), None)


def other_contents(given: Array) -> Array:
    """Differs from `given` in every element. Integers stay close, since one may be an index."""
    if is_float(given.dtype):
        return Expected(given).poison(given.dtype)
    return np.asarray(~given if given.dtype.kind == "b" else given + given.dtype.type(1))


def untouched(before: Array, after: Array) -> Array:
    words = word_type(before.dtype)
    return np.asarray(before.reshape(-1).view(words) == after.reshape(-1).view(words))


def is_extreme(output: Array) -> Array:
    high, low = (extreme_poison(kind, output.dtype) for kind in (HIGH_POISON, LOW_POISON))
    return np.asarray((output == high) | (output == low)).reshape(-1)


def poisoned_where(overwritten: Array, given: Array, expected: Expected) -> Array:
    poison = expected.poison(given.dtype).reshape(-1)
    return np.asarray(np.where(overwritten, poison, given.reshape(-1)))
