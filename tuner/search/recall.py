"""Reads what a search would resume from, with no device and no write to the database."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tiletune.db.database import Database
from tiletune.db.lineages import finished_offers, lineage_setups
from tiletune.db.queries import latest_verdicts, setup_trials
from tiletune.db.records import Trial, Verdict
from tiletune.search.identity import Identity
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status


@dataclass(frozen=True)
class Recalled:
    """`trials` are those within today's space. `offers` are those of the finished runs."""

    trials: Sequence[Trial] = ()
    verdict: Verdict | None = None
    offers: Sequence[set[str]] = ()
    is_stale: bool = False

    @cached_property
    def offered(self) -> frozenset[str]:
        return frozenset().union(*self.offers)

    def find(self, config: Config | None) -> Trial | None:
        return next((each for each in self.trials if each.config == config), None)

    @cached_property
    def passed(self) -> list[Config]:
        """The fastest first."""
        passes = (each for each in self.trials if each.status is Status.OK)
        return [each.config for each in sorted(passes, key=lambda each: each.time_ms or 0.0)]

    @property
    def unchecked(self) -> str:
        return self.verdict.checks.unchecked if self.verdict and self.verdict.checks else ""

    @property
    def winner(self) -> Config | None:
        best = self.verdict.best_config if self.verdict else None
        return best if best in self.passed else None


def recall(database: Database, identity: Identity) -> Recalled:
    """It takes the same time however many other problems the database holds."""
    setup = identity.find(database)
    for stored in lineage_setups(database, setup.lineage):
        if stored.setup.key == setup.key:
            return Recalled(
                [e for e in setup_trials(database, stored.id) if identity.admits(e.config)],
                latest_verdicts(database, [stored.id]).get(stored.id),
                finished_offers(database, [stored.id]).get(stored.id, ()),
                stored.stale,
            )
    return Recalled()
