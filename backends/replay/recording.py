"""Results that were measured elsewhere, as a workload whose legal configs are its rows."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tiletune.backends.interface import Device
from tiletune.backends.replay.objectives import read_objective
from tiletune.common.errors import InputError, located
from tiletune.common.hashing import canonical_json, fingerprint
from tiletune.common.sheets import MAX_CELLS
from tiletune.common.units import read_unit
from tiletune.spaces.config import Config, Value, format_config
from tiletune.spaces.objective import LEAST_TIME, TIME_METRIC, Objective
from tiletune.spaces.outcomes import Status
from tiletune.spaces.space import Parameter, Rule, Space
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Problem, Workload

# PostgreSQL refuses NUL, and UTF-8 has no code for half of a surrogate pair.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
# A file does not give its device's limits, and its rows are legal by having been recorded.
UNKNOWN_TARGET = Target(
    name="recorded",
    family="other",
    subgroup_size=1,
    max_shared_bytes=0,
    compute_units=0,
    cache_bytes=0,
)
MAX_RESULTS = 1_000_000


def require_few_results(count: int, columns: int = 1) -> None:
    if count > MAX_RESULTS or count * columns > MAX_CELLS:
        raise InputError(
            f"a file holds at most {MAX_RESULTS:,} results, and {MAX_CELLS:,} values in all"
        )


@dataclass(frozen=True)
class TableHints:
    """What the user says of a table that leaves it open."""

    unit: str | None = None
    time_column: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark is . or , and not {self.decimal!r}.")
        if self.unit is not None:
            read_unit(self.unit)


NO_HINTS = TableHints()


def describe_notes(notes: Mapping[str, object]) -> str:
    """What a file says of a result besides its time and its metrics is kept as its log."""
    return ", ".join(f"{name}={value}" for name, value in notes.items())


def _is_storable(value: object) -> bool:
    if isinstance(value, str):
        return value.isprintable() or not _UNSTORABLE.search(value)
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


@dataclass(frozen=True, kw_only=True)
class Row:
    """`time_ms` is None unless the status is `ok`."""

    config: Config
    status: Status
    time_ms: float | None = None
    samples_ms: Sequence[float] = ()
    metrics: Mapping[str, float] = field(default_factory=dict)
    resources: Mapping[str, int] = field(default_factory=dict)
    build_ms: float | None = None
    measure_ms: float | None = None
    log: str = ""

    def __post_init__(self) -> None:
        if self.status is Status.OK and not 0 < (self.time_ms or 0) < math.inf:
            raise InputError(
                f"a config that passed needs a time above 0, and has {self.time_ms or 'none'}. "
                "If it failed, write `failed` as its time"
            )
        if not self.config:
            raise InputError("a result has no parameters")
        for name, value in self.config.items():
            if not (_is_storable(name) and _is_storable(value)):
                raise InputError(f"the parameter {name!r} is {value!r}, not a number or text")
        if not math.isfinite(sum(self.samples_ms) + (self.build_ms or 0) + (self.measure_ms or 0)):
            raise InputError("one of its times is not a finite number")
        for name, value in self.metrics.items():
            if not (_is_storable(name) and _is_storable(value)):
                raise InputError(f"the metric {name!r} is {value!r}, which cannot be stored")
        if not _is_storable(self.log.replace("\0", "")):
            raise InputError("its log is not valid Unicode")


@dataclass(frozen=True, kw_only=True)
class Recording(Workload):
    """`tool` says what wrote the file. A `paced` replay waits for as long as each row took.

    `stated_objective` is as the file gives it, which is usually without a direction.
    """

    problem: Problem
    variant: str = ""
    device_name: str
    rows: Sequence[Row] = field(repr=False)
    origin: str
    tool: str
    paced: bool = False
    checked_against: str = "recording"
    stated_objective: str = TIME_METRIC

    def __post_init__(self) -> None:
        problem = self.problem
        texts = (problem.workload, problem.dtype, self.variant, self.device_name, *problem.options)
        for value in (*texts, *problem.options.values()):
            if not _is_storable(value):
                raise InputError(f"{value!r} cannot name a problem or a device")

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
    def objective(self) -> Objective:
        """Raises InputError if the rows cannot be ranked by it."""
        passed = [row for row in self.rows if row.time_ms]
        if not passed:
            return LEAST_TIME
        with located(self.origin):
            names = {name: None for row in passed for name in row.metrics}
            return read_objective(self.stated_objective, names)

    def preferred_settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if "objective" in given or self.objective == LEAST_TIME:
            return {}
        return {"objective": str(self.objective)}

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
            self._require_same(found.setdefault(self.key(row.config), row), row)
        return found

    @cached_property
    def partial_rows(self) -> list[Row]:
        """The rows that lack some of `names`, each config once."""
        found: dict[str, Row] = {}
        names = set(self.names)
        for row in (each for each in self.rows if each.config.keys() != names):
            self._require_same(found.setdefault(canonical_json(row.config), row), row)
        return list(found.values())

    def _require_same(self, first: Row, row: Row) -> None:
        if (first.status, first.time_ms, first.metrics) != (row.status, row.time_ms, row.metrics):
            raise InputError(
                f"{self.origin} has two different results for {format_config(row.config)}. "
                "Keep one, or name the column that tells them apart config.NAME."
            )

    @cached_property
    def content_hash(self) -> str:
        """The same whatever the order of the rows and of the columns.

        Stored imports are known by it, so it leaves out the metrics, which some of them lack.
        """
        order = sorted(range(len(self.names)), key=self.names.__getitem__)
        results = (
            f"{[key[place] for place in order]}{row.status}{row.time_ms}"
            for key, row in self.by_key.items()
        )
        others = (f"{canonical_json(r.config)}{r.status}{r.time_ms}" for r in self.partial_rows)
        variant = [self.variant] if self.variant else []
        return fingerprint(sorted(self.names), sorted([*results, *others]), *variant)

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

        rule = Rule("recorded", "A config needs a row in the recording.", is_recorded, self.names)
        return Space(tuple(parameters), (rule,), listed=np.array(codes).T)
