"""The settings of a search, checked before any work begins."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import TYPE_CHECKING, Any

from tiletune.common.errors import InputError, choose
from tiletune.db.engines import Location
from tiletune.sampling import SAMPLER_NAMES
from tiletune.search.budget import Budget, Progress
from tiletune.search.start_files import read_starts
from tiletune.spaces.objective import LEAST_TIME, Objective, parse_objective

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

DEFAULT_BUDGET = 50
_UNIT_SECONDS = {"": 1.0, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
_DURATION_PART = re.compile(r"(\d+\.?\d*|\.\d+)\s*(ms|min|s|m|h|$)\s*")
_WHOLE_NUMBER_RANGES = {"budget": (1, 10**9), "seed": (0, 2**32 - 1), "jobs": (1, 256)}
_MAX_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keyword arguments of `tune`. `tiletune.tune` describes each."""

    backend: str = "auto"
    device: str | int | Sequence[str | int] | None = None
    target: str | None = None
    budget: int | None = None
    time: float | str | None = None
    until_converged: bool = False
    start: Any = ()
    sampler: "str | BaseSampler" = SAMPLER_NAMES[0]
    seed: int = 0
    warm_start: bool = True
    cache: str | None = None
    timeout: float | str | None = None
    retry: bool = False
    jobs: int | None = None
    cluster: Any = None
    db: Location = None
    progress: Callable[[Progress], None] | None = None
    metrics: Mapping[str, Any] = field(default_factory=dict)
    objective: str | None = None
    check: bool = True

    def __post_init__(self) -> None:
        for name, (low, high) in _WHOLE_NUMBER_RANGES.items():
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, Integral) and low <= int(value) <= high
            ):
                raise InputError(f"{name} must be from {low} to {high:,}, and is {value!r}.")
        if isinstance(self.sampler, str):
            object.__setattr__(self, "sampler", choose("sampler", self.sampler, SAMPLER_NAMES))
        if self.cache is not None:
            object.__setattr__(self, "cache", choose("cache mode", self.cache, ("cold", "warm")))
        object.__setattr__(self, "start", read_starts(self.start))
        _check_metrics(self.metrics)
        _ = self.time_seconds, self.timeout_seconds, self.ranked_by

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Settings":
        """None stands for a setting's default."""
        return cls(**{name: value for name, value in given.items() if value is not None})

    @property
    def time_seconds(self) -> float | None:
        return _seconds("time", self.time)

    @property
    def timeout_seconds(self) -> float | None:
        return _seconds("timeout", self.timeout)

    @property
    def ranked_by(self) -> Objective:
        if self.objective is None:
            return LEAST_TIME
        return parse_objective(self.objective, self.metrics)

    @property
    def learns(self) -> bool:
        """Whether other results guide the search."""
        return self.warm_start and self.sampler == "gp"

    @property
    def sampler_name(self) -> str:
        return self.sampler if isinstance(self.sampler, str) else type(self.sampler).__name__

    def start_budget(self) -> Budget:
        ends_otherwise = self.time or self.until_converged or self.sampler == "exhaustive"
        return Budget(
            trials=self.budget or (None if ends_otherwise else DEFAULT_BUDGET),
            seconds=self.time_seconds,
            until_converged=self.until_converged,
        )


def _check_metrics(metrics: object) -> None:
    if not isinstance(metrics, Mapping):
        raise InputError(
            "metrics maps names to expressions or functions, such as "
            f"{{'GB/s': lambda time_ms: 8.4 / time_ms}}, and is {metrics!r:.80}."
        )
    for name, definition in metrics.items():
        if not (isinstance(name, str) and name and name.isprintable() and name == name.strip()):
            raise InputError(f"A metric's name is text without spaces around it, not {name!r}.")
        if not (isinstance(definition, str) or callable(definition)):
            raise InputError(
                f"The metric {name!r} must be an expression or a function, not {definition!r:.80}."
            )


def _seconds(name: str, duration: float | str | None) -> float | None:
    if duration is None:
        return None
    if isinstance(duration, str):
        text = duration.strip().lower()
        parts = _DURATION_PART.findall(text)
        seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
        seconds = math.nan if _DURATION_PART.sub("", text) else seconds
    else:
        seconds = duration
    if not 0 < seconds <= _MAX_SECONDS:
        raise InputError(
            f"{name} must be a duration of up to a week, such as 90s, 5m or 1h30m, "
            f"and is {duration!r}."
        )
    return seconds


def settings_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Picks the settings out of a public function's `locals()`."""
    return {each.name: arguments[each.name] for each in fields(Settings) if each.name in arguments}
