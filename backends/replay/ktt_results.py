"""Reads the JSON results of KTT, the Kernel Tuning Toolkit."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Annotated, Any

from pydantic import Field

from tiletune.backends.replay.entries import read_entries
from tiletune.backends.replay.ktt_launches import (
    KttLaunch,
    KttObject,
    Pair,
    launch_metrics,
    launch_resources,
    mean_of_each,
)
from tiletune.backends.replay.metrics import finite_number
from tiletune.backends.replay.recording import Recording, Row, require_few_results
from tiletune.backends.replay.statuses import read_status
from tiletune.common.errors import InputError
from tiletune.common.hashing import canonical_json
from tiletune.common.units import read_unit
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import Problem


class _Parameter(Pair):
    value_type: str = ""

    def typed_value(self) -> Any:
        """A tool that rewrites JSON may turn 32 into 32.0 or "32", and a macro cares."""
        if self.value_type not in ("Int", "UnsignedInt") or isinstance(self.value, int):
            return self.value
        number = finite_number(self.value)
        if number is None or not number.is_integer():
            raise InputError(f"{self.name} is {self.value!r}, which is no {self.value_type}")
        return int(number)


class _Result(KttObject):
    """`total_duration` is that of all the launches, plus the time of the host's launcher."""

    kernel_name: str = ""
    status: str
    total_duration: float | None = None
    compilation_overhead: float | None = None
    configuration: Annotated[list[_Parameter], Field(fail_fast=True)]
    computation_results: Annotated[list[KttLaunch], Field(fail_fast=True)] | None = None


class _Metadata(KttObject):
    device: str = ""
    time_unit: str


class _Document(KttObject):
    metadata: _Metadata
    results: list[Any]


def read_ktt(document: Any, path: Path, name: str) -> list[Recording]:
    """One recording for each kernel."""
    ktt = _Document.model_validate(document)
    require_few_results(len(ktt.results))
    scale = float(10 ** read_unit(ktt.metadata.time_unit))
    entries = ((f"result {number}", each) for number, each in enumerate(ktt.results, start=1))
    kernels: dict[str, list[Row]] = {}
    for kernel, row in read_entries(entries, lambda entry: _read_result(entry, scale)):
        rows = kernels.setdefault(kernel, [])
        if rows and (odd := row.config.keys() ^ rows[0].config.keys()):
            raise InputError(f"only some results of {kernel!r} have the parameter {min(odd)!r}")
        rows.append(row)
    return [
        Recording(
            problem=Problem(kernel or name),
            device_name=ktt.metadata.device or name,
            rows=_each_config_once(rows),
            origin=str(path),
            tool="KTT results",
        )
        for kernel, rows in kernels.items()
    ]


def _read_result(entry: Any, scale: float) -> tuple[str, Row] | None:
    result = _Result.model_validate(entry)
    status = read_status(result.status)
    config = {pair.name: pair.typed_value() for pair in result.configuration}
    if len(config) < len(result.configuration):
        raise InputError("its Configuration has a parameter twice")
    if status is None:
        return None
    passed, launches = status is Status.OK, result.computation_results or []
    return result.kernel_name, Row(
        config=config,
        status=status,
        time_ms=(result.total_duration or 0) * scale if passed else None,
        metrics=launch_metrics(launches, scale) if passed else {},
        resources=launch_resources(launches),
        build_ms=result.compilation_overhead and result.compilation_overhead * scale,
        log="" if passed else result.status,
    )


def _each_config_once(rows: Sequence[Row]) -> list[Row]:
    """A program that tunes as it runs saves a result for every call, and so repeats configs."""
    repeats: dict[str, list[Row]] = {}
    for row in rows:
        repeats.setdefault(canonical_json(row.config), []).append(row)
    return [each[0] if len(each) == 1 else _joined(each) for each in repeats.values()]


def _joined(repeats: Sequence[Row]) -> Row:
    """A config that failed once has failed."""
    for row in repeats:
        if row.status is not Status.OK:
            return row
    times = [row.time_ms for row in repeats if row.time_ms]
    metrics = mean_of_each([row.metrics for row in repeats])
    return replace(repeats[0], time_ms=mean(times), samples_ms=times, metrics=metrics)
