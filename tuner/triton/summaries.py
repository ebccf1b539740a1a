"""The one thing that is said of a kernel: what was left out, and whether its answer was checked."""

import logging
from collections.abc import Sequence

from tiletune.db.records import Trial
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


def say_checked(kernel: str, against: str, trials: Sequence[Trial], remark: str = "") -> None:
    """It is a warning only if there is more to say."""
    more = [*_left_out(kernel, trials), *filter(None, [remark])]
    text = "\n".join([f"{kernel}: the answer that you get was checked against {against}.", *more])
    level = logging.WARNING if more else logging.INFO
    warn_once((level, kernel), text, level)


def say_unchecked(kernel: str, reason: str, trials: Sequence[Trial] = ()) -> None:
    first = f"{kernel}: the answer that you get is unchecked. {reason}"
    warn_once(("unchecked", kernel), "\n".join([first, *_left_out(kernel, trials)]))


def _left_out(kernel: str, trials: Sequence[Trial]) -> list[str]:
    """One config for each kind of failure."""
    failed = [each for each in trials if each.status in _FAULTS]
    if not failed:
        return []
    lines = [
        f"Left out {len(failed)} of {len(trials)} configs, which `tiletune trials {kernel}` lists:"
    ]
    for trial in {each.status: each for each in reversed(failed)}.values():
        cause = str(trial.mismatch or next(iter(trial.log.strip().splitlines()), ""))
        what = f"{format_config(trial.config)} {_FAULTS[trial.status]}"
        lines.append(f"  {what}. {cause[:_MAX_CAUSE_LETTERS]}")
    return lines
