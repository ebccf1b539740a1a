"""Reads T4, the field's format for results."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from tiletune.backends.replay.entries import fails_a_check, first_objective, read_entries
from tiletune.backends.replay.json_units import assume_milliseconds, find_scale
from tiletune.backends.replay.ktt_launches import resources_in
from tiletune.backends.replay.metrics import in_base_unit, metrics_among
from tiletune.backends.replay.recording import Recording, Row, describe_notes, require_few_results
from tiletune.backends.replay.statuses import is_status, read_status
from tiletune.common.errors import InputError
from tiletune.common.numerals import POINT, readings
from tiletune.common.spreadsheet import read_cell
from tiletune.common.units import (
    RARE_WORDS,
    find_unit,
    names_a_time,
    read_unit,
    split_name,
)
from tiletune.spaces.config import Value
from tiletune.spaces.objective import TIME_METRIC
from tiletune.spaces.outcomes import Status
from tiletune.spaces.shapes import parse_shape
from tiletune.spaces.workload import Problem


class _Open(BaseModel):
    """Keeps the keys that T4 does not define, since one of them may give a unit or a check."""

    model_config = ConfigDict(extra="allow")

    @property
    def extras(self) -> dict[str, Any]:
        return self.model_extra or {}


class _Times(_Open):
    runtimes: Annotated[list[float], Field(fail_fast=True)] = []
    compilation: float | None = Field(
        default=None, validation_alias=AliasChoices("compilation_time", "compilation")
    )
    benchmark: float | None = None


class _Measurement(_Open):
    name: str
    value: Any = None
    unit: str | None = None


class _Result(_Open):
    configuration: dict[str, Any]
    times: _Times = _Times()
    invalidity: str
    correctness: float | None = None
    objectives: Annotated[list[str], Field(fail_fast=True)] = []
    measurements: Annotated[list[_Measurement], Field(fail_fast=True)] = []
    # These are tiletune's additions.
    status: str = ""
    log: str = ""
    resources: dict[str, int] = {}

    @property
    def is_export(self) -> bool:
        """In our own export, no metric is the time or a check, whatever its name."""
        return {"status", "log", "resources"} <= self.model_fields_set


class _Metadata(BaseModel):
    workload: str = ""
    shape: str = ""
    dtype: str = ""
    options: dict[str, Value] = {}
    variant: str = ""
    device: str = ""
    # tiletune adds these. Other tools may have the same keys, with values of any type.
    objective: Any = None
    checked_against: Any = None


class _Document(BaseModel):
    metadata: _Metadata = Field(
        default=_Metadata(), validation_alias=AliasChoices("metadata", "Metadata")
    )
    results: list[Any]


# These hold names and values that users chose, such as an option called `unit`.
_NOT_ABOUT_UNITS = (
    "results",
    *(f"metadata.{key}" for key in _Metadata.model_fields if key != "objective"),
    *(f"metadata.{key}" for key in ("title", "driver", "compiler")),
)


def read_t4(document: Any, path: Path, name: str) -> list[Recording]:
    t4 = _Document.model_validate(document)
    require_few_results(len(t4.results))
    about = t4.metadata
    directed = about.objective if _is_directed(about.objective) else ""
    skip = (*_NOT_ABOUT_UNITS, "metadata.objective") if directed else _NOT_ABOUT_UNITS
    scale = find_scale(document, skip)
    default_scale = cache(lambda: assume_milliseconds(document, skip))
    entries = ((f"result {number}", each) for number, each in enumerate(t4.results, start=1))
    found = read_entries(entries, lambda entry: _read_result(entry, scale, default_scale))
    objectives = {name: None for row, names in found if row.time_ms for name in names}
    shape = parse_shape(about.shape) if about.shape else ()
    recording = Recording(
        problem=Problem(about.workload or name, shape, about.dtype, about.options),
        variant=about.variant,
        device_name=about.device or name,
        rows=[row for row, _ in found],
        origin=str(path),
        tool="T4 file",
        checked_against="unchecked" if about.checked_against == "unchecked" else "recording",
        stated_objective=directed or first_objective(list(objectives), path),
    )
    return [recording]


def _is_directed(objective: object) -> bool:
    return isinstance(objective, str) and objective.startswith(("min ", "max "))


def _time_measurement(result: _Result) -> _Measurement | None:
    """That called the time, or else the objective that is a time, or else the only time."""
    if result.is_export and result.status != Status.OK:
        return None
    possible = [each for each in result.measurements if names_a_time(each.name)]
    times = [each for each in possible if not RARE_WORDS & split_name(each.name)[0]]
    named = [each for each in times if each.name.lower() == "time"]
    wanted = [
        each
        for each in result.measurements
        if each.name in result.objectives
        and (each in times or find_unit(each.unit or "") is not None)
    ]
    found = named or wanted or times
    if not found:
        # A name such as `cpu_time` may be the host's time, so `runtimes` is preferred to it.
        found = [e for e in possible if e.name in result.objectives or not result.times.runtimes]
    if len(found) > 1 and not named and not wanted:
        listed = " and ".join(repr(each.name) for each in found)
        raise InputError(
            f"the measurements {listed} could each be the time. Name one in objectives"
        )
    return found[0] if found else None


def _own_scale(time: _Measurement) -> float | None:
    """Milliseconds per unit of the measurement, if it has a unit of its own."""
    if time.unit:
        return float(10 ** read_unit(time.unit))
    exponent = split_name(time.name)[1]
    return find_scale(time.extras) or (None if exponent is None else float(10**exponent))


def _refuse_other_units(measurements: list[_Measurement]) -> None:
    """A time without a unit is not read as milliseconds beside one in a smaller unit."""
    for each in measurements:
        if (find_unit(each.unit or "") or split_name(each.name)[1] or 0) < 0:
            raise InputError(
                f"the time has no unit, and the measurement {each.name!r} is in another unit than "
                'milliseconds. Give the unit in a key "timeunit" of the metadata'
            )


def _read_result(
    entry: Any, file_scale: float | None, default_scale: Callable[[], float]
) -> tuple[Row, list[str]] | None:
    """The row, and the names of its objectives."""
    result = _Result.model_validate(entry)
    time = _time_measurement(result)
    failure = time.value if time and is_status(time.value) else ""
    statuses = map(read_status, (*filter(None, (result.status, failure)), result.invalidity))
    status = next((each for each in statuses if each is not Status.OK), Status.OK)
    if status is None:
        return None
    others = {each.name: each for each in result.measurements if each is not time}
    is_wrong = result.correctness is not None and not result.correctness >= 1
    values = {name: each.value for name, each in others.items()}
    fields = result.extras if result.is_export else result.extras | values
    if status is Status.OK and (is_wrong or fails_a_check(fields)):
        status = Status.WRONG_RESULT
    passed, times = status is Status.OK, result.times
    # The unit that is stated closest to a number applies to it.
    outer_scale = find_scale(result.extras) or file_scale
    own_scale = (_own_scale(time) if time else None) or outer_scale
    scale = find_scale({"times": times.extras}) or outer_scale or own_scale
    if scale is None:
        if passed:
            _refuse_other_units(result.measurements)
            assume_milliseconds(result.extras | times.extras | (time.extras if time else {}))
        scale = default_scale() if passed else 1.0
    metrics = metrics_among(values)
    # A metric is a bare number, so the log keeps a measurement that has a unit.
    notes = {
        name: f"{each.value} {each.unit or ''}".strip()
        for name, each in others.items()
        if name not in metrics or (each.unit and not result.is_export)
    }
    compiled = result.extras.get("compilation_data")
    row = Row(
        config={name: _typed(value, result) for name, value in result.configuration.items()},
        status=status,
        time_ms=_time_ms(time, own_scale or scale, times.runtimes, scale) if passed else None,
        samples_ms=[each * scale for each in times.runtimes] if passed else (),
        metrics={name: in_base_unit(n, others[name].unit or "") for name, n in metrics.items()},
        resources=result.resources or resources_in(compiled if isinstance(compiled, dict) else {}),
        build_ms=times.compilation and times.compilation * scale,
        measure_ms=times.benchmark and times.benchmark * scale,
        log=result.log or failure or describe_notes(notes),
    )
    return row, [TIME_METRIC if time and name == time.name else name for name in result.objectives]


def _typed(value: Any, result: _Result) -> Any:
    """Some tools write every value as text. Text that is not just a number, as "007", stays."""
    number = read_cell(value) if isinstance(value, str) and not result.is_export else value
    return number if type(number) in (int, float) and str(number) == value else value


def _time_ms(
    time: _Measurement | None, own_scale: float, runtimes: list[float], runtimes_scale: float
) -> float | None:
    if time is None or time.value is None:
        return sum(runtimes) / len(runtimes) * runtimes_scale if runtimes else None
    values = time.value if isinstance(time.value, list) else [time.value]
    if not values or any(readings(str(each)).get(POINT) != str(each) for each in values):
        raise InputError(f"{time.name} is {str(time.value)[:80]!r}, which is not a plain number")
    return sum(float(str(each)) for each in values) / len(values) * own_scale
