"""What goes into the database and comes out of it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from tiletune.common.display import Shown, Tabular, keyed
from tiletune.common.hashing import fingerprint
from tiletune.spaces.config import Config, Value, format_config
from tiletune.spaces.objective import LEAST_TIME, parse_objective
from tiletune.spaces.outcomes import TIME_LABELS, Checks, DeviceKind, Mismatch, Status
from tiletune.spaces.shapes import format_shape
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Problem


def now() -> str:
    """UTC as text, which sorts by time in any database."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


def config_key(config: Mapping[str, Value]) -> str:
    return fingerprint(dict(config))


@dataclass(frozen=True, kw_only=True)
class Setup(Shown):
    """All that a measurement depends on besides its config.

    `parameters` (the searched names), `origin` (the workload's file, if it has one) and
    `checked_against` describe the setup, and are no part of its key. `variant` tells apart the
    builds of one user's kernel that are current side by side. It is empty for built-in operations.
    """

    problem: Problem
    backend: str
    device: str
    device_kind: DeviceKind
    target: Target
    driver: str
    compiler: str
    source_hash: str
    timing: str
    parameters: tuple[str, ...] = ()
    origin: str = ""
    checked_against: str = "reference"
    variant: str = ""
    # As in `Workload`, and no part of the key either.
    kernel_hash: str = ""

    @property
    def title(self) -> str:
        """The problem with its variant."""
        return f"{self.problem} {self.variant}".rstrip()

    @property
    def is_unchecked(self) -> bool:
        return self.checked_against == "unchecked"

    @property
    def is_recorded(self) -> bool:
        """Its times were taken elsewhere, and nothing is known of its kernel."""
        return self.device_kind in ("imported", "replayed")

    def __str__(self) -> str:
        labels = [self.backend, TIME_LABELS[self.device_kind], *["unchecked"] * self.is_unchecked]
        return f"{self.title} on {self.device} ({'; '.join(labels)})"

    def __repr__(self) -> str:
        return f"<Setup {self}>"

    @property
    def cells(self) -> dict[str, object]:
        """What names it in a short table."""
        labels = [self.device_kind, *["unchecked"] * self.is_unchecked]
        return {"problem": self.title, "device": f"{self.device} ({', '.join(labels)})"}

    @property
    def columns(self) -> dict[str, object]:
        """What names it in rows of data."""
        problem = self.problem
        return {
            "problem": self.title,
            "workload": problem.workload,
            "shape": format_shape(problem.shape),
            "backend": self.backend,
            "device": self.device,
            "device_kind": self.device_kind,
        }

    @property
    def lineage(self) -> str:
        place = (self.backend, self.device, self.device_kind, self.target.name, self.timing)
        return fingerprint(asdict(self.problem), place)

    @property
    def key(self) -> str:
        # One CPU model can be given more or fewer cores, and one GPU can be partitioned.
        versions = (self.source_hash, self.compiler, self.driver)
        return fingerprint(self.lineage, versions, self.target.compute_units)


@dataclass(frozen=True)
class StoredSetup:
    """A setup is stale once its problem has been tuned with another source, compiler or driver."""

    id: int
    setup: Setup
    stale: bool
    used_at: str


@dataclass(frozen=True, kw_only=True)
class Trial(Tabular):
    """One config's outcome. `time_ms` is the mean of `samples_ms` less outliers, if it is `ok`.

    `metrics` is what else was measured or computed, and `resources` what the build uses, such as
    registers. `digest` is equal for trials that ran the same binary in the same way. `mismatch`
    says how a `wrong_result` is wrong, unless a user's `verify` or a recording refused it.
    `timeout_s` is the limit that a `timeout` ran out of.
    """

    config: Config
    status: Status
    time_ms: float | None = None
    samples_ms: Sequence[float] = ()
    metrics: Mapping[str, float] = field(default_factory=dict)
    resources: Mapping[str, int] = field(default_factory=dict)
    digest: str = ""
    build_ms: float | None = None
    measure_ms: float | None = None
    log: str = ""
    mismatch: Mismatch | None = None
    timeout_s: float | None = None

    def _row(self) -> Mapping[str, object]:
        return {
            "status": self.status,
            "time_ms": self.time_ms,
            "config": format_config(self.config),
        }

    def _records(self) -> list[dict[tuple[str, str], Any]]:
        return [self.record({})]

    def record(self, columns: Mapping[str, object]) -> dict[tuple[str, str], Any]:
        """Its row of data, which begins with these columns."""
        outcome = {"status": self.status, "time_ms": self.time_ms, "log": self.log}
        groups = {"config": self.config, "metrics": self.metrics, "resources": self.resources}
        row = keyed({**columns, **outcome})
        return row | {(g, name): e for g, values in groups.items() for name, e in values.items()}


@dataclass(frozen=True, kw_only=True)
class StoredTrial(Trial):
    id: int
    run_id: int
    setup: Setup
    stale: bool

    def _row(self) -> Mapping[str, object]:
        return {"id": self.id, **self.setup.cells, **super()._row()}

    def _records(self) -> list[dict[tuple[str, str], Any]]:
        origin = {"id": self.id, "run": self.run_id, **self.setup.columns, "stale": self.stale}
        return [self.record(origin)]


@dataclass(frozen=True, kw_only=True)
class Verdict(Shown):
    """The winner and the default, re-timed side by side.

    `interval` is the 95% confidence interval of the speed-up of the best config other than the
    default. Where that shows no gain, the default is the winner. `basis` identifies the trials
    that the finalists were drawn from. `checks` is None where none are on record, as for recorded
    times and unchecked kernels.

    The winner is the best by `objective`. Where that is not the time, the finals' interval is
    `gain_interval`, and `interval` is None unless a tie was settled by time. The metrics are those
    at the finals' times.
    """

    best_config: Config
    best_ms: float
    best_samples_ms: Sequence[float] = ()
    default_config: Config | None = None
    default_ms: float | None = None
    interval: tuple[float, float] | None = None
    basis: str = ""
    checks: Checks | None = None
    objective: str = str(LEAST_TIME)
    best_metrics: Mapping[str, float] = field(default_factory=dict)
    default_metrics: Mapping[str, float] = field(default_factory=dict)
    gain_interval: tuple[float, float] | None = None

    @property
    def speedup(self) -> float | None:
        return None if self.default_ms is None else self.default_ms / self.best_ms

    @property
    def is_by_time(self) -> bool:
        return self.objective == str(LEAST_TIME)

    @property
    def objective_interval(self) -> tuple[float, float] | None:
        """The interval of the gain, whatever the objective."""
        return self.interval if self.is_by_time else self.gain_interval

    @property
    def gain(self) -> float | None:
        """How many times better than the default the winner is, by its objective."""
        objective = parse_objective(self.objective)
        return objective.gain(
            objective.value(self.best_ms, self.best_metrics),
            objective.value(self.default_ms, self.default_metrics),
        )


@dataclass(frozen=True, kw_only=True)
class Best(Tabular):
    """A setup's winner. Unconfirmed, it is the best trial of an import or a run cut short."""

    setup_id: int
    setup: Setup
    stale: bool
    confirmed: bool
    verdict: Verdict

    @property
    def unchecked(self) -> str:
        """Why the winner's answer was not checked, if it was not."""
        if self.setup.is_unchecked:
            return "No output was compared with anything."
        return self.verdict.checks.unchecked if self.verdict.checks else ""

    def _figures(self) -> dict[str, object]:
        verdict = self.verdict
        figures = {"time_ms": verdict.best_ms, "objective": verdict.objective, "gain": verdict.gain}
        return {**figures, "confirmed": self.confirmed, "stale": self.stale}

    def _row(self) -> Mapping[str, object]:
        config = format_config(self.verdict.best_config)
        return self.setup.cells | self._figures() | {"config": config}

    def _records(self) -> list[dict[tuple[str, str], Any]]:
        row, verdict = keyed(self.setup.columns | self._figures()), self.verdict
        return [row | keyed(verdict.best_config, "config") | keyed(verdict.best_metrics, "metrics")]

    def _fields(self) -> dict[str, str]:
        """A verdict's own repr would be cut short before its times."""
        verdict = f"<{self.verdict.best_ms:.4g} ms with {format_config(self.verdict.best_config)}>"
        return super()._fields() | {"verdict": verdict}


@dataclass(frozen=True, kw_only=True)
class Run(Shown):
    """One call of `tune`. A run that was killed stays `unfinished`."""

    id: int
    setup_id: int
    setup: Setup
    stale: bool
    sampler: str
    seed: int
    budget: int | None
    version: str
    state: str
    started_at: str
    ended_at: str | None
    measured: int
    space: Mapping[str, Any] | None
    conditions: Sequence[Mapping[str, Any]] | None = None
    objective: str = str(LEAST_TIME)

    def _row(self) -> Mapping[str, object]:
        names = ("sampler", "budget", "measured", "state", "started_at")
        return {"id": self.id, **self.setup.cells, **{name: getattr(self, name) for name in names}}
