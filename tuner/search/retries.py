"""Which stored failures are measured again."""

from collections.abc import Sequence

from tiletune.db.records import Trial
from tiletune.execution.time_limits import DEFAULT_BUILD_SECONDS, MIN_LAUNCH_SECONDS
from tiletune.search.history import failure_kind
from tiletune.search.settings import Settings
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status


def due_for_retry(
    trials: Sequence[Trial], default: Config | None, settings: Settings
) -> list[Trial]:
    """A wrong result is retried only on request, since a data race can pass by luck."""

    def is_due(trial: Trial) -> bool:
        if settings.retry or (trial.config == default and trial.status is not Status.WRONG_RESULT):
            return True
        # Only a trial that was built has a digest.
        automatic = MIN_LAUNCH_SECONDS if trial.digest else DEFAULT_BUILD_SECONDS
        limit = settings.timeout_seconds or automatic
        return trial.timeout_s is not None and limit > trial.timeout_s

    return [trial for trial in trials if trial.status is not Status.OK and is_due(trial)]


def failed_alike(trials: Sequence[Trial], recovered: Trial) -> list[Trial]:
    """Where a config has passed after failing, others that failed in the same way may pass too."""
    kind = failure_kind(recovered)
    return [trial for trial in trials if trial.time_ms is None and failure_kind(trial) == kind]
