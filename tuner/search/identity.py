"""Decides which stored results answer today's question.

A formula for a launch can be any Python, and only its values tell whether it has changed. So each
trial is stored with a key of what it built, launched and checked. A stored setup is resumed if its
trials would get the same keys today. Otherwise a new setup begins, and makes it stale.
"""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property

from tiletune.backends.interface import Program
from tiletune.common.hashing import fingerprint
from tiletune.db.database import Database
from tiletune.db.lineages import KeyedTrial, keyed_trials, other_sources
from tiletune.db.records import Setup, config_key
from tiletune.spaces.config import Config
from tiletune.spaces.workload import Workload

log = logging.getLogger("tiletune")


@dataclass
class Identity:
    """Computes today's trial keys. `find` and `claim` ignore the `source_hash` of `setup`."""

    workload: Workload
    program: Program
    setup: Setup
    _keys: dict[str, str] = field(default_factory=dict, init=False)
    _admitted: dict[str, bool] = field(default_factory=dict, init=False)

    @cached_property
    def shared_hash(self) -> str:
        """What all of the trials have in common. For a user's kernel, this runs the reference."""
        program = self.program
        if self.setup.checked_against == "default" and program.default is not None:
            # The expected outputs are whatever the default config writes.
            return fingerprint(program.source_hash, program.plan_hash(program.default))
        return program.source_hash

    def admits(self, config: Config) -> bool:
        """The user may have narrowed the space since. What lies outside it cannot win."""
        name = config_key(config)
        if name not in self._admitted:
            self._admitted[name] = config == self.program.default or config in self.program.space
        return self._admitted[name]

    def trial_key(self, config: Config) -> str:
        name = config_key(config)
        if name not in self._keys:
            self._keys[name] = fingerprint(self.shared_hash, self.program.plan_hash(config))
        return self._keys[name]

    def find(self, database: Database) -> Setup:
        """The stored setup that a search would resume, or else the one that it would begin."""
        default = self.program.default
        # With the default's key in the hash, most changes to the launch give another setup, even in
        # a database that has never seen the old one.
        new_hash = self.shared_hash if default is None else self.trial_key(default)
        differing: dict[str, str] = {}
        for id, stored in other_sources(database, self.setup).items():
            admitted = self._admitted_trials(database, id)
            if changed := next(filter(self._has_changed, admitted), None):
                differing[stored.source_hash] = self.trial_key(changed.config)
            elif admitted:
                return replace(self.setup, source_hash=stored.source_hash)
        while new_hash in differing:
            new_hash = fingerprint(new_hash, differing[new_hash])
        return replace(self.setup, source_hash=new_hash)

    def claim(self, database: Database) -> Setup:
        """As `find`, for a search that is about to begin. Says so if that makes results stale."""
        setup = self.find(database)
        stored = {each.key: each.variant for each in other_sources(database, setup).values()}
        if setup.key not in stored and setup.variant in stored.values():
            log.info(
                "The source, launch or data of %s differ from those of its stored results, which "
                "are now stale.",
                setup.title,
            )
        return setup

    def matches(self, database: Database, setup_id: int) -> bool:
        """Whether the stored trials of a setup would get the same keys today."""
        admitted = self._admitted_trials(database, setup_id)
        return bool(admitted) and not any(map(self._has_changed, admitted))

    def _admitted_trials(self, database: Database, setup_id: int) -> list[KeyedTrial]:
        return [each for each in keyed_trials(database, setup_id) if self.admits(each.config)]

    def _has_changed(self, trial: KeyedTrial) -> bool:
        return trial.key != self.trial_key(trial.config)


def what_changed(stored: Setup, today: Setup) -> str:
    if stored.driver != today.driver:
        return "the driver"
    if stored.compiler != today.compiler:
        return "the compiler or its flags"
    if stored.target.compute_units != today.target.compute_units:
        return "the device's number of compute units"
    return "the source, launch, inputs, expected outputs or tolerance"
