"""Chooses the flags that a spec is written for, and the results that hold under them."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tiletune.backends.iree.flags import read_flags
from tiletune.backends.iree.model.dispatches import flags_of
from tiletune.common.errors import InputError, NoResultError
from tiletune.db.models import ModelRecord, find_models
from tiletune.db.queries import find_best
from tiletune.db.records import Best
from tiletune.exports.request import ExportRequest
from tiletune.spaces.targets import Target


@dataclass(frozen=True, kw_only=True)
class SpecBasis:
    """The `results` of these `models` hold under `flags`, and `kept` is the user's own spec."""

    flags: tuple[str, ...]
    results: Sequence[Best] = ()
    models: Sequence[Path] = ()
    has_searched_flags: bool = False
    kept: str = ""
    notes: Sequence[str] = ()


def _describe(flags: Sequence[str]) -> str:
    return shlex.join(flags) or "no flags"


def chosen_build(request: ExportRequest, target: Target) -> SpecBasis:
    given = request.iree_flags
    wanted = None if given is None else list(read_flags(given, target))
    found = find_best(request.database, request.selection)
    by_origin = {each.setup.origin: each for each in found if each.setup.origin}
    if request.apply_to or not by_origin:
        return SpecBasis(flags=tuple(wanted or ()), results=found)
    stored = {
        origin: find_models(request.database, origin, each.setup.target.name)
        for origin, each in by_origin.items()
    }
    records = {origin: _record(origin, each, wanted, found) for origin, each in stored.items()}
    flags, kept = _shared(records)
    notes, results = [], []
    # What a flag search chose is in the records, and needs no entry.
    found = [each for each in found if "search" not in each.setup.problem.options]
    for best in (each for each in found if flags_of(each.setup.problem) == flags):
        left_out = records[best.setup.origin].left_out if best.setup.origin else {}
        if reason := left_out.get(str(best.setup.problem.options.get("dispatch"))):
            notes.append(f"Left out {best.setup.problem}: {reason}")
        else:
            results.append(best)
    others = {
        _describe(e.given_flags) for each in stored.values() for e in each if e.flags != flags
    }
    if wanted is None and others - {_describe(each.given_flags) for each in records.values()}:
        notes.append(
            f"This is the latest tuning, under {_describe(flags)}. --iree-flag picks another."
        )
    return SpecBasis(
        flags=tuple(flags),
        results=results,
        models=[Path(origin) for origin in records],
        has_searched_flags=any(each.flags != each.given_flags for each in records.values()),
        kept=kept,
        notes=notes,
    )


def _record(
    origin: str, stored: Sequence[ModelRecord], wanted: list[str] | None, found: Sequence[Best]
) -> ModelRecord:
    """The latest under the wanted flags, in any order, with or without those that were searched."""
    tuned_under = [flags_of(each.setup.problem) for each in found if each.setup.origin == origin]
    known = [*stored, *(ModelRecord(given_flags=each, flags=each) for each in tuned_under)]
    for record in known:
        if wanted is None or sorted(wanted) in (sorted(record.given_flags), sorted(record.flags)):
            if record.failure:
                raise NoResultError(f"The winners of {origin} break it. {record.failure}")
            return record
    listed = "; ".join(dict.fromkeys(_describe(each.flags) for each in known))
    raise NoResultError(
        f"{origin} was not tuned under {_describe(wanted or ())}, and a spec holds only under its "
        f"own flags. It was tuned under: {listed}."
    )


def _shared(records: dict[str, ModelRecord]) -> tuple[list[str], str]:
    first, *others = records.values()
    if any((each.flags, each.kept) != (first.flags, first.kept) for each in others):
        raise InputError(
            "A spec is for one set of flags and one spec of yours, and these models differ in "
            f"them. Name one of: {', '.join(records)}."
        )
    return first.flags, first.kept
