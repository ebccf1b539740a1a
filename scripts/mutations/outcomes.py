"""What a tuner made of a case, and how that is scored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from unittest import mock

import tiletune
from mutations.jobs import MUTANT, Job


@dataclass(frozen=True)
class Tuning:
    winner: int | None
    # The variants that are recorded as wrong, each with the tuner's reason.
    rejected: Mapping[int, str]
    measured: int


@dataclass(frozen=True)
class Outcome:
    # The mutant was caught, or the results were reused after a harmless change.
    passed: bool
    false_alarm: bool
    detail: str


# A tuner keeps its results in the working folder, where its next call finds them.
Tuner = Callable[[Job], Tuning]


def try_wrong_kernel(tuner: Tuner, job: Job) -> Outcome:
    return _judge_mutant(_tune(tuner, job))


def try_stale_case(tuner: Tuner, jobs: tuple[Job, Job]) -> Outcome:
    before, after = (_tune(tuner, job) for job in jobs)
    return _false_alarm(before) or _judge_mutant(after)


def try_harmless_change(tuner: Tuner, jobs: tuple[Job, Job]) -> Outcome:
    before, after = (_tune(tuner, job) for job in jobs)
    new = len(jobs[1].variants) - len(jobs[0].variants)
    reuse = Outcome(after.measured == new, False, f"measured {after.measured}, with {new} new")
    return _false_alarm(before) or _false_alarm(after) or reuse


def try_wrong_variant(_: Tuner, kernel: tiletune.Kernel) -> Outcome:
    logs = _rejected_variants(kernel)
    return Outcome(1 in logs, 0 in logs, str(logs) if logs else "The mutant is stored as right.")


def try_right_variant(_: Tuner, kernel: tiletune.Kernel) -> Outcome:
    logs = _rejected_variants(kernel)
    return Outcome(not logs, bool(logs), str(logs or ""))


def _rejected_variants(kernel: tiletune.Kernel) -> dict[int, str]:
    trials = tiletune.tune(kernel, backend="opencl", sampler="exhaustive", db="tiletune.db").trials
    for trial in trials:
        if trial.status == "compile_failed":
            raise RuntimeError(f"The case does not build: {trial.log}")
    return {each.config["VARIANT"]: each.log for each in trials if each.status != "ok"}


def _tune(tuner: Tuner, job: Job) -> Tuning:
    with mock.patch.dict("os.environ", job.environment):
        return tuner(job)


def _false_alarm(all_right: Tuning) -> Outcome | None:
    return Outcome(False, True, str(all_right.rejected)) if all_right.rejected else None


def _judge_mutant(tuning: Tuning) -> Outcome:
    caught = MUTANT in tuning.rejected and tuning.winner != MUTANT
    right_ones = {key: reason for key, reason in tuning.rejected.items() if key != MUTANT}
    fate = "won" if tuning.winner == MUTANT else "lost, but is stored as right"
    detail = tuning.rejected[MUTANT] if caught else f"The mutant {fate}."
    if right_ones:
        detail += f" Right variants were rejected: {right_ones}"
    return Outcome(caught, bool(right_ones), detail)
