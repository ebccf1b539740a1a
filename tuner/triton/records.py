"""What the database says of one call: its own results, its Triton key's, and its kernel's."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

from tiletune.backends.interface import Device
from tiletune.backends.triton.workload import FOLLOWS, TritonWorkload
from tiletune.db.database import Database
from tiletune.db.lineages import finished_offers, lineage_setups
from tiletune.db.outcomes import Outcome, find_outcomes, harmful_configs
from tiletune.db.queries import latest_verdicts
from tiletune.db.records import Setup, StoredSetup, config_key
from tiletune.execution.groups import local_group
from tiletune.search.recall import Recalled, recall
from tiletune.search.settings import Settings
from tiletune.search.task import TuningTask
from tiletune.search.warm_start import likely_configs, same_kernel
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Status
from tiletune.triton import databases
from tiletune.workloads.triton_calls.choices import without


class CallRecords:
    """`own` has the workload's results. Only `peers` reads more as the database gains sizes.

    `harmful` are the keys of configs that faulted or wrote astray under this call's Triton key.
    Those that did so at other specialisations are taken out of `workload`, as are the `barred`.
    """

    def __init__(
        self, workload: TritonWorkload, device: Device, barred: Collection[str] = ()
    ) -> None:
        self.workload = replace(workload, choices=without(workload.choices, barred))
        self._device = device
        self.setup = replace(self._task().setup, source_hash=workload.source_hash)
        self.harmful: set[str] = set()
        self._leader: Config | None = None
        self.own = databases.read(self._read, Recalled())

    def _read(self, database: Database) -> Recalled:
        self._read_key(database)
        own = recall(database, self._task().identity)
        self.harmful |= harmful_configs(own.trials)
        return own

    def _task(self) -> TuningTask:
        return TuningTask(self.workload, local_group([self._device]), Settings())

    def _read_key(self, database: Database) -> None:
        """Triton's key leaves the specialisation out, so all of them share one config."""
        setup, choices = self.setup, self.workload.choices
        latest = {
            each.setup.variant: each.id
            for each in lineage_setups(database, setup.lineage)
            if each.setup.key == replace(setup, source_hash=each.setup.source_hash).key
            if each.setup.kernel_hash == setup.kernel_hash
        }
        if not (others := [id for variant, id in latest.items() if variant != setup.variant]):
            return
        # A key covers sizes that were never tried, so harm at one of them may recur at any. If all
        # did harm, that call was at fault, and this one is left to show what it does.
        harmful = harmful_configs(find_outcomes(database, others))
        if (safe := without(choices, harmful)).listed:
            choices, self.harmful = safe, harmful
            self.workload = replace(self.workload, choices=safe)
        offers, key = finished_offers(database, latest.values()), self.workload.key_mark
        for id, verdict in latest_verdicts(database, latest.values()).items():
            if any(key in each and FOLLOWS not in each for each in offers.get(id, ())):
                is_current = choices.offered <= set().union(*offers[id])
                if id in others and is_current and verdict.best_config in choices.space:
                    self._leader = verdict.best_config
                return

    def config_of_key(self, in_use: Config | None) -> Config | None:
        """What the key's other specialisations launch, in this process or else before it."""
        found = filter(None, (in_use, self._leader))
        return next((each for each in found if config_key(each) not in self.harmful), None)

    @property
    def last_offer(self) -> set[str]:
        return self.own.offers[-1] if self.own.offers else set()

    @property
    def dispute(self) -> str:
        """How the configs disagree, if they do and nothing has decided between them."""
        return self.own.unchecked if self.workload.dispute_mark in self.last_offer else ""

    @cached_property
    def peers(self) -> list[StoredSetup]:
        """The current setups of this source on this kind of device, at any size and dtype."""
        return databases.read(lambda database: same_kernel(database, self.setup), [])

    @cached_property
    def failures(self) -> list[Outcome]:
        """Those of the `peers`."""
        ids = [each.id for each in self.peers]
        return databases.read(lambda database: find_outcomes(database, ids), [])

    @cached_property
    def offered_at_other_sizes(self) -> list[set[str]]:
        setup = self.setup
        ids = [
            each.id
            for each in self.peers
            if each.setup.key != setup.key and each.setup.compiler == setup.compiler
            if each.setup.problem.family == setup.problem.family
        ]

        def read(database: Database) -> list[set[str]]:
            return [set().union(*each) for each in finished_offers(database, ids).values()]

        return databases.read(read, [])

    def passes_of(self, configs: Sequence[Config]) -> list[tuple[Setup, Config]]:
        """Among the `peers`."""
        setups = {each.id: each.setup for each in self.peers}
        found: list[Outcome] = databases.read(lambda db: find_outcomes(db, setups, configs), [])
        return [(setups[each.setup_id], each.config) for each in found if each.status is Status.OK]

    def predict(self) -> list[Config]:
        peers, space = self.peers, self.workload.choices.space
        return databases.read(lambda found: likely_configs(found, self.setup, space, peers), [])
