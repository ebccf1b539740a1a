"""Reads setups, runs, trials and winners."""

import glob
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from tiletune.common.errors import InputError
from tiletune.db import rows
from tiletune.db.database import Database
from tiletune.db.records import Best, Run, StoredSetup, StoredTrial, Trial, Verdict
from tiletune.db.schema import runs, setups, superseded, trials, verdicts
from tiletune.spaces.config import Config, Value
from tiletune.spaces.objective import LEAST_TIME, Objective, parse_objective
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import without_scalars

_is_stale = sa.exists().where(superseded.c.setup_id == setups.c.id)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which setups to look at.

    `workload` is a name, or the file that was tuned. `device`, `compiler` and `driver` match part
    of a name, and `variant` some of its words. `objective` chooses among a setup's winners, and
    without it each setup gives its latest.
    """

    workload: str | None = None
    shape: str | None = None
    dtype: str | None = None
    options: Mapping[str, Value] = field(default_factory=dict)
    variant: str | None = None
    backend: str | None = None
    device: str | None = None
    kind: str | None = None
    compiler: str | None = None
    driver: str | None = None
    target: str | None = None
    include_stale: bool = False
    objective: Objective | None = None


def find_setups(database: Database, selection: Selection) -> list[StoredSetup]:
    query = sa.select(setups, _is_stale.label("stale")).order_by(setups.c.id)
    if selection.workload is not None:
        is_named = sa.func.lower(setups.c.workload) == sa.func.lower(selection.workload)
        query = query.where(is_named | (setups.c.origin == os.path.realpath(selection.workload)))
    for name in ("shape", "dtype", "backend", "target"):
        if (wanted := getattr(selection, name)) is not None:
            query = query.where(sa.func.lower(setups.c[name]) == sa.func.lower(wanted))
    for name in ("device", "compiler", "driver"):
        if (part := getattr(selection, name)) is not None:
            query = query.where(setups.c[name].icontains(part, autoescape=True))
    if selection.kind is not None:
        query = query.where(setups.c.device_kind == selection.kind)
    if not selection.include_stale:
        query = query.where(~_is_stale)
    found = [
        StoredSetup(row.id, rows.read_setup(row), bool(row.stale), row.used_at)
        for row in database.fetch(query)
        if all(
            str(row.options.get(name)).lower() == str(wanted).lower()
            for name, wanted in selection.options.items()
        )
    ]
    return found if selection.variant is None else _pick_variant(found, selection.variant)


def _pick_variant(found: Sequence[StoredSetup], wanted: str) -> list[StoredSetup]:
    """Those whose variant has all of these words.

    A variant with no other words is the only match for its kernel, since nothing else could tell
    `f32` from `FAST=1 f32`.
    """
    words = set(wanted.split())

    def is_exact(stored: StoredSetup) -> bool:
        variant = stored.setup.variant
        return words in (set(variant.split()), set(without_scalars(variant).split()))

    named = {each.setup.problem.workload for each in found if is_exact(each)}
    return [
        each
        for each in found
        if is_exact(each)
        or (each.setup.problem.workload not in named and words <= set(each.setup.variant.split()))
    ]


def latest_among(database: Database, found: Sequence[StoredSetup]) -> list[StoredSetup]:
    """Those that no other one of them makes stale."""
    ids = [each.id for each in found]
    pairs = superseded.select().where(*(among(column, ids) for column in superseded.c))
    outdated = {row.setup_id for row in database.fetch(pairs)}
    return [each for each in found if each.id not in outdated]


def among(column: sa.ColumnElement[Any], found: Iterable[int]) -> sa.ColumnElement[bool]:
    # Written into the statement, since the number of bound values is limited.
    return column.in_(
        sa.bindparam(None, list(found), sa.Integer, expanding=True, literal_execute=True)
    )


def _by_id(database: Database, selection: Selection) -> dict[int, StoredSetup]:
    return {stored.id: stored for stored in find_setups(database, selection)}


def find_runs(database: Database, selection: Selection, id: int | None = None) -> list[Run]:
    found = _by_id(database, selection)
    measured = sa.select(sa.func.count()).where(trials.c.run_id == runs.c.id).scalar_subquery()
    query = sa.select(runs, measured.label("measured")).where(among(runs.c.setup_id, found))
    return [
        Run(
            setup=found[row.setup_id].setup,
            stale=found[row.setup_id].stale,
            **{key: value for key, value in row._asdict().items() if key != "uid"},
        )
        for row in database.fetch(query.where(_has_id(runs.c.id, id)).order_by(runs.c.id))
    ]


def find_run(database: Database, id: int | str) -> Run:
    everything = Selection(include_stale=True)
    for run in find_runs(database, everything, int(id)) if str(id).isdecimal() else ():
        return run
    raise InputError(f"There is no run {id}. `tiletune runs` lists them.")


def _has_id(column: sa.Column[Any], id: int | None) -> sa.ColumnElement[bool]:
    if id is None:
        return sa.true()
    return column == id if 0 < id < 2**31 else sa.false()


def _has_values(
    database: Database, column: sa.ColumnElement[Any], values: Config
) -> sa.ColumnElement[bool]:
    """Searches the JSON as text, which is several times quicker than parsing each row."""
    text = sa.cast(column, sa.Text)
    pairs = (json.dumps({name: value})[1:-1] for name, value in values.items())
    if database.engine.name == "sqlite":
        # Its LIKE ignores letter case, and is slower.
        matches = text.bool_op("GLOB")
        return sa.and_(sa.true(), *(matches(f"*{glob.escape(pair)}[,}}]*") for pair in pairs))
    either_end = (sa.or_(*(text.contains(p + end, autoescape=True) for end in ",}")) for p in pairs)
    return sa.and_(sa.true(), *either_end)


def find_trials(
    database: Database,
    selection: Selection,
    *,
    status: Status | None = None,
    config: Config | None = None,
    run: int | None = None,
    id: int | None = None,
    limit: int | None = None,
) -> list[StoredTrial]:
    found = _by_id(database, selection)
    query = trials.select().where(
        among(trials.c.setup_id, found),
        _has_id(trials.c.run_id, run),
        _has_id(trials.c.id, id),
        _has_values(database, trials.c.config, config or {}),
    )
    if status is not None:
        query = query.where(trials.c.status == status.value)
    return [
        StoredTrial(
            id=row.id,
            run_id=row.run_id,
            setup=found[row.setup_id].setup,
            stale=found[row.setup_id].stale,
            **rows.trial_fields(row),
        )
        for row in database.fetch(query.order_by(trials.c.id).limit(limit))
    ]


def setup_trials(database: Database, setup_id: int, *, until_run: int | None = None) -> list[Trial]:
    query = trials.select().where(trials.c.setup_id == setup_id).order_by(trials.c.id)
    if until_run is not None:
        query = query.where(trials.c.run_id <= until_run)
    return [Trial(**rows.trial_fields(row)) for row in database.fetch(query)]


def latest_verdicts(
    database: Database,
    setup_ids: Iterable[int],
    objective: Objective | None = LEAST_TIME,
    until: str | None = None,
) -> dict[int, Verdict]:
    """By setup, with the one that was decided last first. None stands for any objective."""
    query = sa.select(verdicts, runs.c.objective).join(runs, runs.c.id == verdicts.c.run_id)
    query = query.where(among(verdicts.c.setup_id, setup_ids))
    if objective:
        query = query.where(runs.c.objective == str(objective))
    if until:
        query = query.where(verdicts.c.decided_at <= until)
    latest: dict[int, Verdict] = {}
    for row in database.fetch(query.order_by(verdicts.c.decided_at.desc(), verdicts.c.id.desc())):
        if row.setup_id not in latest:
            latest[row.setup_id] = rows.read_verdict(row)
    return latest


def find_best(
    database: Database,
    selection: Selection,
    *,
    config: Config | None = None,
    run: Run | None = None,
) -> list[Best]:
    """With `config`, the best that has these values. With `run`, as things stood at its end."""
    found = _by_id(database, selection)
    decided = latest_verdicts(database, found, selection.objective, run.ended_at if run else None)
    wanted = (config or {}).items()
    latest = {id: each for id, each in decided.items() if wanted <= each.best_config.items()}
    others = found.keys() - latest.keys()
    if selection.objective:
        objectives = dict.fromkeys(others, selection.objective)
    else:
        stated = _last_objectives(database, others) | {i: e.objective for i, e in decided.items()}
        objectives = {id: parse_objective(stated[id]) for id in others if id in stated}
    by_metric = {id: each for id, each in objectives.items() if each != LEAST_TIME}
    leading = _leading_trials(database, by_metric, config or {})
    if selection.objective in (None, LEAST_TIME):
        # This also serves a setup whose last run named a metric that no trial has.
        leading |= _fastest_trials(database, others - leading.keys(), config or {})
    return [
        Best(
            setup_id=id,
            setup=stored.setup,
            stale=stored.stale,
            confirmed=id in latest,
            verdict=latest[id] if id in latest else leading[id],
        )
        for id, stored in found.items()
        if id in latest or id in leading
    ]


def _last_objectives(database: Database, setup_ids: Iterable[int]) -> dict[int, str]:
    query = sa.select(runs.c.setup_id, runs.c.objective).where(among(runs.c.setup_id, setup_ids))
    return {
        row.setup_id: row.objective for row in database.fetch(query.order_by(runs.c.started_at))
    }


def _leading_trials(
    database: Database, objectives: Mapping[int, Objective], config: Config
) -> dict[int, Verdict]:
    """By setup, the best trial by its objective. Of equals, the fastest."""
    leading = {}
    for id, objective in objectives.items():
        query = sa.select(trials.c.id, trials.c.time_ms, trials.c.metrics).where(
            trials.c.setup_id == id, _has_values(database, trials.c.config, config)
        )
        ranked = [
            (cost, row.time_ms, row.id)
            for row in database.fetch(query)
            if (cost := objective.cost(row.time_ms, row.metrics)) is not None
        ]
        if ranked:
            (row,) = database.fetch(trials.select().where(trials.c.id == min(ranked)[-1]))
            leading[id] = _unconfirmed(row, objective)
    return leading


def _unconfirmed(trial: sa.Row[Any], objective: Objective) -> Verdict:
    return Verdict(
        best_config=trial.config,
        best_ms=rows.time_of(trial),
        best_samples_ms=trial.samples_ms,
        best_metrics=trial.metrics,
        objective=str(objective),
    )


def _fastest_trials(database: Database, found: Iterable[int], config: Config) -> dict[int, Verdict]:
    rival = trials.alias("rival")
    fastest = (
        sa.select(rival.c.id)
        .where(rival.c.setup_id == setups.c.id, rival.c.status == Status.OK.value)
        .where(_has_values(database, rival.c.config, config))
        .order_by(rival.c.time_ms)
        .limit(1)
        .scalar_subquery()
    )
    winners = sa.select(fastest).select_from(setups).where(among(setups.c.id, found))
    return {
        row.setup_id: _unconfirmed(row, LEAST_TIME)
        for row in database.fetch(trials.select().where(trials.c.id.in_(winners)))
    }


def config_losses(
    database: Database, setup_id: int, objective: Objective
) -> list[tuple[Config, float | None]]:
    """Each config with a number whose ratios say how much worse it is, or None if it failed.

    Configs that passed and lack the metric are left out, and if none has it, all are.
    """
    if objective == LEAST_TIME:
        timed = sa.select(trials.c.config, trials.c.time_ms).where(trials.c.setup_id == setup_id)
        return [(row.config, row.time_ms) for row in database.fetch(timed.order_by(trials.c.id))]
    query = sa.select(trials.c.config, trials.c.time_ms, trials.c.metrics).order_by(trials.c.id)
    found = database.fetch(query.where(trials.c.setup_id == setup_id))
    values = [objective.value(row.time_ms, row.metrics) for row in found]
    if not (known := [each for each in values if each is not None]):
        return []
    loss = objective.loss_among(known)
    return [
        (row.config, None if value is None else loss(value))
        for row, value in zip(found, values, strict=True)
        if value is not None or row.time_ms is None
    ]


def count_passes(database: Database, setup_ids: Sequence[int]) -> dict[int, int]:
    """How many trials passed, for each of these setups that has any."""
    query = sa.select(trials.c.setup_id, sa.func.count().label("passes")).group_by("setup_id")
    passed = query.where(among(trials.c.setup_id, setup_ids), trials.c.status == Status.OK.value)
    found = database.fetch(passed)
    return {row.setup_id: row.passes for row in found}
