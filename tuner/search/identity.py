"""Decides which stored results answer today's question.

A formula for a launch can be any Python, and only its values tell whether it has changed. So each
trial is stored with a key of what it built, launched and checked. A stored setup is resumed if its
trials would get the same keys today. Otherwise a new setup begins, and makes it stale.
"""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from tiletune.backends.interface import Program
from tiletune.common.hashing import fingerprint
from tiletune.db.database import Database
from tiletune.db.records import Setup, config_key
from tiletune.db.trial_keys import KeyedTrial, add_keys, keyed_trials, other_sources
from tiletune.spaces.config import Config
from tiletune.spaces.workload import Workload

if TYPE_CHECKING:
    from tiletune.workloads.first_release import FirstRelease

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
        return self._match(database)[0]

    def claim(self, database: Database) -> Setup:
        """As `find`, and gives keys to the trials that lack them."""
        setup, trials = self._match(database)
        if not trials and any(e.key != setup.key for e in other_sources(database, setup).values()):
            log.info(
                "The source, launch or data of %s differ from those of its stored results, which "
                "are now stale.",
                setup.title,
            )
        if keys := {each.id: self.trial_key(each.config) for each in trials if not each.key}:
            add_keys(database, keys)
        return setup

    def matches(self, database: Database, setup_id: int) -> bool | None:
        """Whether the stored trials of `setup` would get the same keys today.

        None for trials of tiletune 0.1.0 that cannot be shown to match. They have no keys, and
        that release's hash also changes with a comment or with the version of Python.
        """
        trials = keyed_trials(database, setup_id)
        admitted = [each for each in trials if self.admits(each.config)]
        is_current = bool(admitted) and all(
            self._is_current(each, self.setup.source_hash) for each in admitted
        )
        if any(each.key for each in trials):
            return is_current
        return True if is_current and not self._first_release.leaves_doubt else None

    @cached_property
    def _first_release(self) -> "FirstRelease":
        from tiletune.workloads.first_release import FirstRelease

        return FirstRelease(self.workload, self.program, self.setup)

    def _match(self, database: Database) -> tuple[Setup, list[KeyedTrial]]:
        """The setup, and those of its stored trials that are in today's space."""
        default = self.program.default
        # With the default's key in the hash, most changes to the launch give another setup, even in
        # a database that has never seen the old one.
        new_hash = self.shared_hash if default is None else self.trial_key(default)
        differing: dict[str, str] = {}
        for id, stored in other_sources(database, self.setup).items():
            source_hash, trials = stored.source_hash, keyed_trials(database, id)
            admitted = [each for each in trials if self.admits(each.config)]
            changed = next((e for e in admitted if not self._is_current(e, source_hash)), None)
            if changed:
                differing[source_hash] = self.trial_key(changed.config)
            elif any(map(self._is_evidence, admitted)):
                return replace(self.setup, source_hash=source_hash), admitted
        while new_hash in differing:
            new_hash = fingerprint(new_hash, differing[new_hash])
        return replace(self.setup, source_hash=new_hash), []

    def _is_current(self, trial: KeyedTrial, source_hash: str) -> bool:
        if trial.key:
            return trial.key == self.trial_key(trial.config)
        config, program = trial.config, self.program
        # The old hash left out the parameters, and one of them may have been dropped since.
        has_same_names = config == program.default or config == program.space.complete(config)
        return has_same_names and self._first_release.stands_for(source_hash)

    def _is_evidence(self, trial: KeyedTrial) -> bool:
        """Whether a stored trial counts when matching a setup.

        A winner of the first release is checked again before it is used, but a failure never would
        be.
        """
        return bool(trial.key or trial.time_ms) or not self._first_release.leaves_doubt
