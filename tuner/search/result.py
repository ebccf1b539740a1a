"""What `tune` returns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tiletune.common.speedups import NO_GAIN, describe_interval
from tiletune.db.as_json import Json, setup_json, trial_json
from tiletune.db.records import Setup, Trial
from tiletune.search.history import failure_kind
from tiletune.spaces.config import Config, format_config
from tiletune.spaces.outcomes import Checks


@dataclass(frozen=True)
class TimedConfig:
    """`time_ms` is None for a default that failed."""

    config: Config
    time_ms: float | None


@dataclass(frozen=True, kw_only=True)
class TuneResult:
    """`best` is None if no config passed, and the default if none beat it beyond the noise.

    `interval` is the 95% confidence interval of the speed-up of the best other config. `trials`
    includes those of earlier runs, and `measured` counts the new ones. `checks` says what the
    winner has been checked on, and is None for recorded times.
    """

    setup: Setup
    best: TimedConfig | None
    default: TimedConfig | None
    speedup: float | None
    interval: tuple[float, float] | None
    measured: int
    trials: tuple[Trial, ...]
    warm_start: tuple[str, ...]
    run_id: int
    checks: Checks | None = None

    @property
    def device(self) -> str:
        return self.setup.device

    @property
    def failure(self) -> str | None:
        """Why there is no winner, with the commonest error."""
        return None if self.best else describe_failure(self.setup.title, self.trials)

    @property
    def summary(self) -> str:
        """The lines that `tiletune tune` prints."""
        counts = Counter(trial.status for trial in self.trials)
        outcomes = ", ".join(f"{count} {status}" for status, count in counts.items())
        lines = [
            str(self.setup),
            f"trials:   {len(self.trials)} ({outcomes}); {self.measured} measured now",
        ]
        for label, timed in (("best:", self.best), ("default:", self.default)):
            if timed:
                time = "failed" if timed.time_ms is None else f"{timed.time_ms:.4g} ms"
                lines.append(f"{label:<9} {time}  {format_config(timed.config)}")
        if self.speedup and self.interval and self.best and self.default:
            interval = describe_interval(self.interval)
            if self.best.config == self.default.config:
                gain = f"{NO_GAIN}, so the default stays (the runner-up's {interval})"
            else:
                gain = f"{self.speedup:.2f}x ({interval})"
            lines.append(f"speed-up: {gain}")
        if self.checks:
            lines.append(f"checked:  {self.checks}")
            for name, reason in self.checks.skipped_inputs.items():
                lines.append(f"skipped:  the {name} inputs. {reason}")
        if self.setup.checked_against == "default":
            lines.append(
                "check:    weaker than usual: against the default's output, not a reference"
            )
        return "\n".join(lines)

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.summary, self.failure]))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """A notebook shows this, in place of a repr that lists every trial."""
        printer.text(str(self))


def describe_failure(title: str, trials: Sequence[Trial]) -> str:
    if not trials:
        return "No config was measured."
    kind, count = Counter(map(failure_kind, trials)).most_common(1)[0]
    example = next(trial for trial in trials if failure_kind(trial) == kind)
    return (
        f"No config of {title} passed. {count} of {len(trials)} ended in {example.status}, "
        f"like this:\n{example.log}"
    )


def result_json(result: TuneResult) -> Json:
    return setup_json(result.setup) | {
        "best": result.best and vars(result.best),
        "default": result.default and vars(result.default),
        "speedup": result.speedup,
        "interval": result.interval,
        "checks": result.checks and asdict(result.checks),
        "measured": result.measured,
        "run": result.run_id,
        "warm_start": result.warm_start,
        "trials": [trial_json(trial) for trial in result.trials],
    }
