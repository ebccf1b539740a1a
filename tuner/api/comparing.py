"""`compare`: two runs, devices or compilers, problem by problem."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

from tiletune.common.display import Listing, Shown
from tiletune.common.errors import InputError, NoResultError, choose
from tiletune.common.passwords import without_passwords
from tiletune.db import queries
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.db.filters import Filters, select
from tiletune.db.records import Setup, Verdict
from tiletune.execution.estimates import margin_of
from tiletune.spaces.config import parse_assignments
from tiletune.spaces.objective import LEAST_TIME
from tiletune.spaces.workload import without_scalars

Side = int | str | Mapping[str, Any]

_KEYS = ("run", "db", "device", "compiler", "driver", "backend", "target")


@dataclass(frozen=True)
class Contender(Shown):
    """`verdict` is None where no config passed."""

    setup: Setup
    verdict: Verdict | None


_ByLineage = dict[tuple[str, str], Contender]


@dataclass(frozen=True, kw_only=True)
class Comparison(Shown):
    """`ratio` is the second side's time over the first's, and `interval` its 95% interval.

    `outcome` is `faster`, `same`, `slower`, `broken` or `mended`.
    """

    first: Contender
    second: Contender
    ratio: float | None
    interval: tuple[float, float] | None
    outcome: str

    @property
    def is_regression(self) -> bool:
        return self.outcome in ("slower", "broken")

    def _row(self) -> Mapping[str, object]:
        row: dict[str, object] = {"problem": self.first.setup.title}
        for name, side in (("first", self.first), ("second", self.second)):
            row[name] = side.setup.cells["device"]
            row[f"{name}_ms"] = side.verdict and side.verdict.best_ms
        return row | {"ratio": self.ratio, "outcome": self.outcome}


def compare(
    first: Side,
    second: Side,
    *,
    workload: str | None = None,
    threshold: float = 0.05,
    db: Location = None,
    **filters: Unpack[Filters],
) -> Listing[Comparison]:
    """Sets the winners of the problems that both sides have side by side.

    A side is a run's number, or names `run`, `db`, `device`, `compiler`, `driver`, `backend` or
    `target`. The sides were not timed together, so a change counts only where its whole interval
    is more than `threshold` away from 1. The filters are those of `best`.
    """
    if not 0 <= threshold < 100:
        raise InputError(f"threshold is a share, such as 0.05, and not {threshold}.")
    selection = replace(select(workload, filters), include_stale=True)
    ours, theirs = (_contenders(side, selection, db) for side in (first, second))
    pairs = [pair for key in ours if key in theirs for pair in _pairs(ours[key], theirs[key])]
    if not pairs:
        raise NoResultError("The two sides have no problem in common.")
    return Listing(_compare(*pair, threshold) for pair in pairs)


def _read_side(side: Side) -> dict[str, str]:
    text = str(side).strip()
    try:
        if not isinstance(side, Mapping):
            key = "run" if text.isdecimal() else "device"
            side = parse_assignments(text) if "=" in text else {key: text}
        return {choose("key of a side", key, _KEYS): str(value) for key, value in side.items()}
    except InputError:
        if without_passwords(text) == text:
            raise
        # The error names a piece of the side, and a piece of a password cannot be recognised.
        raise InputError(
            f"A side is KEY=VALUE,... with the keys {', '.join(_KEYS)}, and a comma in a URL "
            f"is written %2C. Cannot read the side {text!r}."
        ) from None


def _contenders(side: Side, selection: queries.Selection, db: Location) -> dict[str, _ByLineage]:
    """By problem, then lineage and variant. Of such setups, the one used last stands."""
    given = _read_side(side)
    found: dict[str, _ByLineage] = {}
    with Database(given.pop("db", db)) as database:
        run = queries.find_run(database, given.pop("run")) if "run" in given else None
        narrowed = replace(selection, **given)  # type: ignore[arg-type]
        # The winners' times are compared, so by default they are the winners by time.
        objective = selection.objective or LEAST_TIME
        narrowed = replace(narrowed, objective=objective)
        winners = {e.setup_id: e.verdict for e in queries.find_best(database, narrowed, run=run)}
        setups = [
            each
            for each in queries.find_setups(database, narrowed)
            if run is None or run.setup.key == each.setup.key
        ]
        for stored in sorted(queries.latest_among(database, setups), key=lambda e: e.used_at):
            setup = stored.setup
            of_problem = found.setdefault(str(setup.problem), {})
            of_problem[setup.lineage, setup.variant] = Contender(setup, winners.get(stored.id))
    if not found:
        raise InputError(f"No result matches the side {str(side).strip()!r}.")
    return found


def _pairs(ours: _ByLineage, theirs: _ByLineage) -> list[tuple[Contender, Contender]]:
    """Where a side has several devices or variants, each is held against itself.

    A result that names no variant, as an import may not, is held against all of them.
    """
    if len(ours) == len(theirs) == 1:
        return [(*ours.values(), *theirs.values())]  # type: ignore[list-item]
    if shared := [lineage for lineage in ours if lineage in theirs]:
        return [(ours[lineage], theirs[lineage]) for lineage in shared]
    return [
        (first, second)
        for first in ours.values()
        for second in theirs.values()
        if _may_be_one(first.setup.variant, second.setup.variant)
    ]


def _may_be_one(*variants: str) -> bool:
    shorter, longer = sorted(variants, key=len)
    return shorter in ("", longer, without_scalars(longer))


def _compare(first: Contender, second: Contender, threshold: float) -> Comparison:
    before, after = first.verdict, second.verdict
    if not (before and after):
        outcome = "broken" if before else "mended" if after else "same"
        return Comparison(first=first, second=second, ratio=None, interval=None, outcome=outcome)
    ratio = after.best_ms / before.best_ms
    margin = math.hypot(margin_of(before.best_samples_ms), margin_of(after.best_samples_ms))
    low, high = ratio / math.exp(margin), ratio * math.exp(margin)
    outcome = (
        "slower" if low > 1 + threshold else "faster" if high < 1 / (1 + threshold) else "same"
    )
    return Comparison(
        first=first, second=second, ratio=ratio, interval=(low, high), outcome=outcome
    )
