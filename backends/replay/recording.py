"""Results that were measured elsewhere, as a workload whose legal configs are its rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tiletune.backends.interface import Device
from tiletune.spaces.config import Config, Value, format_config
from tiletune.spaces.errors import InputError
from tiletune.spaces.hashing import fingerprint
from tiletune.spaces.outcomes import Status
from tiletune.spaces.space import Parameter, Rule, Space
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Problem

# A file does not give its device's limits, and its rows are legal by having been recorded.
UNKNOWN_TARGET = Target(
    name="recorded",
    family="other",
    subgroup_size=1,
    max_shared_bytes=0,
    compute_units=0,
    cache_bytes=0,
)


@dataclass(frozen=True, kw_only=True)
class Row:
    """`time_ms` is None unless the status is `ok`."""

    config: Config
    status: Status
    time_ms: float | None = None
    samples_ms: Sequence[float] = ()
    build_ms: float | None = None
    measure_ms: float | None = None
    log: str = ""

    def __post_init__(self) -> None:
        if self.status is Status.OK and not 0 < (self.time_ms or 0) < math.inf:
            raise InputError(
                f"a config that passed needs a time above 0, and has {self.time_ms or 'none'}"
            )
        if not self.config:
            raise InputError("a result has no parameters")
        for name, value in self.config.items():
            if not isinstance(value, Value) or value != value or "\0" in f"{name}{value}":
                raise InputError(f"the parameter {name!r} is {value!r}, not a number or text")


@dataclass(frozen=True, kw_only=True)
class Recording:
    """`tool` says what wrote the file. A `paced` replay waits for as long as each row took."""

    problem: Problem
    device_name: str
    rows: Sequence[Row] = field(repr=False)
    origin: str
    tool: str
    paced: bool = False

    @property
    def device(self) -> Device:
        return Device(
            backend="replay",
            index=0,
            name=self.device_name,
            kind="replayed",
            driver=self.tool,
            target=UNKNOWN_TARGET,
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A row that lacks some, such as a compiler's own choice, is not replayed."""
        return tuple(max(self.rows, key=lambda row: len(row.config)).config)

    def key(self, config: Mapping[str, Value]) -> tuple[Value, ...]:
        return tuple(config[name] for name in self.names)

    @cached_property
    def by_key(self) -> dict[tuple[Value, ...], Row]:
        """Raises InputError where one config has two different results."""
        found: dict[tuple[Value, ...], Row] = {}
        names = set(self.names)
        for row in (each for each in self.rows if each.config.keys() == names):
            first = found.setdefault(self.key(row.config), row)
            if (first.status, first.time_ms) != (row.status, row.time_ms):
                raise InputError(
                    f"{self.origin} has two different results for {format_config(row.config)}. "
                    "Keep one, or add the column that tells them apart."
                )
        return found

    @cached_property
    def content_hash(self) -> str:
        """The same whatever the order of the rows and of the columns."""
        order = sorted(range(len(self.names)), key=self.names.__getitem__)
        results = (
            f"{[key[place] for place in order]}{row.status}{row.time_ms}"
            for key, row in self.by_key.items()
        )
        return fingerprint(sorted(self.names), sorted(results))

    @cached_property
    def space(self) -> Space:
        parameters, codes = [], []
        for name, column in zip(self.names, zip(*self.by_key, strict=True), strict=True):
            values = sorted(set(column), key=lambda value: (isinstance(value, str), value))
            places = {value: place for place, value in enumerate(values)}
            parameters.append(Parameter(name, tuple(values)))
            codes.append([places[value] for value in column])

        def is_recorded(*columns: np.ndarray) -> list[bool]:
            keys = zip(*(column.tolist() for column in columns), strict=True)
            return [key in self.by_key for key in keys]

        rule = Rule("recorded", "The recording has a row for it.", is_recorded, self.names)
        return Space(tuple(parameters), (rule,), listed=np.array(codes).T)
