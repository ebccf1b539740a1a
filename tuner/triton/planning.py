"""Says what the search is asked for a call: its first configs, its baselines and its budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tiletune.backends.triton.workload import DISPUTED, FOLLOWS, TritonWorkload
from tiletune.db.records import config_key
from tiletune.search.budget import weight_after
from tiletune.search.retries import due_for_retry
from tiletune.search.settings import Settings
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status
from tiletune.triton.records import CallRecords
from tiletune.workloads.triton_calls.choices import narrowed

_FEWEST_TRIALS = 4


@dataclass(frozen=True)
class SearchRequest:
    """The workload's `starts` are measured in any case. `trials` counts them, and stored ones."""

    workload: TritonWorkload
    trials: int
    retries: bool = False


def trials_for_new_size(budget: int, known_sizes: int) -> int:
    return min(budget, max(_FEWEST_TRIALS, math.ceil(budget * weight_after(known_sizes))))


def request_search(
    records: CallRecords, incumbent: Config | None, timeout: float | str | None
) -> SearchRequest | None:
    """None if what is stored will do. The key's `incumbent` gives way only if it fails."""
    own, choices = records.own, records.workload.choices
    workload = replace(records.workload, marks=[FOLLOWS] * bool(incumbent), dispute=records.dispute)
    if DISPUTED in records.last_offer and not records.dispute:
        # The list has changed since its configs disagreed.
        starts = choices.listed[: choices.budget]
        return SearchRequest(replace(workload, starts=starts, has_new_answer=True), len(starts))
    is_in_doubt = workload.reconsidered(own.trials) is not None
    is_settled = bool(own.winner) and not (own.is_stale or is_in_doubt)
    if incumbent in own.passed and is_settled:
        return None
    starts, trials = _what_is_new(records)
    is_open = incumbent in own.passed or not own.find(incumbent)
    # A limit that has been raised gives the configs that were too slow for it another try.
    is_retried = not own.passed and due_for_retry(own.trials, None, Settings(timeout=timeout))
    is_unfinished = trials > len(own.trials) or (own.passed and not is_settled)
    if incumbent and incumbent in choices.space and is_open and not is_in_doubt:
        workload = replace(workload, alone=narrowed(choices, incumbent))
    elif not (is_unfinished or is_retried or is_in_doubt):
        return None
    baselines = _baselines(records, incumbent)
    return SearchRequest(replace(workload, starts=starts, baselines=baselines), trials)


def request_retry(records: CallRecords, call_mark: str) -> SearchRequest | None:
    """If every config failed, the fault may have been that call's, such as too short an output."""
    own = records.own
    if call_mark in own.offered:
        return None
    return SearchRequest(records.workload, len(own.trials) + 1, retries=True)


def _what_is_new(records: CallRecords) -> tuple[Sequence[Config], int]:
    """The configs that have been added to the list, and the trials that the call is due in all."""
    own, choices = records.own, records.workload.choices
    # What the other sizes have seen need not all be tried again.
    seen = own.offered or frozenset().union(*records.offered_at_other_sizes)
    added = [each for each in choices.listed if not (own.find(each) or config_key(each) in seen)]
    trials = len(own.trials) + min(len(added), choices.budget)
    if choices.reach not in own.offered:
        known = sum(choices.reach in each for each in records.offered_at_other_sizes)
        more = trials_for_new_size(choices.budget, known)
        trials = max(trials, min(trials + more, choices.budget))
    return added if len(added) <= choices.budget else added[:1], trials


def _baselines(records: CallRecords, incumbent: Config | None) -> list[Config]:
    """Those that have passed come first, so that all trials are held to one answer.

    The incumbent comes last, since comparing it with itself would show nothing.
    """
    own, listed = records.own, records.workload.choices.listed
    elsewhere = [
        each.config for each in records.failures if each.status is not Status.COMPILE_FAILED
    ]
    ranked = [
        *(each for each in listed if each in own.passed),
        *(each for each in own.passed if each not in listed),
        *sorted((each for each in listed if not own.find(each)), key=elsewhere.__contains__),
    ]
    return sorted(ranked, key=lambda each: each == incumbent)
