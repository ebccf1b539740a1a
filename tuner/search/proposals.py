"""Sets up the sampler of one search, with all that is known beforehand."""

import logging
from collections.abc import Sequence
from typing import Protocol

from tiletune.db.database import Database
from tiletune.db.records import Setup, Trial
from tiletune.search.settings import Settings
from tiletune.search.warm_start import find_related
from tiletune.spaces.config import Config
from tiletune.spaces.enumeration import LegalSet

log = logging.getLogger("tiletune")


class Proposals(Protocol):
    def ask(self) -> Config | None: ...

    def reserve(self, config: Config) -> None: ...

    def tell(self, trial: Trial) -> None: ...

    def skip(self, config: Config) -> None: ...

    def converged(self) -> bool: ...


class NoProposals:
    """For a loop that measures only the configs that it is given."""

    def ask(self) -> None:
        return None

    def reserve(self, config: Config) -> None:
        pass

    def tell(self, trial: Trial) -> None:
        pass

    def skip(self, config: Config) -> None:
        pass

    def converged(self) -> bool:
        return True


def start_sampler(
    database: Database, setup: Setup, settings: Settings, legal: LegalSet, starts: Sequence[Config]
) -> tuple[Proposals, tuple[str, ...]]:
    """Also returns a description of each earlier result that guides it."""
    from tiletune.sampling.proposer import Leads, Proposer

    objective = settings.ranked_by
    learns = settings.learns and legal.count > 1
    priors, other_shapes = find_related(database, setup, objective) if learns else ({}, [])
    if priors:
        others = f", and {len(priors) - 1} more" if len(priors) > 1 else ""
        log.info("Warm start from %s%s.", next(iter(priors)), others)
    shared_bytes = setup.target.max_shared_bytes
    leads = Leads(
        priors=[*priors.values()],
        shape=setup.problem.shape,
        other_shapes=other_shapes,
        starts=len(starts),
        limits={"shared_bytes": shared_bytes} if shared_bytes else {},
    )
    proposer = Proposer(
        legal, sampler=settings.sampler, seed=int(settings.seed), leads=leads, objective=objective
    )
    return proposer, tuple(priors)
