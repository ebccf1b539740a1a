"""What `tune` returns."""

from collections import Counter
from dataclasses import dataclass

from tiletune.db.records import Setup, Trial
from tiletune.search.history import failure_kind
from tiletune.spaces.config import Config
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
        if self.best:
            return None
        if not self.trials:
            return "No config was measured."
        kind, count = Counter(map(failure_kind, self.trials)).most_common(1)[0]
        example = next(trial for trial in self.trials if failure_kind(trial) == kind)
        return (
            f"No config of {self.setup.title} passed. {count} of {len(self.trials)} ended in "
            f"{example.status}, like this:\n{example.log}"
        )
