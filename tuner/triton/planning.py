"""Decides what is still to be measured for a call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tiletune.backends.triton.workload import DISPUTED, FOLLOWS, TritonWorkload
from tiletune.db.records import config_key
from tiletune.search.retries import due_for_retry
from tiletune.search.settings import Settings
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status
from tiletune.triton.stored import Records
from tiletune.workloads.triton_calls.choices import narrowed

_FEWEST_TRIALS = 4
_DECAY = 0.7


@dataclass(frozen=True)
class Plan:
    """The workload's `starts` are measured in any case. `trials` counts them, and stored ones."""

    workload: TritonWorkload
    trials: int
    retries: bool = False


def trials_for_new_size(budget: int, known_sizes: int) -> int:
    """The first size gets the whole budget, and each later one has less left to find out."""
    return min(budget, max(_FEWEST_TRIALS, math.ceil(budget / (known_sizes + 1) ** _DECAY)))


def config_of_key(records: Records, in_use: Config | None) -> Config | None:
    """What other specialisations of this call's Triton key launch, in this process or before it."""
    choices, leader = records.workload.choices, records.leader
    wanted = {choices.reach, *map(config_key, choices.listed)}
    found = (in_use, leader.winner if wanted <= leader.offered else None)
    return next((each for each in found if each and config_key(each) not in records.harmful), None)


def plan(records: Records, incumbent: Config | None, timeout: float | str | None) -> Plan | None:
    """None if what is stored will do. The key's `incumbent` gives way only if it fails."""
    own, workload = records.own, replace(records.workload, marks=[FOLLOWS] if incumbent else [])
    if DISPUTED in own.last_offer and not records.dispute:
        # The list has changed since its configs disagreed.
        starts = workload.choices.listed[: workload.choices.budget]
        return Plan(replace(workload, starts=starts, has_new_answer=True), len(starts))
    workload = replace(workload, dispute=records.dispute)
    trial, is_in_doubt = own.find(incumbent), workload.reconsidered(own.trials) is not None
    if incumbent and incumbent in workload.choices.space and not is_in_doubt:
        if trial and trial.time_ms and own.winner and not own.is_stale:
            return None
        if trial is None or trial.time_ms:
            others = [each for each in _baselines(records) if each != incumbent]
            choices, baselines = narrowed(workload.choices, incumbent), [*others, incumbent]
            return Plan(
                replace(workload, choices=choices, starts=[incumbent], baselines=baselines), 1
            )
    starts, trials = _search(records)
    is_unsettled = own.passed and (own.winner is None or own.is_stale)
    # A limit that has been raised gives the configs that were too slow for it another try.
    is_retried = not own.passed and due_for_retry(own.trials, None, Settings(timeout=timeout))
    if not (trials > len(own.trials) or is_unsettled or is_retried or is_in_doubt):
        return None
    starts = [*starts, *filter(None, [records.leader.winner])]
    return Plan(replace(workload, starts=starts, baselines=_baselines(records)), trials)


def plan_again(records: Records, call_mark: str) -> Plan | None:
    """If every config failed, the fault may have been that call's, such as too short an output."""
    own, workload = records.own, records.workload
    if call_mark in own.offered:
        return None
    again = replace(workload, baselines=workload.choices.listed)
    return Plan(again, len(own.trials) + 1, retries=True)


def _search(records: Records) -> tuple[Sequence[Config], int]:
    own, choices = records.own, records.workload.choices
    done, budget = len(own.trials), choices.budget
    untried = [each for each in choices.listed if not own.find(each)]
    # What the other sizes have seen need not all be tried again.
    seen = own.offered or frozenset().union(*records.peers.offered_at_other_sizes.values())
    added = [each for each in untried if config_key(each) not in seen]
    trials = done + min(len(added), budget)
    if choices.reach not in own.offered:
        known = sum(choices.reach in e for e in records.peers.offered_at_other_sizes.values())
        trials = max(trials, min(trials + trials_for_new_size(budget, known), budget))
    if trials > done:
        return added if len(added) <= budget else added[:1], trials
    # The call is given up only when every config of the list has failed.
    return (untried, done + len(untried)) if not own.passed else ((), done)


def _baselines(records: Records) -> list[Config]:
    """Those that have passed come first, so that all trials are held to one answer."""
    own, workload = records.own, records.workload
    elsewhere = [e.config for e in records.peers.failures if e.status is not Status.COMPILE_FAILED]
    listed = workload.choices.listed
    untried = [each for each in listed if not own.find(each)]
    untried.sort(key=lambda each: (each in elsewhere, each not in records.leader.passed))
    return [
        *(each for each in listed if each in own.passed),
        *(each for each in own.passed if each not in listed),
        *untried,
    ]
