"""Reads what KTT recorded of each launch of a config: counters, energy and resources."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_pascal, to_snake

from tiletune.backends.replay.metrics import finite_number, metrics_among

# KTT has OpenCL's words for every API, so its local memory is CUDA's shared memory.
_RESOURCES = {
    "registers_count": "registers",
    "registers": "registers",
    "local_memory_size": "shared_bytes",
    "private_memory_size": "private_bytes",
    "constant_memory_size": "constant_bytes",
}


class KttObject(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal)


class Pair(KttObject):
    name: str
    value: Any


class _Profile(KttObject):
    counters: Annotated[list[Pair], Field(fail_fast=True)] | None = None


class KttLaunch(KttObject):
    """Power is in milliwatts, and energy in joules. Other numbers are readings of sensors."""

    model_config = ConfigDict(extra="allow")

    kernel_function: str = ""
    duration: float | None = None
    power_usage: float | None = None
    energy_consumption: float | None = None
    compilation_data: dict[str, Any] | None = None
    profiling_data: _Profile | None = None

    def readings(self) -> dict[str, float]:
        others = {n: v for n, v in (self.model_extra or {}).items() if not n.endswith("Overhead")}
        counters = (self.profiling_data and self.profiling_data.counters) or ()
        return metrics_among(others | {each.name: each.value for each in counters})


def resources_in(compilation_data: Mapping[str, Any]) -> dict[str, int]:
    """Takes KTT's own spelling, and that of its T4 files."""
    numbers = {_RESOURCES.get(to_snake(n)): finite_number(v) for n, v in compilation_data.items()}
    found = {name: int(n) for name, n in numbers.items() if name and n is not None}
    # OpenCL does not report registers, and KTT then writes 0.
    return {name: count for name, count in found.items() if count or name != "registers"}


def launch_resources(launches: Sequence[KttLaunch]) -> dict[str, int]:
    """The most that any of the launches needs."""
    found: dict[str, int] = {}
    for launch in launches:
        for name, count in resources_in(launch.compilation_data or {}).items():
            found[name] = max(count, found.get(name, 0))
    return found


def launch_metrics(launches: Sequence[KttLaunch], scale: float) -> dict[str, float]:
    """`scale` is the milliseconds in the file's unit.

    In a composition, a function's readings and its total time go under its name. A function that is
    launched several times gets the mean of its readings.
    """
    functions: dict[str, list[KttLaunch]] = {}
    for launch in launches:
        functions.setdefault(launch.kernel_function, []).append(launch)
    found = _energy_and_power(launches)
    for function, its_launches in functions.items():
        readings = mean_of_each([each.readings() for each in its_launches])
        if len(functions) > 1:
            time = {"time_ms": sum(each.duration or 0 for each in its_launches) * scale}
            readings = {f"{function}.{name}": value for name, value in (time | readings).items()}
        found |= readings
    return metrics_among(found)


def mean_of_each(readings: Sequence[Mapping[str, float]]) -> dict[str, float]:
    if len(readings) == 1:
        return dict(readings[0])
    values: dict[str, list[float]] = {}
    for each in readings:
        for name, value in each.items():
            values.setdefault(name, []).append(value)
    return {name: sum(n / len(found) for n in found) for name, found in values.items()}


def _energy_and_power(launches: Sequence[KttLaunch]) -> dict[str, float]:
    """Each is left out unless every launch has it, since a partial sum would win unfairly."""
    found = {}
    energies = [each.energy_consumption for each in launches if each.energy_consumption is not None]
    powers = [each.power_usage / 1e3 for each in launches if each.power_usage is not None]
    durations = [each.duration or 0 for each in launches]
    if launches and len(energies) == len(launches):
        found["energy"] = sum(energies)
    if launches and len(powers) == len(launches):
        found["power"] = fmean(powers, durations if min(durations) > 0 else None)
    return found
