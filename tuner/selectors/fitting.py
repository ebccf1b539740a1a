"""Fits a selector to each workload's results on each device."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from tiletune.backends import load_backend
from tiletune.common.errors import InputError, NoResultError, UnavailableError
from tiletune.db.as_json import setup_json
from tiletune.db.database import Database
from tiletune.db.queries import Selection, find_best
from tiletune.db.records import Best
from tiletune.db.selectors import find_selector, store_selector
from tiletune.execution.devices import discover
from tiletune.execution.executor import DeviceGroup, local_group
from tiletune.search.planning import open_device_groups
from tiletune.search.settings import Settings
from tiletune.search.task import TuningTask
from tiletune.selectors.families import Family, find_families
from tiletune.selectors.guards import Guards, allows
from tiletune.selectors.revising import track_record, with_todays_rules, without_failures
from tiletune.selectors.selector import Option, Selector
from tiletune.selectors.table import Table, TunedShape, measure_table
from tiletune.selectors.tree import renumbered
from tiletune.spaces.config import COMPILERS_CHOICE, Config, is_compilers_choice
from tiletune.spaces.workload import Workload
from tiletune.workloads.loading import (
    WorkloadLike,
    load_workloads,
    rebuild_workload,
)

log = logging.getLogger("tiletune")

MAX_CONFIGS, DEPTH = 8, 3
# The table has this many columns for each config that may be chosen.
_CANDIDATES_A_CONFIG = 4
_USES_THE_DEVICE = (
    "This export is going to use the device: the defaults of %s are not fitted to today's winners, "
    "which must first be timed at each of %d shapes. After `tiletune defaults`, exports need no "
    "device."
)


def first_workload(given: WorkloadLike) -> Workload:
    return load_workloads(given)[0].runnable()


def keep_exportable(given: WorkloadLike, workload: Workload, settings: Settings) -> None:
    """After a user's kernel was tuned, stores what an export will need once it is not at hand.

    A stored selector gets today's rules. A single shape gets a selector, which measures nothing.
    """
    with Database(settings.db) as database:
        fitter = Fitter(database, settings, given)
        for family in find_families(database, Selection(workload=workload.problem.workload)):
            if family.is_of(workload):
                # The other shapes may have been tuned with a Kernel that has other sizes.
                with suppress(InputError):
                    fitter.update_stored(family, workload)


@dataclass(frozen=True)
class Fitter:
    """`given` is the user's kernel, where the database cannot say where it is."""

    database: Database
    settings: Settings
    given: WorkloadLike | None = None
    max_configs: int = MAX_CONFIGS
    depth: int = DEPTH
    include_stale: bool = False

    def families(self, selection: Selection) -> list[Family]:
        """With a given kernel, only its own: other variants share its name."""
        found = find_families(self.database, selection)
        if self.given is None:
            return found
        workload = first_workload(self.given)
        return [each for each in found if each.is_of(workload)]

    def exportable(self, family: Family) -> tuple[Selector, list[str]]:
        """The stored selector, or else a new one, as today's rules and stored failures leave it."""
        selector, setup, notes = self._stored(family), family.setup, []
        if selector is None:
            return self.without_failures(family, self.fit(family, announce=True))
        try:
            selector = self._revised(family, selector, rebuild_workload(setup, self.given))
        except InputError as error:
            if setup.origin:
                notes.append(f"{family} has the rules that it was last tuned with. {error}")
        selector, objections = self.without_failures(family, selector)
        return selector, notes + objections

    def without_failures(self, family: Family, selector: Selector) -> tuple[Selector, list[str]]:
        return without_failures(selector, track_record(self.database, family, selector))

    def update_stored(self, family: Family, workload: Workload) -> None:
        if stored := self._stored(family):
            if (revised := self._revised(family, stored, workload)) != stored:
                store_selector(self.database, family.basis, revised.model_dump())
        elif len(family.winners) == 1:
            self.fit(family)

    def _stored(self, family: Family) -> Selector | None:
        document = find_selector(self.database, family.basis)
        if document is None:
            return None
        return Selector.model_validate(document | {"variant": family.setup.variant})

    def _revised(self, family: Family, selector: Selector, workload: Workload) -> Selector:
        record = track_record(self.database, family, selector)
        return with_todays_rules(selector, record, family.setup, workload, self.given)

    def fit(self, family: Family, *, announce: bool = False) -> Selector:
        """With `announce`, the caller did not ask for measurements, and is warned of them."""
        setup = family.setup
        workloads = [rebuild_workload(each.setup, self.given) for each in family.winners]
        latest = workloads[[each.setup for each in family.winners].index(setup)]
        last_resort = Guards(latest, setup).last_resort
        if len(workloads) > 1:
            if announce and not load_backend(setup.backend).replays:
                log.warning(_USES_THE_DEVICE, family, len(workloads))
            with self._devices(latest, family) as devices:
                tuned = self._tuned_shapes(family, workloads, devices)
                table = measure_table(tuned, self._candidates(tuned), last_resort)
        else:
            table = _table_of_one(family.winners[0], latest, last_resort)
        chosen, tree = table.fit(range(len(table.shapes)), self.max_configs, self.depth)
        unguarded = Selector(
            **setup_json(setup),
            rank=len(setup.problem.shape),
            shapes=[list(shape) for shape in table.shapes],
            quality=table.cross_validate(self.max_configs, self.depth),
            configs=[Option(config=table.configs[column], rules={}) for column in chosen],
            tree=renumbered(tree, chosen),
        )
        selector = self._revised(family, unguarded, latest)
        if len(workloads) > 1 or self.given:
            # Measuring may have given some shapes a new winner.
            now = {e.setup_id: e for e in find_best(self.database, Selection(include_stale=True))}
            winners = [now[each.setup_id] for each in family.winners if each.setup_id in now]
            store_selector(self.database, Family(winners, setup).basis, selector.model_dump())
        return selector

    @contextmanager
    def _devices(self, workload: Workload, family: Family) -> Iterator[DeviceGroup]:
        setup = family.setup
        if self.settings.cluster is None and not load_backend(setup.backend).replays:
            same = [e for e in discover([setup.backend]).devices if e.name == setup.device]
            if same:
                yield local_group(same[:1], self.settings.jobs)
                return
        else:
            with open_device_groups(
                workload, replace(self.settings, backend=setup.backend)
            ) as groups:
                for devices in (each for each in groups if each.device.name == setup.device):
                    yield devices
                    return
        raise UnavailableError(
            f"The defaults of {family} need measurements on that device, which is not here. "
            "Run `tiletune defaults` on a machine that has it; after that, exports need none."
        )

    def _tuned_shapes(
        self, family: Family, workloads: Sequence[Workload], devices: DeviceGroup
    ) -> list[TunedShape]:
        timing = family.setup.timing
        settings = replace(self.settings, cache=None if timing == "recorded" else timing)
        tasks = [TuningTask(workload, devices, settings) for workload in workloads]
        pairs = [
            (best, task)
            for best, task in zip(family.winners, tasks, strict=True)
            if family.setup.variant in ("", task.setup.variant)
            and (self.include_stale or best.setup.key == task.identity.find(self.database).key)
        ]
        if len(pairs) < len(tasks):
            message = (
                f"{len(tasks) - len(pairs)} of {len(tasks)} shapes of {family} were tuned with "
                "another source, compiler or driver. Tune them again, or pass --include-stale."
            )
            if not pairs:
                raise NoResultError(message)
            log.warning("Left out: %s", message)
        log.info("Timing the winners of %d shapes of %s at one another's.", len(pairs), family)
        return [_tuned_shape(*pair) for pair in pairs]

    def _candidates(self, tuned: Sequence[TunedShape]) -> list[Config]:
        winners = [each.winner for each in tuned if each.allows(each.winner)]
        most = max(_CANDIDATES_A_CONFIG * self.max_configs, 16)
        return (
            winners
            if len(winners) <= most
            else [winners[i * len(winners) // most] for i in range(most)]
        )


def _tuned_shape(best: Best, task: TuningTask) -> TunedShape:
    space, default = task.program.space, task.program.default
    winner = best.verdict.best_config
    # What the compiler chooses differs by shape, and is one column of the table.
    baseline = COMPILERS_CHOICE if default and is_compilers_choice(default) else default
    return TunedShape(
        shape=best.setup.problem.shape,
        winner=winner if allows(space, winner) else baseline or winner,
        default=baseline,
        allows=partial(allows, space),
        measure=lambda configs: task.measure(
            [default if default and each == baseline else each for each in configs]
        ),
    )


def _table_of_one(best: Best, workload: Workload, last_resort: Config | None) -> Table:
    """With one shape there is nothing to choose, and so nothing to measure."""
    winner = best.verdict.best_config
    space = load_backend(best.setup.backend).program(workload, best.setup.target, None).space
    tuned = TunedShape(
        shape=best.setup.problem.shape,
        winner=winner,
        default=None,
        allows=lambda config: allows(space, config),
        # Only the order matters: the winner, and then the last resort.
        measure=lambda configs: [1.0 if each == winner else 2.0 for each in configs],
    )
    return measure_table([tuned], [winner], last_resort)
