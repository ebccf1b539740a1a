"""Reads the JSON results of KTT, the Kernel Tuning Toolkit."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_pascal

from tiletune.backends.replay.entries import read_entries
from tiletune.backends.replay.recording import Recording, Row, require_few_results
from tiletune.backends.replay.statuses import read_status
from tiletune.backends.replay.units import milliseconds_in
from tiletune.common.errors import InputError
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import Problem


class _Object(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal)


class _Pair(_Object):
    name: str
    value: Any


class _Result(_Object):
    kernel_name: str = ""
    status: str
    total_duration: float | None = None
    configuration: list[_Pair]


class _Metadata(_Object):
    device: str = ""
    time_unit: str


class _Document(_Object):
    metadata: _Metadata
    results: list[Any]


def read_ktt(document: Any, path: Path, name: str) -> list[Recording]:
    """One recording for each kernel."""
    ktt = _Document.model_validate(document)
    require_few_results(len(ktt.results))
    scale = milliseconds_in(ktt.metadata.time_unit)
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
            rows=rows,
            origin=str(path),
            tool="KTT results",
        )
        for kernel, rows in kernels.items()
    ]


def _read_result(entry: Any, scale: float) -> tuple[str, Row] | None:
    result = _Result.model_validate(entry)
    status = read_status(result.status)
    config = {pair.name: pair.value for pair in result.configuration}
    if len(config) < len(result.configuration):
        raise InputError("its Configuration has a parameter twice")
    if status is None:
        return None
    passed = status is Status.OK
    return result.kernel_name, Row(
        config=config,
        status=status,
        time_ms=(result.total_duration or 0) * scale if passed else None,
        log="" if passed else result.status,
    )
