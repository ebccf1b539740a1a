"""The one thing that is said of a kernel: what was left out, and whether its answer was checked."""

import logging
from collections.abc import Iterator, Sequence

from tiletune.backends.triton.workload import ALL_DIFFER
from tiletune.db.records import Trial
from tiletune.search.recall import Recalled
from tiletune.spaces.config import format_config
from tiletune.spaces.outcomes import Status
from tiletune.triton.notices import warn_once

# One that does not fit the GPU is usual, and is passed over.
_FAULTS = {
    Status.WRONG_RESULT: "gives a wrong result",
    Status.RUNTIME_FAILED: "faults",
    Status.TIMEOUT: "takes too long",
}
_MAX_CAUSE_LETTERS = 200


def say_how_checked(
    kernel: str,
    own: Recalled,
    *,
    unchecked: str,
    has_reference: bool,
    is_followed: bool,
    is_new: bool,
    unprotected: str,
) -> None:
    """`is_followed` says that the config was chosen among others for another specialisation.

    What was left out is told only if that `is_new`. It is a warning only if there is more to say.
    """
    news, remarks = own.trials if is_new else (), [*_remarks(own, unprotected)]
    more = [*_left_out(kernel, news), *remarks]
    if unchecked:
        say_unchecked(kernel, " ".join([unchecked, *remarks]), news)
    elif has_reference or is_followed or len(own.passed) > 1:
        against = "the reference" if has_reference else _other_configs(own)
        text = "\n".join(
            [f"{kernel}: the answer that you get was checked against {against}.", *more]
        )
        level = logging.WARNING if more else logging.INFO
        warn_once((level, kernel), text, level)
    elif more:
        reason = "Only one config is left, and there is no reference to compare it with."
        say_unchecked(kernel, " ".join([reason, *remarks]), news)


def _other_configs(own: Recalled) -> str:
    if any(each.mismatch and each.mismatch.kind == "values" for each in own.trials):
        return "the majority of the configs, which may share a bug that reference= would show"
    return "the other configs"


def _remarks(own: Recalled, unprotected: str) -> Iterator[str]:
    if unprotected:
        yield f"It is tuned in this process, on the call's own data only. {unprotected}"
    checks = own.verdict.checks if own.verdict else None
    skipped = checks.skipped_inputs if checks else {}
    if doubted := [name for name, reason in skipped.items() if reason == ALL_DIFFER]:
        yield f"On made-up {' and '.join(doubted)} inputs, no finalist agrees with it."


def say_unchecked(kernel: str, reason: str, trials: Sequence[Trial] = ()) -> None:
    first = f"{kernel}: the answer that you get is unchecked. {reason}"
    warn_once(("unchecked", kernel), "\n".join([first, *_left_out(kernel, trials)]))


def _left_out(kernel: str, trials: Sequence[Trial]) -> list[str]:
    """One config for each kind of failure."""
    failed = [each for each in trials if each.status in _FAULTS]
    if not failed:
        return []
    # Trials that were only checked are not stored.
    is_stored = any(each.time_ms or each.measure_ms for each in trials)
    where = f", which `tiletune trials {kernel}` lists" if is_stored else ""
    lines = [f"Left out {len(failed)} of {len(trials)} configs{where}:"]
    for trial in {each.status: each for each in reversed(failed)}.values():
        cause = str(trial.mismatch or next(iter(trial.log.strip().splitlines()), ""))
        what = f"{format_config(trial.config)} {_FAULTS[trial.status]}"
        lines.append(f"  {what}. {cause[:_MAX_CAUSE_LETTERS]}")
    return lines
