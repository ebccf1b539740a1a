"""What `tune` returns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from tiletune.common.display import FrozenListing, Tabular, html_table, html_text, shortened
from tiletune.common.speedups import NO_GAIN, NOTHING_TRIED, describe_interval
from tiletune.db.as_json import Json, setup_json, trial_json
from tiletune.db.engines import Location
from tiletune.db.records import Setup, Trial
from tiletune.search.disagreement import describe_disagreement
from tiletune.search.history import failure_kind
from tiletune.search.ranking import Ranking
from tiletune.spaces.config import Config, format_config
from tiletune.spaces.objective import (
    COPY_BANDWIDTH,
    LEAST_TIME,
    format_metrics,
    format_number,
    parse_objective,
)
from tiletune.spaces.outcomes import Checks

_LEADERS = 5


@dataclass(frozen=True)
class TimedConfig:
    """`time_ms` is None for a default that failed. `metrics` are those at this time."""

    config: Config
    time_ms: float | None
    metrics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class TuneResult(Tabular):
    """`best` is None if no config passed, and the default if none beat it beyond the noise.

    `interval` is the 95% confidence interval of the speed-up of the best other config. `trials`
    includes those of earlier runs, and `measured` counts the new ones. `checks` says what the
    winner has been checked on, and is None for recorded times and unchecked kernels.

    `best` is the best by `objective`, and `gain` says how many times better than the default it
    is by that, with its `gain_interval`. `speedup` is always a ratio of times. For an objective
    other than time, `interval` is None unless a tie was settled by time.

    `tried_nothing` says that the budget ended after the default, before any other config.
    `db` is the database as it was given to `tune`.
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
    objective: str = str(LEAST_TIME)
    gain: float | None = None
    gain_interval: tuple[float, float] | None = None
    tried_nothing: bool = False
    db: Location = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "trials", FrozenListing(self.trials))

    @property
    def device(self) -> str:
        return self.setup.device

    @property
    def failure(self) -> str | None:
        """Why there is no winner, with the commonest error."""
        return None if self.best else describe_failure(self.setup.title, self.trials)

    @property
    def doubt(self) -> str | None:
        """If too many configs were called wrong: that, with the likely cause."""
        return describe_disagreement(self.setup, self.trials)

    @property
    def summary(self) -> str:
        """The lines that `tiletune tune` prints."""
        counts = Counter(trial.status for trial in self.trials)
        outcomes = ", ".join(f"{count} {status}" for status, count in counts.items())
        lines = [
            str(self.setup),
            f"trials:   {len(self.trials)} ({outcomes}); {self.measured} measured now",
        ]
        lines += [f"doubt:    {doubt}" for doubt in filter(None, [self.doubt])]
        if self.objective != str(LEAST_TIME):
            lines.append(f"objective: {self.objective}")
        for label, timed in (("best:", self.best), ("default:", self.default)):
            if timed:
                time = "failed" if timed.time_ms is None else f"{timed.time_ms:.4g} ms"
                lines.append(f"{label:<9} {time}  {format_config(timed.config)}")
                if shown := {n: v for n, v in timed.metrics.items() if n != COPY_BANDWIDTH}:
                    lines.append(f"{'':<9} {format_metrics(shown)}")
        lines += self._gain_lines()
        if bandwidth := self.best and self.best.metrics.get(COPY_BANDWIDTH):
            lines.append(f"copy:     {format_number(bandwidth)} GB/s, measured on this device")
        if self.setup.is_unchecked:
            lines.append("check:    unchecked: no output was compared, so the winner may be wrong")
        if self.checks:
            lines.append(f"{'check:' if self.checks.unchecked else 'checked:':<9} {self.checks}")
            for name, reason in self.checks.skipped_inputs.items():
                lines.append(f"skipped:  the {name} inputs. {reason}")
        if self.setup.checked_against == "default":
            lines.append(
                "check:    weaker than usual: against the default's output, not a reference"
            )
        return "\n".join(lines)

    def _gain_lines(self) -> list[str]:
        if self.tried_nothing:
            return [f"speed-up: unknown, as {NOTHING_TRIED}"]
        if not (self.best and self.default and self.speedup):
            return []
        stays = self.best.config == self.default.config

        def measured(gain: float, interval: tuple[float, float], what: str = "") -> str:
            described = describe_interval(interval)
            if stays:
                return f"{NO_GAIN}, so the default stays (the runner-up's {described})"
            return f"{gain:.2f}x{what} ({described})"

        if self.objective == str(LEAST_TIME):
            return [f"speed-up: {measured(self.speedup, self.interval)}"] if self.interval else []
        metric = parse_objective(self.objective).metric
        if self.interval:
            tie = f"gain:     none in {metric}, so time settles the tie"
            return [tie, f"speed-up: {measured(self.speedup, self.interval)}"]
        if self.gain_interval and (self.gain or stays):
            gain = measured(self.gain or 1, self.gain_interval, f" in {metric}")
        elif stays:
            gain = f"none in {metric}, so the default stays"
        else:
            gain = f"{self.gain:.3g}x in {metric}" if self.gain else f"better in {metric}"
        pace = "" if stays else f", at {1 / self.speedup:.2f}x the default's time"
        return [f"gain:     {gain}{pace}"]

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.summary, self.failure]))

    def __repr__(self) -> str:
        """Without the log of a failure, which may be long."""
        failure = (self.failure or "").partition(", like this:")[0]
        return "\n".join(map(shortened, [*self.summary.splitlines(), *filter(None, [failure])]))

    def _repr_html_(self) -> str:
        leaders = Ranking(parse_objective(self.objective)).ranked(self.trials)[:_LEADERS]
        names = list({name: None for each in leaders for name in each.config})
        metrics = list({n: None for each in leaders for n in each.metrics if n != COPY_BANDWIDTH})
        rows = [
            [self._mark(e), e.time_ms, *map(e.metrics.get, metrics), *map(e.config.get, names)]
            for e in leaders
        ]
        table = html_table(["leading trials", "time_ms", *metrics, *names], rows) if rows else ""
        return html_text(str(self).splitlines()) + table

    def _mark(self, trial: Trial) -> str:
        marks = {"best": self.best, "default": self.default}
        return ", ".join(name for name, e in marks.items() if e and e.config == trial.config)

    def _row(self) -> Mapping[str, object]:
        best, aim = self.best, {} if self.objective == str(LEAST_TIME) else {"by": self.objective}
        return self.setup.cells | {
            "trials": len(self.trials),
            "time_ms": best and best.time_ms,
            "gain": self.gain,
            **aim,
            "best": format_config(best.config) if best else "no config passed",
        }

    def _records(self) -> list[dict[tuple[str, str], Any]]:
        """A row for each trial, with the search's time and not that of the finals."""
        marks = {"is_best": self.best, "is_default": self.default}
        return [
            trial.record(
                self.setup.columns
                | {name: bool(each and each.config == trial.config) for name, each in marks.items()}
            )
            for trial in self.trials
        ]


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
        "doubt": result.doubt,
        "objective": result.objective,
        "gain": result.gain,
        "gain_interval": result.gain_interval,
        "checks": result.checks and asdict(result.checks),
        "measured": result.measured,
        "tried_nothing": result.tried_nothing,
        "run": result.run_id,
        "warm_start": result.warm_start,
        "trials": [trial_json(trial) for trial in result.trials],
    }
