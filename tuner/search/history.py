"""The trials of one search, in memory and in the database."""

import re
from collections.abc import Iterable
from dataclasses import replace

from tiletune.backends.interface import CandidateError
from tiletune.db.records import Trial, config_key
from tiletune.db.run_writer import RunWriter
from tiletune.execution.conditions import Reading
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status

# When a search's first trials all fail alike, the fault is the kernel's and not the configs'.
_HOPELESS_START = 10


class TrialHistory:
    def __init__(self, writer: RunWriter, earlier: Iterable[Trial]) -> None:
        self._writer = writer
        self._trials: dict[str, Trial] = {}
        self._by_digest: dict[str, Trial] = {}
        self._reopened: dict[str, Trial] = {}
        self.best_ms: float | None = None
        self.measured = 0
        self.readings: list[Reading] = []
        for trial in earlier:
            self._remember(trial)

    def __len__(self) -> int:
        return len(self._trials)

    @property
    def trials(self) -> list[Trial]:
        return list(self._trials.values())

    def find(self, config: Config | None) -> Trial | None:
        return None if config is None else self._trials.get(config_key(config))

    def twin(self, digest: str) -> Trial | None:
        """An earlier trial that ran the same binary in the same way."""
        return self._by_digest.get(digest)

    def reopen(self, failures: Iterable[Trial]) -> None:
        """Sets failures aside to be measured again. They stay stored until they have been."""
        for trial in failures:
            key = config_key(trial.config)
            self._reopened[key] = self._trials.pop(key)
            self._by_digest.pop(trial.digest, None)

    def restore_reopened(self) -> None:
        """Restores the failures that the run had no time to measure again."""
        while self._reopened:
            self._remember(self._reopened.popitem()[1])

    def add(self, trial: Trial) -> None:
        if self._reopened.pop(config_key(trial.config), None):
            self._writer.replace_failure(trial)
        else:
            self._writer.add_trial(trial)
        self._remember(trial)
        self.measured += 1

    def _remember(self, trial: Trial) -> None:
        self._trials[config_key(trial.config)] = trial
        if trial.digest:
            self._by_digest.setdefault(trial.digest, trial)
        if trial.time_ms is not None and (self.best_ms is None or trial.time_ms < self.best_ms):
            self.best_ms = trial.time_ms

    def disqualify(self, finalist: Trial, error: CandidateError) -> None:
        """Fails a trial that had passed, and its twins."""
        log = f"Passed in the search, and failed as a finalist.\n{error.log}"
        for key, trial in self._trials.items():
            if trial is finalist or (finalist.digest and trial.digest == finalist.digest):
                failed = replace(
                    trial, status=error.status, time_ms=None, samples_ms=(), metrics={}, log=log
                )
                self._trials[key] = failed
                self._writer.disqualify(failed)

    def starts_hopelessly(self) -> bool:
        """Whether the first trials all failed alike. A resumed run goes on regardless."""
        if len(self) != _HOPELESS_START or self.measured != _HOPELESS_START:
            return False
        failures = {failure_kind(trial) for trial in self._trials.values()}
        return self.best_ms is None and len(failures) == 1 and all(log for _, log in failures)


def failure_kind(trial: Trial) -> tuple[Status, str]:
    """Equal for failures that differ only in numbers, such as sizes and addresses."""
    return trial.status, re.sub(r"0x[0-9a-f]+|\d[\d.,e+-]*", "#", trial.log)
