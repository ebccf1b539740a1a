"""`import`, and the replay of what was imported."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tiletune.backends.replay import reading
from tiletune.backends.replay.recording import UNKNOWN_TARGET, Recording, Row
from tiletune.common.errors import InputError
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.db.imports import add_imported
from tiletune.db.queries import Selection, find_setups, setup_trials
from tiletune.db.records import Setup, Trial
from tiletune.spaces.shapes import Shape, format_shape


@dataclass(frozen=True, kw_only=True)
class Imported:
    """One problem on one device. `added` is 0 if the database had these results already."""

    setup: Setup
    configs: int
    failures: int
    best_ms: float | None
    added: int


def import_results(
    *files: str | os.PathLike[str],
    workload: str | None = None,
    device: str | None = None,
    db: Location = None,
) -> list[Imported]:
    """Stores Kernel Tuner caches, T4 and KTT files, and tables. If one is bad, none is stored.

    `workload` and `device` replace the names that the files give.
    """
    recordings = [
        replace(
            each,
            problem=replace(each.problem, workload=workload or each.problem.workload),
            device_name=device or each.device_name,
        )
        for file in files
        for each in reading.load(Path(file))
    ]
    results = [(_setup(each), _trials(each)) for each in recordings]
    with Database(db, create=True) as database:
        counts = add_imported(database, results)
    return [
        Imported(
            setup=setup,
            configs=len(trials),
            failures=sum(trial.time_ms is None for trial in trials),
            best_ms=min((trial.time_ms for trial in trials if trial.time_ms), default=None),
            added=added,
        )
        for (setup, trials), added in zip(results, counts, strict=True)
    ]


def _setup(recording: Recording) -> Setup:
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
        checked_against="recording",
        variant=recording.variant,
    )


def _trials(recording: Recording) -> list[Trial]:
    return [Trial(**vars(row)) for row in (*recording.by_key.values(), *recording.partial_rows)]


def stored_recordings(name: str, shape: Shape | None, db: Location) -> Sequence[Recording]:
    """What the database holds of a workload, imported or measured, on each device."""
    selection = Selection(workload=name, shape=format_shape(shape) if shape else None)
    with Database(db) as database:
        recordings = [
            Recording(
                problem=stored.setup.problem,
                variant=stored.setup.variant,
                device_name=stored.setup.device,
                rows=[
                    Row(config=each.config, status=each.status, time_ms=each.time_ms, log=each.log)
                    for each in setup_trials(database, stored.id)
                ],
                origin=stored.setup.origin or database.name,
                tool=stored.setup.driver,
            )
            for stored in find_setups(database, selection)
            if stored.setup.device_kind != "replayed"
        ]
    if not any(each.rows for each in recordings):
        raise InputError(f"{name!r} is neither a file nor a workload with results to replay.")
    return [each for each in recordings if each.rows]
