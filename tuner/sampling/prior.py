"""What a search knows before its first trial, and how related runs map onto its space."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tiletune.spaces.codes import hash_rows
from tiletune.spaces.config import Config, Value
from tiletune.spaces.dtypes import Array
from tiletune.spaces.shapes import Shape
from tiletune.spaces.space import Parameter, Space


@dataclass(frozen=True)
class Prior:
    """One related run. A time of None is a failure. For another objective, losses stand for times.

    Its configs may be illegal in the space at hand, or have other values or other parameters.
    """

    configs: Sequence[Config]
    times_ms: Sequence[float | None]


@dataclass(frozen=True)
class OtherShape:
    shape: Shape
    results: Prior


@dataclass(frozen=True, kw_only=True)
class Leads:
    """`starts` counts the configs that the user gave to be tried first.

    `limits` has the most of a resource that the device allows, by its name in a trial.
    `other_shapes` are this problem on this device at shapes other than `shape`, the most telling
    first. `priors` may come from any device.
    """

    priors: Sequence[Prior] = ()
    shape: Shape = ()
    other_shapes: Sequence[OtherShape] = ()
    starts: int = 0
    limits: Mapping[str, int] = field(default_factory=dict)


NO_LEADS = Leads()


def encode_prior(prior: Prior, space: Space, rng: np.random.Generator) -> tuple[Array, Array]:
    """Distinct codes, and for each the run's best time over its time. Failures are left out.

    An unlisted number moves to the nearest listed one. A parameter that the run lacks gets random
    values, so that the run seems indifferent to it.
    """
    pairs = zip(prior.configs, prior.times_ms, strict=True)
    timed = [(config, time) for config, time in pairs if time and 0 < time < np.inf]
    times = np.array([time for _, time in timed])
    codes = np.zeros((len(timed), len(space.parameters)), dtype=int)
    listed = np.zeros(len(timed), dtype=int)
    for parameter, column in zip(space.parameters, codes.T, strict=True):
        values = [config.get(parameter.name) for config, _ in timed]
        positions = {value: nearest_position(parameter, value) for value in set(values)}
        column[:] = [positions[value] for value in values]
        exact = set(parameter.values)
        listed += np.array([value in exact for value in values], dtype=bool)
    shared = np.count_nonzero(codes >= 0, axis=1) > 0
    sizes = [len(parameter.values) for parameter in space.parameters]
    codes = np.where(codes < 0, rng.integers(sizes, size=codes.shape), codes)
    # If several configs map to the same one, keep the one that moved least, and then the fastest.
    rows = np.lexsort([times, -listed])
    rows = rows[shared[rows]]
    rows = rows[np.unique(hash_rows(codes[rows]), return_index=True)[1]]
    return codes[rows], times[rows].min(initial=np.inf) / times[rows]


def nearest_position(parameter: Parameter, value: Value | None) -> int:
    """The position of the value or of the nearest number, or -1."""
    if value in parameter.values:
        return parameter.values.index(value)
    if isinstance(value, int | float) and parameter.column.dtype.kind in "if":
        return int(np.abs(parameter.column - float(value)).argmin())
    return -1
