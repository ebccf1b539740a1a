"""Prints what tuning a model gave."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiletune.cli.output import print_table, printable
from tiletune.common.passwords import is_connection_string
from tiletune.common.speedups import NO_GAIN, NOTHING_TRIED, describe_interval
from tiletune.spaces.outcomes import TIME_LABELS

if TYPE_CHECKING:
    from tiletune.iree.dispatch_tuning import TunedDispatch
    from tiletune.iree.flag_search import FlagSearch
    from tiletune.iree.tuning import ModelResult
    from tiletune.iree.whole import WholeModel

_MAX_CAUSE_CHARACTERS = 160
_REFERENCES = {"expected": "the expected ones", "default": "the default build's"}


def model_json(found: "ModelResult") -> dict[str, Any]:
    from tiletune.search.result import result_json

    def run_json(run: "WholeModel") -> dict[str, Any]:
        return asdict(run) | {"speedup": run.speedup}

    return {
        "device": found.device,
        "dispatches": [
            {"names": each.names, "calls": each.calls, "not_tuned": each.not_tuned}
            | result_json(each.result)
            for each in found.dispatches
        ],
        "skipped": list(map(asdict, found.skipped)),
        "model": run_json(found.whole),
        "measured": sum(each.result.measured for each in found.dispatches),
        "runs": list(map(run_json, found.runs)),
        "flags": found.flags,
        "flag_search": found.flag_search and asdict(found.flag_search),
        "shares": found.shares,
        "untuned_share": found.untuned_share,
        "left_out": found.left_out,
    }


def short_names(names: Sequence[str]) -> dict[str, str]:
    """Drops the function's name from each dispatch's, if they all have the same."""
    prefixes = {name: re.sub(r"dispatch_\d.*", "", name) for name in names}
    is_shared = len(set(prefixes.values())) == 1 and not any(n == p for n, p in prefixes.items())
    return {name: name.removeprefix(prefixes[name] if is_shared else "") for name in names}


def print_model(path: Path, found: "ModelResult", db: str | None) -> None:
    print(f"{path} on {found.device} (iree; {TIME_LABELS[found.device_kind]})\n")
    if found.flag_search:
        _print_flags(found.flag_search)
    tuned = [name for each in found.dispatches for name in each.names]
    names = short_names([*tuned, *(each.name for each in found.skipped)])
    if found.dispatches:
        headings = ("dispatch", "calls", "trials", "default_ms", "best_ms", "speed-up")
        print_table(headings, (_row(each, names) for each in found.dispatches))
        print()
    _print_skipped(found, names)
    for each in found.dispatches:
        if each.id in found.left_out:
            print(f"left out: {names[each.names[0]]}, as {_cause(found.left_out[each.id])}")
    if found.flags:
        print(f"flags: {shlex.join(found.flags)}")
    for run in found.runs:
        where = f"{run.function}({run.inputs})" if run.inputs else run.function
        print(f"model: {printable(where)}: {_verdict(run, found)}")
        _print_errors(run)
    if found.runs and not found.whole.failure and _is_tuned(found):
        is_file = db and "://" not in db and not is_connection_string(db)
        database = f" --db {shlex.quote(db)}" if db and is_file else ""
        print(
            f"next:  tiletune export {shlex.quote(str(path))} --format iree -o spec.mlir{database}"
        )


def _is_tuned(found: "ModelResult") -> bool:
    search = found.flag_search
    trials = search.trials if search else ()
    return bool(found.whole.entries) or any(e.flags and e.flags[0] in found.flags for e in trials)


def _cause(log: str) -> str:
    text = " ".join(log.split())
    return text if len(text) <= _MAX_CAUSE_CHARACTERS else f"{text[:_MAX_CAUSE_CHARACTERS]}..."


def _print_flags(search: "FlagSearch") -> None:
    remarks = {search.rival: "data-tiled, so it races the tuned build", search.winner: "chosen"}
    if search.speedup > 1 and search.interval:
        remarks[search.winner] += f": {search.speedup:.2f}x ({describe_interval(search.interval)})"
    rows = (
        (each.name, each.time_ms, _cause(each.failure or remarks.get(each.name, "")))
        for each in search.trials
    )
    print_table(("flags", "rough_ms", ""), rows)
    print()


def _row(each: "TunedDispatch", names: Mapping[str, str]) -> tuple[object, ...]:
    """A time is that of one call, and so the mean of the dispatches that share a row."""
    result, count = each.result, len(each.names)
    times = (e.time_ms / count if e and e.time_ms else None for e in (result.default, result.best))
    name = names[each.names[0]] + (f" and {count - 1} more" if count > 1 else "")
    gain = "no gain proven" if result.speedup == 1 else result.speedup
    gain = "not tuned" if each.not_tuned else gain
    return name, each.calls, len(result.trials), *times, gain


def _print_skipped(found: "ModelResult", names: Mapping[str, str]) -> None:
    if not found.untuned:
        return
    by_reason = defaultdict(list)
    for each in sorted(found.untuned, key=lambda each: -found.shares.get(each.name, 0)):
        by_reason[_cause(each.reason)].append(each)
    rows = []
    for reason, alike in by_reason.items():
        shares = [found.shares[each.name] for each in alike if each.name in found.shares]
        name = names[alike[0].name] + (f" and {len(alike) - 1} more" if len(alike) > 1 else "")
        share = f"{sum(shares):.1%}" if len(shares) == len(alike) else None
        rows.append((name, sum(each.calls for each in alike), share, reason))
    print_table(("not tuned", "calls", "time", "reason"), rows)
    left = found.untuned_share
    amount = "an unknown share" if left is None else f"{left:.1%}"
    besides = ", besides what your spec configures" * any(e.is_kept for e in found.skipped)
    besides += ", as some cannot run by themselves" if left is None else ""
    print(f"\nuntuned: {amount} of the dispatches' time{besides}")


def _print_errors(run: "WholeModel") -> None:
    """Of several outputs, the largest of each figure."""
    from tiletune.spaces.deviations import Deviation

    for build, errors in (("default", run.default_errors), ("tuned", run.tuned_errors)):
        if errors:
            largest = Deviation.largest(errors.values())
            print(f"       {build}: {largest}, within --tolerance {largest.passing_tolerance}")


def _why_default_stays(found: "ModelResult") -> str:
    reasons = {each.not_tuned for each in found.dispatches}
    if found.left_out:
        return "every winner was left out"
    if found.flag_search or None in reasons:
        return "nothing that was tried beats the default build"
    return NOTHING_TRIED if reasons == {NOTHING_TRIED} else "no dispatch was tuned"


def _verdict(run: "WholeModel", found: "ModelResult") -> str:
    if run.not_run:
        return f"not run, and so not checked, as {_cause(run.not_run)}"
    if run.failure or not run.checked_against:
        return "the tuned build fails"
    agreement = f"outputs agree with {_REFERENCES[run.checked_against]}"
    if run.unchecked:
        agreement = f"unchecked. {run.unchecked}"
    if not run.interval:
        checked = f"; {agreement}" if run.checked_against == "expected" or run.unchecked else ""
        return f"{run.default_ms:.4g} ms; {_why_default_stays(found)}{checked}"
    if run.other_sizes and not run.unchecked:
        agreement += f"; also checked at {' and '.join(run.other_sizes)} sizes"
    gain = NO_GAIN if run.speedup == 1 else f"{run.tuned_ms:.4g} ms, {run.speedup:.2f}x"
    gain = "it is slower" if run.interval[1] < 1 else gain
    interval = describe_interval(run.interval)
    return f"{run.default_ms:.4g} ms; tuned, {gain} ({interval}); {agreement}"
