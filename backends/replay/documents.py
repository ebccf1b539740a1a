"""Reads the field's JSON results: Kernel Tuner's caches, and T4."""

import contextlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from tiletune.backends.replay.recording import Recording, Row
from tiletune.backends.replay.statuses import is_status, read_status
from tiletune.spaces.config import Value
from tiletune.spaces.errors import InputError, choose
from tiletune.spaces.outcomes import Status
from tiletune.spaces.shapes import Shape, parse_shape
from tiletune.spaces.user_files import parse_json
from tiletune.spaces.workload import Problem

# The misspelling is Kernel Tuner's.
_UNIT_MS = {
    "miliseconds": 1.0,
    "milliseconds": 1.0,
    "seconds": 1e3,
    "microseconds": 1e-3,
    "nanoseconds": 1e-6,
}
# Before version 0.4, Kernel Tuner wrote this time for a config that failed.
_OLD_FAILURE_TIME = 1e20


class _Cache(BaseModel):
    device_name: str = ""
    kernel_name: str = ""
    problem_size: Any = None
    tune_params_keys: list[str]
    cache: dict[str, dict[str, Any]]


class _CacheTimes(BaseModel):
    time: float | str | None = None
    times: list[float] = []
    compile_time: float | None = None
    benchmark_time: float | None = None


class _T4Times(BaseModel):
    runtimes: list[float] = []
    compilation_time: float | None = None
    compilation: float | None = None


class _T4Measurement(BaseModel):
    name: str
    value: Any = None


class _T4Result(BaseModel):
    configuration: dict[str, Any]
    times: _T4Times = _T4Times()
    invalidity: str
    measurements: list[_T4Measurement] = []
    # These two are tiletune's additions.
    status: str = ""
    log: str = ""


class _T4Metadata(BaseModel):
    timeunit: str = "milliseconds"
    workload: str = ""
    shape: str = ""
    dtype: str = ""
    options: dict[str, Value] = {}
    device: str = ""


class _T4(BaseModel):
    metadata: _T4Metadata = _T4Metadata()
    results: list[dict[str, Any]]


def read_document(text: str, path: Path, name: str) -> Recording:
    """`name` stands in for a workload or a device that the file does not give."""
    document = _parse(text, path)
    keys = document if isinstance(document, dict) else ()
    if "cache" not in keys and "results" not in keys:
        kind = "a T1 job, which holds no results" if "ConfigurationSpace" in keys else None
        raise InputError(f"{path} is {kind or 'neither a Kernel Tuner cache nor a T4 file'}.")
    try:
        return (_read_cache if "cache" in keys else _read_t4)(document, path, name)
    except (InputError, ValidationError) as error:
        raise InputError(f"{path}: {_cause(error)}.") from None


def _parse(text: str, path: Path) -> Any:
    """Kernel Tuner closes a cache only when its run ends well."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text.rstrip().removesuffix(",") + "}}")
    return parse_json(text, path)


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return str(error).rstrip(".")


def _rows(entries: Iterable[tuple[str, Any]], read: Callable[[Any], Row | None]) -> list[Row]:
    rows = []
    for label, entry in entries:
        try:
            rows.append(read(entry))
        except (InputError, ValidationError) as error:
            raise InputError(f"{label}: {_cause(error)}") from None
    return [row for row in rows if row]


def _cache_shape(problem_size: Any) -> Shape:
    """A size may also be an expression of the parameters, which is no shape."""
    with contextlib.suppress(InputError):
        return parse_shape(problem_size)
    return ()


def _read_cache(document: Any, path: Path, name: str) -> Recording:
    cache = _Cache.model_validate(document)

    def read(entry: dict[str, Any]) -> Row | None:
        times = _CacheTimes.model_validate(entry)
        failure = entry.get("__error__") or (times.time if isinstance(times.time, str) else None)
        status = read_status(failure or ("runtime" if times.time == _OLD_FAILURE_TIME else "ok"))
        if missing := [key for key in cache.tune_params_keys if key not in entry]:
            raise InputError(f"it lacks the parameter {missing[0]}")
        if status is None:
            return None
        return Row(
            config={key: entry[key] for key in cache.tune_params_keys},
            status=status,
            time_ms=times.time if status is Status.OK and isinstance(times.time, float) else None,
            samples_ms=times.times if status is Status.OK else (),
            build_ms=times.compile_time,
            measure_ms=times.benchmark_time,
            log=str(failure or ""),
        )

    return Recording(
        problem=Problem(cache.kernel_name or name, _cache_shape(cache.problem_size)),
        device_name=cache.device_name or name,
        rows=_rows(((f"entry {key!r}", entry) for key, entry in cache.cache.items()), read),
        origin=str(path),
        tool="Kernel Tuner cache",
    )


def _read_t4(document: Any, path: Path, name: str) -> Recording:
    t4 = _T4.model_validate(document)
    about = t4.metadata
    unit = _UNIT_MS[choose("time unit", about.timeunit, _UNIT_MS)]

    def read(entry: dict[str, Any]) -> Row | None:
        result = _T4Result.model_validate(entry)
        times = result.times
        time = next((m.value for m in result.measurements if m.name.lower() == "time"), None)
        failure = time if is_status(time) else ""
        status = read_status(result.status or failure or result.invalidity)
        if not isinstance(time, int | float):
            time = sum(times.runtimes) / len(times.runtimes) if times.runtimes else None
        build = times.compilation_time or times.compilation
        if status is None:
            return None
        return Row(
            config=result.configuration,
            status=status,
            time_ms=time * unit if time and status is Status.OK else None,
            samples_ms=[each * unit for each in times.runtimes if status is Status.OK],
            build_ms=build and build * unit,
            log=result.log or str(failure),
        )

    shape = parse_shape(about.shape) if about.shape else ()
    return Recording(
        problem=Problem(about.workload or name, shape, about.dtype, about.options),
        device_name=about.device or name,
        rows=_rows(((f"result {n}", each) for n, each in enumerate(t4.results, 1)), read),
        origin=str(path),
        tool="T4 file",
    )
