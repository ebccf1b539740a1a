"""Writes one run's results. Each trial is committed on its own, so a crash loses none."""

import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from tiletune.db import rows
from tiletune.db.database import Database
from tiletune.db.queries import latest_verdicts, setup_trials
from tiletune.db.records import Setup, Trial, Verdict, config_key, now
from tiletune.db.schema import runs, setups, trials, verdicts
from tiletune.spaces.config import Config
from tiletune.spaces.enumeration import LegalSet
from tiletune.spaces.objective import LEAST_TIME, Objective
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import without_scalars


def insert_new(
    connection: sa.Connection, table: sa.Table, values: Sequence[Mapping[str, Any]]
) -> None:
    """Skips rows that are there already, which makes every write safe to repeat."""
    dialect = postgresql if connection.dialect.name == "postgresql" else sqlite
    if values:
        connection.execute(dialect.insert(table).on_conflict_do_nothing(), values)


def register_setup(connection: sa.Connection, setup: Setup) -> int:
    """Finds or adds a setup, and makes it the current one of its lineage."""
    row = rows.setup_row(setup) | {"used_at": now()}
    insert_new(connection, setups, [row])
    if (plain := without_scalars(setup.variant)) != setup.variant:
        # A setup with no kernel hash names no scalars, and no migration can know them. It is taken
        # for an earlier one of this variant, so that it goes stale.
        unnamed = (setups.c.variant == plain) & (setups.c.kernel_hash == "")
        adopted = setups.update().where(unnamed, setups.c.lineage == setup.lineage)
        connection.execute(adopted.values(variant=setup.variant))
    update = setups.update().where(setups.c.key == setup.key).values(row)
    return int(connection.execute(update.returning(setups.c.id)).scalar_one())


def register_run(connection: sa.Connection, setup_id: int, uid: str, **details: object) -> int:
    row = {"version": version("tiletune"), "state": "unfinished", "started_at": now(), **details}
    insert_new(connection, runs, [{"uid": uid, "setup_id": setup_id, **row}])
    found = connection.execute(sa.select(runs.c.id).where(runs.c.uid == uid))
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
        details = {"sampler": sampler, "seed": seed, "budget": budget, "objective": str(objective)}
        self.setup_id = database.write(lambda connection: register_setup(connection, setup))
        self.run_id = database.write(
            lambda connection: register_run(connection, self.setup_id, uid, **details)
        )

    def earlier_trials(self) -> list[Trial]:
        return setup_trials(self._database, self.setup_id)

    def latest_verdict(self) -> Verdict | None:
        """The latest by this run's objective."""
        return latest_verdicts(self._database, [self.setup_id], self._objective).get(self.setup_id)

    def uphold(self, verdict: Verdict) -> None:
        """Makes a verdict that still stands the setup's latest, with these metrics."""
        if latest_verdicts(self._database, [self.setup_id], None).get(self.setup_id) != verdict:
            self.add_verdict(verdict)

    def update_metrics(self, changed: Sequence[Trial], redefined: Collection[str] = ()) -> None:
        """A winner by a metric that has been `redefined` is withdrawn."""
        same = (trials.c.setup_id == self.setup_id) & (trials.c.config_key == sa.bindparam("of"))
        values = [{"of": config_key(e.config), "metrics": dict(e.metrics)} for e in changed]
        outdated = [str(Objective(name, each)) for name in redefined for each in (False, True)]
        by_them = sa.select(runs.c.id).where(runs.c.objective.in_(outdated))
        won = (verdicts.c.setup_id == self.setup_id) & verdicts.c.run_id.in_(by_them)

        def update(connection: sa.Connection) -> None:
            connection.execute(trials.update().where(same), values)
            connection.execute(verdicts.delete().where(won))

        if values:
            self._database.write(update)

    def add_trial(self, trial: Trial) -> None:
        self._insert(trials, rows.trial_row(trial) | {"key": self._trial_key(trial.config)})

    def replace_failure(self, trial: Trial) -> None:
        """Stores a new outcome for a config that had failed."""
        update = self._replacement(trial).values(run_id=self.run_id)
        self._database.execute(update.where(trials.c.status != Status.OK.value))

    def _replacement(self, trial: Trial) -> sa.Update:
        same = trials.update().filter_by(
            setup_id=self.setup_id, config_key=config_key(trial.config)
        )
        return same.values(rows.trial_row(trial))

    def add_verdict(self, verdict: Verdict) -> None:
        self._insert(verdicts, rows.verdict_row(verdict) | {"decided_at": now()})

    def _insert(self, table: sa.Table, row: dict[str, Any]) -> None:
        row |= {"setup_id": self.setup_id, "run_id": self.run_id}
        self._database.write(lambda connection: insert_new(connection, table, [row]))

    def disqualify(self, trial: Trial) -> None:
        """Replaces a trial that had passed, and withdraws any verdict that it had won."""

        def replace(connection: sa.Connection) -> None:
            connection.execute(self._replacement(trial))
            earlier = verdicts.select().where(verdicts.c.setup_id == self.setup_id)
            won = [v.id for v in connection.execute(earlier) if v.best_config == trial.config]
            connection.execute(verdicts.delete().where(verdicts.c.id.in_(won)))

        self._database.write(replace)

    def discard_comparisons(self) -> None:
        """Deletes what rests on comparing outputs. Faults and stray writes hold for any answer."""
        void = [
            config_key(each.config)
            for each in self.earlier_trials()
            if each.status is Status.OK or (each.mismatch and each.mismatch.kind != "stray")
        ]
        self._database.execute(
            trials.delete().where(
                trials.c.setup_id == self.setup_id, trials.c.config_key.in_(void)
            ),
            verdicts.delete().where(verdicts.c.setup_id == self.setup_id),
        )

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
        self._database.execute(runs.update().filter_by(id=self.run_id).values(values))
