"""Decides what is still to be measured for a call."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tiletune.backends.triton.workload import Choices
from tiletune.db.records import Run, config_key
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status
from tiletune.triton.stored import Stored

_FEWEST_TRIALS = 4
_DECAY = 0.7


@dataclass(frozen=True)
class Plan:
    """`starts` are measured in any case. `trials` counts them, and the stored ones."""

    starts: Sequence[Config]
    trials: int


def trials_for_new_size(budget: int, known_sizes: int) -> int:
    """The first size gets the whole budget, and each later one has less left to find out."""
    return min(budget, max(_FEWEST_TRIALS, math.ceil(budget / (known_sizes + 1) ** _DECAY)))


def _offered(runs: Iterable[Run]) -> set[str]:
    return {name for run in runs for name in (run.space or {}).get("offered", ())}


def plan_search(stored: Stored, choices: Choices) -> Plan | None:
    """None if what is stored will do."""
    done, budget = len(stored.trials), choices.budget
    offered = _offered(stored.runs)
    tried = {config_key(each.config) for each in stored.trials}
    untried = [each for each in choices.listed if config_key(each) not in tried]
    # What the other sizes have seen need not all be tried again.
    seen = offered or _offered(stored.runs_of_other_sizes)
    added = [each for each in untried if config_key(each) not in seen]
    trials = done + min(len(added), budget)
    if choices.reach not in offered:
        known = {e.setup_id for e in stored.runs_of_other_sizes if choices.reach in _offered([e])}
        trials = max(trials, min(trials + trials_for_new_size(budget, len(known)), budget))
    if trials > done:
        return Plan(added if len(added) <= budget else added[:1], trials)
    passed, wrong = (len(stored.with_status(each)) for each in (Status.OK, Status.WRONG_RESULT))
    # A few trials cannot show whether it is the first config that is wrong.
    if wrong >= passed and done < budget and all((e.budget or 0) < budget for e in stored.runs):
        return Plan(untried[: budget - done], budget)
    if passed and (stored.winner is None or stored.is_stale):
        return Plan((), done)
    return None
