"""Reads a cache of Kernel Tuner's."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from tiletune.backends.replay.entries import fails_a_check, first_objective, read_entries
from tiletune.backends.replay.json_units import assume_milliseconds, find_scale
from tiletune.backends.replay.metrics import BOOKKEEPING, metrics_among
from tiletune.backends.replay.recording import Recording, Row, describe_notes, require_few_results
from tiletune.backends.replay.statuses import is_status, read_status
from tiletune.common.errors import InputError
from tiletune.common.numerals import POINT, readings
from tiletune.spaces.outcomes import Status
from tiletune.spaces.shapes import Shape, parse_shape
from tiletune.spaces.workload import Problem

# Before version 0.4, Kernel Tuner wrote this time for a config that failed.
_OLD_FAILURE_TIME = 1e20


class _Cache(BaseModel):
    device_name: str = ""
    kernel_name: str = ""
    problem_size: Any = None
    objective: str | list[str] | None = None
    tune_params_keys: Annotated[list[str], Field(fail_fast=True)]
    cache: dict[str, Any]

    @property
    def objectives(self) -> list[str]:
        names = self.objective or []
        return [names] if isinstance(names, str) else names


class _Times(BaseModel):
    time: float | str | None = None
    times: Annotated[list[float], Field(fail_fast=True)] = []
    compile_time: float | None = None
    benchmark_time: float | None = None


def read_cache(document: Any, path: Path, name: str) -> list[Recording]:
    cache = _Cache.model_validate(document)
    require_few_results(len(cache.cache), len(cache.tune_params_keys))
    # Kernel Tuner itself writes milliseconds and no unit. Tools that convert to its format add one.
    skip = (*_Cache.model_fields, "tune_params")
    if (scale := find_scale(document, skip)) is None:
        assume_milliseconds(document, skip)
    entries = ((f"entry {key!r}", entry) for key, entry in cache.cache.items())
    recording = Recording(
        problem=Problem(cache.kernel_name or name, _shape(cache.problem_size)),
        device_name=cache.device_name or name,
        rows=read_entries(entries, lambda entry: _read_entry(entry, cache, scale)),
        origin=str(path),
        tool="Kernel Tuner cache",
        stated_objective=first_objective(cache.objectives, path),
    )
    return [recording]


def _shape(problem_size: Any) -> Shape:
    """A size may also be an expression of the parameters, which is no shape."""
    with contextlib.suppress(InputError):
        return parse_shape(problem_size)
    return ()


def _failure_as_objective(entry: Any, cache: _Cache) -> str | None:
    """Kernel Tuner has written the cause of a failure as the objective's value, and no time."""
    for value in map(entry.get, cache.objectives):
        if value == _OLD_FAILURE_TIME or is_status(value):
            return value if isinstance(value, str) else "runtime"
    return None


def _read_entry(entry: Any, cache: _Cache, file_scale: float | None) -> Row | None:
    times = _Times.model_validate(entry)
    time, parameters = times.time, cache.tune_params_keys
    if isinstance(time, str) and readings(time).get(POINT) == time:
        time = float(time)
    failure = entry.get("__error__") or (time if isinstance(time, str) else None)
    if time != _OLD_FAILURE_TIME:
        failure = failure or _failure_as_objective(entry, cache)
    status = read_status(failure or ("runtime" if time == _OLD_FAILURE_TIME else "ok"))
    if missing := [key for key in parameters if key not in entry]:
        raise InputError(f"it lacks the parameter {missing[0]}")
    if status is None:
        return None
    known = {*parameters, *BOOKKEEPING, "__error__", *_Times.model_fields}
    notes = {key: value for key, value in entry.items() if key not in known}
    scale = find_scale(notes) or file_scale or assume_milliseconds({} if failure else notes)
    if status is Status.OK and fails_a_check(notes):
        status = Status.WRONG_RESULT
    passed = status is Status.OK
    metrics = metrics_among(notes)
    return Row(
        config={key: entry[key] for key in parameters},
        status=status,
        time_ms=time * scale if passed and isinstance(time, float) else None,
        samples_ms=[each * scale for each in times.times] if passed else (),
        metrics=metrics,
        build_ms=times.compile_time and times.compile_time * scale,
        measure_ms=times.benchmark_time and times.benchmark_time * scale,
        log=str(failure or describe_notes({n: v for n, v in notes.items() if n not in metrics})),
    )
