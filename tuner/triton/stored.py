"""What the database holds of one call, and of the same kernel's other calls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tiletune.backends.triton.workload import kernel_hash
from tiletune.db.database import Database
from tiletune.db.queries import Selection, find_best, find_runs, find_setups, setup_trials
from tiletune.db.records import Run, Setup, StoredSetup, Trial
from tiletune.search.warm_start import nearest_results
from tiletune.spaces.config import Config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.objective import LEAST_TIME
from tiletune.spaces.outcomes import Status
from tiletune.spaces.shapes import format_shape
from tiletune.spaces.space import Space

_RANKED = 8


@dataclass(frozen=True, kw_only=True)
class Stored:
    """`trials` are those within today's space. `runs` and `runs_of_other_sizes` have finished.

    `winner` has passed the finals. `peers` are all setups of this source on this kind of device.
    """

    trials: Sequence[Trial] = ()
    winner: Config | None = None
    is_stale: bool = False
    runs: Sequence[Run] = ()
    runs_of_other_sizes: Sequence[Run] = ()
    peers: Sequence[StoredSetup] = ()

    def with_status(self, status: Status) -> list[Trial]:
        return [each for each in self.trials if each.status is status]


def _is_other_size(setup: Setup, other: Setup) -> bool:
    return (
        len(other.problem.shape) == len(setup.problem.shape)
        and replace(other.problem, shape=setup.problem.shape) == setup.problem
    )


def read_stored(database: Database, setup: Setup, space: Space) -> Stored:
    name, key = setup.problem.workload, setup.key
    selection = Selection(workload=name, backend=setup.backend, include_stale=True)
    peers = [
        each
        for each in find_setups(database, selection)
        if (each.setup.device, kernel_hash(each.setup)) == (setup.device, kernel_hash(setup))
    ]
    at_this_shape = replace(
        selection, shape=format_shape(setup.problem.shape), objective=LEAST_TIME
    )
    own = next(
        (e for e in peers if e.setup.source_hash == setup.source_hash and e.setup.key == key), None
    )
    others = {
        each.id
        for each in peers
        if each is not own and not each.stale and _is_other_size(setup, each.setup)
        if each.setup.compiler == setup.compiler
    }
    runs = [each for each in find_runs(database, selection) if each.state == "finished"]
    stored = Stored(peers=peers, runs_of_other_sizes=[e for e in runs if e.setup_id in others])
    if own is None:
        return stored
    trials = [each for each in setup_trials(database, own.id) if each.config in space]
    passed = [each.config for each in trials if each.status is Status.OK]
    bests = (e for e in find_best(database, at_this_shape) if e.setup_id == own.id and e.confirmed)
    return replace(
        stored,
        trials=trials,
        winner=next(
            (e.verdict.best_config for e in bests if e.verdict.best_config in passed), None
        ),
        is_stale=own.stale,
        runs=[each for each in runs if each.setup_id == own.id],
    )


def predict(database: Database, setup: Setup, space: Space, stored: Stored) -> list[Config]:
    """Configs that passed at other sizes, or else for other dtypes. The likeliest is first."""
    from tiletune.sampling.across_shapes import likely_winners
    from tiletune.sampling.candidates import random_candidates
    from tiletune.sampling.features import Features

    rank = len(setup.problem.shape)
    peers = [each for each in stored.peers if not each.stale]
    alike = [each for each in peers if _is_other_size(setup, each.setup)]
    alike = alike or [each for each in peers if len(each.setup.problem.shape) == rank]
    if not (others := nearest_results(database, setup, alike)):
        return []
    legal, random = enumerate_legal(space), np.random.default_rng(0)
    features = Features(space, random_candidates(legal, random))
    codes = likely_winners(legal, features, setup.problem.shape, others, _RANKED, random)
    return [space.complete(legal.codec.decode(each)) for each in codes]
