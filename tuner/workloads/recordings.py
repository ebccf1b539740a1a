"""Moves recordings into the database, and out of it to be replayed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tiletune.backends.replay.reading import load
from tiletune.backends.replay.recording import UNKNOWN_TARGET, Recording, Row, TableHints
from tiletune.common.errors import InputError
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.db.queries import Selection, find_best, find_setups, setup_trials
from tiletune.db.records import Setup, Trial
from tiletune.spaces.config import Value
from tiletune.spaces.objective import TIME_METRIC
from tiletune.spaces.shapes import Shape, format_shape


def read_with_hints(path: Path, shape: Shape | None, hints: Mapping[str, Value]) -> list[Recording]:
    """The hints become options of each problem, so that the table is read the same way again."""
    found = load(path, shape, TableHints(**{name: str(value) for name, value in hints.items()}))
    return [
        replace(each, problem=replace(each.problem, options={**each.problem.options, **hints}))
        for each in found
    ]


def imported_setup(recording: Recording) -> Setup:
    return Setup(
        problem=recording.problem,
        backend="replay",
        device=recording.device_name,
        device_kind="imported",
        target=UNKNOWN_TARGET,
        driver=recording.tool,
        compiler="recorded",
        source_hash=recording.content_hash,
        timing="recorded",
        parameters=recording.space.searched_names,
        origin=recording.origin,
        checked_against=recording.checked_against,
        variant=recording.variant,
    )


def imported_trials(recording: Recording) -> list[Trial]:
    return [Trial(**vars(row)) for row in (*recording.by_key.values(), *recording.partial_rows)]


def _row(trial: Trial) -> Row:
    return Row(
        config=trial.config,
        status=trial.status,
        time_ms=trial.time_ms,
        metrics=trial.metrics,
        resources=trial.resources,
        log=trial.log,
    )


def stored_recordings(name: str, shape: Shape | None, db: Location) -> Sequence[Recording]:
    """What the database holds of a workload, imported or measured, on each device."""
    selection = Selection(workload=name, shape=format_shape(shape) if shape else None)
    with Database(db) as database:
        objectives = {e.setup_id: e.verdict.objective for e in find_best(database, selection)}
        recordings = [
            Recording(
                problem=stored.setup.problem,
                variant=stored.setup.variant,
                device_name=stored.setup.device,
                rows=[_row(each) for each in setup_trials(database, stored.id)],
                origin=stored.setup.origin or database.name,
                tool=stored.setup.driver,
                checked_against="unchecked" if stored.setup.is_unchecked else "recording",
                stated_objective=objectives.get(stored.id, TIME_METRIC),
            )
            for stored in find_setups(database, selection)
            if stored.setup.device_kind != "replayed"
        ]
    if not any(each.rows for each in recordings):
        raise InputError(f"{name!r} is neither a file nor a workload with results to replay.")
    return [each for each in recordings if each.rows]
