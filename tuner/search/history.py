"""The trials of one search, in memory and in the database."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tiletune.backends.interface import CandidateError
from tiletune.db.records import Trial, config_key
from tiletune.db.run_writer import RunWriter
from tiletune.execution.conditions import Reading
from tiletune.search.ranking import Ranking
from tiletune.spaces.config import Config
from tiletune.spaces.objective import COPY_BANDWIDTH
from tiletune.spaces.outcomes import Status

# When a search's first trials all fail alike, the fault is the kernel's and not the configs'.
_HOPELESS_START = 10


class TrialHistory:
    """Every trial in it has the metrics that `ranking` defines today, and is stored with them."""

    def __init__(self, writer: RunWriter, earlier: Iterable[Trial], ranking: Ranking) -> None:
        self._writer = writer
        self.ranking = ranking
        self.leader: Trial | None = None
        self.copy_bandwidth: float | None = None
        self._trials: dict[str, Trial] = {}
        self._by_digest: dict[str, Trial] = {}
        self._reopened: dict[str, Trial] = {}
        self.best_ms: float | None = None
        self.measured = 0
        self.readings: list[Reading] = []
        for trial in earlier:
            self._remember(trial)
        self.update_metrics(self.trials)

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

    def update_metrics(self, trials: Sequence[Trial]) -> None:
        """Works out the metrics of known trials again, and stores those that change."""
        changed, redefined = [], set()
        for trial in map(self._computed, trials):
            before = self._trials[config_key(trial.config)].metrics
            if trial.metrics != before:
                changed.append(trial)
                redefined |= {name for name in before if trial.metrics.get(name) != before[name]}
                self._remember(trial)
        self._writer.update_metrics(changed, redefined)
        self.leader = next(iter(self.ranking.ranked(self._trials.values())), None)

    def _computed(self, trial: Trial) -> Trial:
        """All trials of a setup are held against one copy bandwidth."""
        if trial.time_ms and self.copy_bandwidth:
            trial = replace(trial, metrics={COPY_BANDWIDTH: self.copy_bandwidth, **trial.metrics})
        return self.ranking.computed(trial)

    def add(self, trial: Trial) -> Trial:
        """Returns the trial as it is stored."""
        had_bandwidth, trial = self.copy_bandwidth, self._computed(trial)
        if self._reopened.pop(config_key(trial.config), None):
            self._writer.replace_failure(trial)
        else:
            self._writer.add_trial(trial)
        self._remember(trial)
        self.measured += 1
        if self.copy_bandwidth and not had_bandwidth:
            self.update_metrics(self.trials)
        return trial

    def _remember(self, trial: Trial) -> None:
        self._trials[config_key(trial.config)] = trial
        twin = self._by_digest.get(trial.digest)
        if trial.digest and (twin is None or twin.config == trial.config):
            self._by_digest[trial.digest] = trial
        self.copy_bandwidth = self.copy_bandwidth or trial.metrics.get(COPY_BANDWIDTH)
        self.leader = next(iter(self.ranking.ranked(filter(None, (self.leader, trial)))), None)
        if trial.time_ms is not None and (self.best_ms is None or trial.time_ms < self.best_ms):
            self.best_ms = trial.time_ms

    def disqualify(
        self, finalist: Trial, error: CandidateError, when: str = "as a finalist"
    ) -> None:
        """Fails a trial that had passed, and its twins."""
        error = error.after(f"Passed in the search, and failed {when}.")
        for key, trial in self._trials.items():
            if trial is finalist or (finalist.digest and trial.digest == finalist.digest):
                failed = as_failed(replace(trial, metrics={}), error)
                self._trials[key] = failed
                self._writer.disqualify(failed)

    def starts_hopelessly(self) -> bool:
        """Whether the first trials all failed alike. A resumed run goes on regardless."""
        if len(self) != _HOPELESS_START or self.measured != _HOPELESS_START:
            return False
        failures = {failure_kind(trial) for trial in self._trials.values()}
        return self.best_ms is None and len(failures) == 1 and all(log for _, log in failures)


def as_failed(trial: Trial, error: CandidateError) -> Trial:
    return replace(
        trial,
        status=error.status,
        time_ms=None,
        samples_ms=(),
        log=error.log,
        mismatch=error.mismatch,
        timeout_s=error.timeout_s,
    )


def failure_kind(trial: Trial) -> tuple[Status, str]:
    """Equal for failures that differ only in numbers, such as sizes and addresses."""
    if found := trial.mismatch:
        return trial.status, f"{found.kind} {found.output} {found.inputs}"
    return trial.status, re.sub(r"0x[0-9a-f]+|\d[\d.,e+-]*", "#", trial.log)
