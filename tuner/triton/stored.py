"""What the database holds of one call, and of the same kernel's other calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tiletune.backends.interface import Device
from tiletune.backends.triton.workload import FOLLOWS, TritonWorkload, kernel_hash
from tiletune.db.database import Database
from tiletune.db.lineages import finished_offers, latest_verdicts, lineage_setups
from tiletune.db.outcomes import Outcome, find_outcomes, is_dangerous
from tiletune.db.queries import Selection, find_setups, setup_trials
from tiletune.db.records import Setup, StoredSetup, Trial, Verdict, config_key
from tiletune.execution.groups import local_group
from tiletune.search.settings import Settings
from tiletune.search.task import TuningTask
from tiletune.search.warm_start import nearest_results
from tiletune.spaces.config import Config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.outcomes import Status
from tiletune.triton import databases
from tiletune.workloads.triton_calls.choices import without

_RANKED = 8


@dataclass(frozen=True, kw_only=True)
class Stored:
    """One setup. `trials` are those within today's space, and `offers` of finished searches."""

    trials: Sequence[Trial] = ()
    verdict: Verdict | None = None
    is_stale: bool = False
    offers: Sequence[set[str]] = ()

    @cached_property
    def offered(self) -> frozenset[str]:
        return frozenset().union(*self.offers)

    @property
    def last_offer(self) -> set[str]:
        return self.offers[-1] if self.offers else set()

    def with_status(self, status: Status) -> list[Trial]:
        return [each for each in self.trials if each.status is status]

    def find(self, config: Config | None) -> Trial | None:
        return next((each for each in self.trials if each.config == config), None)

    @cached_property
    def passed(self) -> list[Config]:
        return [each.config for each in self.with_status(Status.OK)]

    @property
    def unchecked(self) -> str:
        return self.verdict.checks.unchecked if self.verdict and self.verdict.checks else ""

    @property
    def winner(self) -> Config | None:
        """It has passed the finals."""
        best = self.verdict.best_config if self.verdict else None
        return best if best in self.passed else None


@dataclass(frozen=True, kw_only=True)
class Peers:
    """The current setups of this source on this kind of device, at any size."""

    setups: Sequence[StoredSetup] = ()
    failures: Sequence[Outcome] = ()
    offered_at_other_sizes: Mapping[int, frozenset[str]] = field(default_factory=dict)


class Records:
    """`own` has the workload's results.

    `leader` has those that decided this call's Triton key, if another specialisation's did.
    `harmful` are the keys of configs that faulted or wrote astray under that key. Only
    `peers` and `predict` read more of the database as it gains sizes.
    """

    def __init__(self, workload: TritonWorkload, device: Device) -> None:
        self.workload = workload
        setup = TuningTask(workload, local_group([device]), Settings()).setup
        self.setup = replace(setup, source_hash=workload.source_hash)
        self.own, self.leader = Stored(), Stored()
        self.harmful: set[str] = set()
        with databases.reading() as database:
            if database:
                self._read(database)

    def _read(self, database: Database) -> None:
        source = self.workload.signature.source_hash
        siblings = {
            each.id: each
            for each in lineage_setups(database, self.setup.lineage)
            if each.setup.key == replace(self.setup, source_hash=each.setup.source_hash).key
            if kernel_hash(each.setup) == source
        }
        if not siblings:
            return
        ids = {each.setup.source_hash: id for id, each in siblings.items()}
        offers, verdicts = finished_offers(database, siblings), latest_verdicts(database, siblings)

        latest = {each.setup.variant: id for id, each in siblings.items()}
        self._leave_out_harmful(database, [i for v, i in latest.items() if v != self.setup.variant])

        def read(id: int | None) -> Stored:
            if id is None:
                return Stored()
            space = self.workload.choices.space
            return Stored(
                trials=[each for each in setup_trials(database, id) if each.config in space],
                verdict=verdicts.get(id),
                is_stale=siblings[id].stale,
                offers=offers.get(id, ()),
            )

        self.own = read(ids.get(self.workload.source_hash))
        self.harmful |= {config_key(each.config) for each in self.own.trials if is_dangerous(each)}
        key = self.workload.key_mark
        leading = (
            id
            for id in verdicts
            if id in latest.values()
            and any(key in each and FOLLOWS not in each for each in offers.get(id, ()))
        )
        leader = next(leading, None)
        if leader is not None and siblings[leader].setup.variant != self.setup.variant:
            self.leader = read(leader)

    def _leave_out_harmful(self, database: Database, others: Sequence[int]) -> None:
        """A key covers sizes that were never tried, so harm at one of them may recur at any."""
        failures = find_outcomes(database, others) if others else []
        harmful = {config_key(each.config) for each in failures if is_dangerous(each)}
        # If all did harm, that call was at fault, and this one is left to show what it does.
        if (choices := without(self.workload.choices, harmful)).listed:
            self.workload, self.harmful = replace(self.workload, choices=choices), harmful

    @property
    def dispute(self) -> str:
        """How the configs disagree, if they do and nothing has decided between them."""
        return self.own.unchecked if self.workload.dispute_mark in self.own.last_offer else ""

    @cached_property
    def peers(self) -> Peers:
        setup = self.setup
        with databases.reading() as database:
            if database:
                selection = Selection(workload=setup.problem.workload, backend=setup.backend)
                setups = [
                    each
                    for each in find_setups(database, selection)
                    if each.setup.device == setup.device
                    if kernel_hash(each.setup) == kernel_hash(setup)
                ]
                others = [
                    each.id
                    for each in setups
                    if each.setup.key != setup.key and each.setup.compiler == setup.compiler
                    if _is_other_size(setup, each.setup)
                ]
                offers = finished_offers(database, others)
                return Peers(
                    setups=setups,
                    failures=find_outcomes(database, [each.id for each in setups]),
                    offered_at_other_sizes={i: frozenset().union(*e) for i, e in offers.items()},
                )
        return Peers()

    def predict(self) -> list[Config]:
        """Configs that passed at other sizes, or else for other dtypes. The likeliest is first."""
        from tiletune.sampling.across_shapes import likely_winners
        from tiletune.sampling.candidates import random_candidates
        from tiletune.sampling.features import Features

        setup, space, peers = self.setup, self.workload.choices.space, self.peers.setups
        shape, others = setup.problem.shape, []
        alike = [each for each in peers if _is_other_size(setup, each.setup)]
        alike = alike or [each for each in peers if len(each.setup.problem.shape) == len(shape)]
        with databases.reading() as database:
            others = nearest_results(database, setup, alike) if database else []
        if not others:
            return []
        legal, random = enumerate_legal(space), np.random.default_rng(0)
        features = Features(space, random_candidates(legal, random))
        codes = likely_winners(legal, features, shape, others, _RANKED, random)
        return [space.complete(legal.codec.decode(each)) for each in codes]


def _is_other_size(setup: Setup, other: Setup) -> bool:
    return (
        len(other.problem.shape) == len(setup.problem.shape)
        and replace(other.problem, shape=setup.problem.shape) == setup.problem
    )
