"""Writes one run's results. Each trial is committed on its own, so a crash loses none."""

import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from tiletune.db import rows, schema
from tiletune.db.database import Database
from tiletune.db.queries import VERDICTS, setup_trials
from tiletune.db.records import Setup, Trial, Verdict, config_key, now
from tiletune.spaces.config import Config
from tiletune.spaces.enumeration import LegalSet
from tiletune.spaces.objective import LEAST_TIME, Objective
from tiletune.spaces.outcomes import Status


def insert_new(
    connection: sa.Connection, table: sa.Table, values: Sequence[Mapping[str, Any]]
) -> None:
    """Skips rows that are there already, which makes every write safe to repeat."""
    dialect = postgresql if connection.dialect.name == "postgresql" else sqlite
    if values:
        connection.execute(dialect.insert(table).on_conflict_do_nothing(), values)


def register_setup(connection: sa.Connection, setup: Setup) -> int:
    """Finds or adds a setup, and makes it the current one of its lineage."""
    setups, row = schema.setups, rows.setup_row(setup) | {"used_at": now()}
    insert_new(connection, setups, [row])
    update = setups.update().where(setups.c.key == setup.key).values(row)
    return int(connection.execute(update.returning(setups.c.id)).scalar_one())


def register_run(
    connection: sa.Connection, setup_id: int, uid: str, **details: str | int | None
) -> int:
    row = {"version": version("tiletune"), "state": "unfinished", "started_at": now(), **details}
    insert_new(connection, schema.runs, [{"uid": uid, "setup_id": setup_id, **row}])
    found = connection.execute(sa.select(schema.runs.c.id).where(schema.runs.c.uid == uid))
    return int(found.scalar_one())


class RunWriter:
    """`trial_key` gives the hash of what a config builds, launches and checks."""

    def __init__(
        self,
        database: Database,
        setup: Setup,
        *,
        sampler: str,
        seed: int,
        budget: int | None,
        objective: Objective = LEAST_TIME,
        trial_key: Callable[[Config], str] = lambda config: "",
    ) -> None:
        self._trial_key = trial_key
        self._database, self._objective = database, objective
        uid = uuid.uuid4().hex
        self.setup_id = database.write(lambda connection: register_setup(connection, setup))
        self.run_id = database.write(
            lambda connection: register_run(
                connection,
                self.setup_id,
                uid,
                sampler=sampler,
                seed=seed,
                budget=budget,
                objective=str(objective),
            )
        )

    def earlier_trials(self) -> list[Trial]:
        return setup_trials(self._database, self.setup_id)

    def latest_verdict(self) -> Verdict | None:
        """The latest by this run's objective."""
        row = self._latest(schema.runs.c.objective == str(self._objective))
        return None if row is None else rows.read_verdict(row)

    def _latest(self, *conditions: sa.ColumnElement[bool]) -> sa.Row[Any] | None:
        query = VERDICTS.where(schema.verdicts.c.setup_id == self.setup_id, *conditions)
        latest = query.order_by(schema.verdicts.c.decided_at.desc()).limit(1)
        return self._database.read(lambda connection: connection.execute(latest).first())

    def uphold(self, verdict: Verdict) -> None:
        """Makes a verdict that still stands the setup's latest, with these metrics."""
        row = self._latest()
        if row is None or rows.read_verdict(row) != verdict:
            self.add_verdict(verdict)

    def update_metrics(self, changed: Sequence[Trial], redefined: Collection[str] = ()) -> None:
        """A winner by a metric that has been `redefined` is withdrawn."""
        trials, verdicts = schema.trials, schema.verdicts
        same = (trials.c.setup_id == self.setup_id) & (trials.c.config_key == sa.bindparam("of"))
        values = [{"of": config_key(e.config), "metrics": dict(e.metrics)} for e in changed]
        outdated = [str(Objective(name, each)) for name in redefined for each in (False, True)]
        by_them = sa.select(schema.runs.c.id).where(schema.runs.c.objective.in_(outdated))
        won = (verdicts.c.setup_id == self.setup_id) & verdicts.c.run_id.in_(by_them)

        def update(connection: sa.Connection) -> None:
            connection.execute(trials.update().where(same), values)
            connection.execute(verdicts.delete().where(won))

        if values:
            self._database.write(update)

    def add_trial(self, trial: Trial) -> None:
        self._insert(schema.trials, rows.trial_row(trial) | {"key": self._trial_key(trial.config)})

    def replace_failure(self, trial: Trial) -> None:
        """Stores a new outcome for a config that had failed."""
        trials, row = schema.trials, rows.trial_row(trial) | {"run_id": self.run_id}
        same = (trials.c.setup_id == self.setup_id) & (trials.c.config_key == row["config_key"])
        update = trials.update().where(same & (trials.c.status != Status.OK.value)).values(row)
        self._database.write(lambda connection: connection.execute(update))

    def add_verdict(self, verdict: Verdict) -> None:
        self._insert(schema.verdicts, rows.verdict_row(verdict) | {"decided_at": now()})

    def _insert(self, table: sa.Table, row: dict[str, Any]) -> None:
        row |= {"setup_id": self.setup_id, "run_id": self.run_id}
        self._database.write(lambda connection: insert_new(connection, table, [row]))

    def disqualify(self, trial: Trial) -> None:
        """Replaces a trial that had passed, and withdraws any verdict that it had won."""
        trials, verdicts, row = schema.trials, schema.verdicts, rows.trial_row(trial)

        def replace(connection: sa.Connection) -> None:
            same = (trials.c.setup_id == self.setup_id) & (trials.c.config_key == row["config_key"])
            connection.execute(trials.update().where(same).values(row))
            earlier = verdicts.select().where(verdicts.c.setup_id == self.setup_id)
            won = [v.id for v in connection.execute(earlier) if v.best_config == trial.config]
            connection.execute(verdicts.delete().where(verdicts.c.id.in_(won)))

        self._database.write(replace)

    def discard_comparisons(self) -> None:
        """Deletes what rests on comparing outputs. Faults and stray writes hold for any answer."""
        trials, verdicts = schema.trials, schema.verdicts
        void = [
            config_key(each.config)
            for each in self.earlier_trials()
            if each.status is Status.OK or (each.mismatch and each.mismatch.kind != "stray")
        ]

        def delete(connection: sa.Connection) -> None:
            own = trials.delete().where(trials.c.setup_id == self.setup_id)
            connection.execute(own.where(trials.c.config_key.in_(void)))
            connection.execute(verdicts.delete().where(verdicts.c.setup_id == self.setup_id))

        self._database.write(delete)

    def describe_space(self, legal: LegalSet, offered: Sequence[str] = ()) -> None:
        rules = {
            rule.name: {"reason": rule.reason, "refused": legal.refused[rule.name]}
            for rule in legal.space.rules
        }
        sizes = {"total": legal.space.total, "legal": legal.count, "exact": legal.exact}
        self._update_run(space=sizes | {"rules": rules} | ({"offered": offered} if offered else {}))

    def describe_conditions(self, conditions: Sequence[Mapping[str, Any]]) -> None:
        self._update_run(conditions=list(conditions))

    def end(self, state: str) -> None:
        self._update_run(state=state, ended_at=now())

    def _update_run(self, **values: Any) -> None:
        update = schema.runs.update().where(schema.runs.c.id == self.run_id).values(values)
        self._database.write(lambda connection: connection.execute(update))
