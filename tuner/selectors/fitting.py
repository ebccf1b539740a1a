"""Fits a selector to each workload's results on each device."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from tiletune.backends import load_backend
from tiletune.common.errors import InputError, NoResultError, UnavailableError
from tiletune.db.as_json import setup_json
from tiletune.db.database import Database
from tiletune.db.queries import Selection, find_best
from tiletune.db.records import Best, Setup
from tiletune.db.selectors import find_selector, store_selector
from tiletune.execution.executor import DeviceGroup
from tiletune.execution.kept_processes import end_kept_processes
from tiletune.search.identity import what_changed
from tiletune.search.planning import open_device_of
from tiletune.search.settings import Settings
from tiletune.search.task import TuningTask
from tiletune.selectors.changes import ChangeDetector, State, left_out
from tiletune.selectors.families import Family, common_objective, find_families
from tiletune.selectors.guards import LISTED, Guards, allows
from tiletune.selectors.probe_record import ProbeRecord
from tiletune.selectors.probing import Prober
from tiletune.selectors.record import TrackRecord
from tiletune.selectors.revising import (
    track_record,
    with_recorded_rules,
    with_todays_rules,
    without_failures,
    without_shapes,
    without_unearned,
)
from tiletune.selectors.selector import Option, Selector
from tiletune.selectors.stored_table import imported_table
from tiletune.selectors.table import Table, TunedShape, measure_table, winning_candidates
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
_LAUNCH_IN_DOUBT = (State.CHANGED, State.UNCERTAIN)
_IN_PYTHON = (
    "was defined in Python, so this export cannot see edits since it was tuned. "
    "`tiletune.export(workload=kernel)` can."
)
_USES_THE_DEVICE = (
    "This export is going to use the device: the defaults of %s are not fitted to today's winners, "
    "which must first be timed at each of %d shapes. After `tiletune defaults`, exports need no "
    "device."
)


def first_workload(given: WorkloadLike) -> Workload:
    return load_workloads(given)[0].runnable()


@dataclass(frozen=True)
class Fitter:
    detector: ChangeDetector
    settings: Settings
    max_configs: int = MAX_CONFIGS
    depth: int = DEPTH
    include_stale: bool = False

    @property
    def database(self) -> Database:
        return self.detector.database

    @property
    def given(self) -> WorkloadLike | None:
        return self.detector.given

    def families(self, selection: Selection) -> tuple[list[Family], list[str]]:
        """The families without their outdated winners, and a note on each of those.

        With a given kernel, only its own families: other variants share its name.
        """
        found = find_families(self.database, selection)
        if self.given is not None:
            workload = first_workload(self.given)
            found = [each for each in found if each.is_of(workload)]
        families, notes, check = [], [], self.detector.check
        for family in found:
            common_objective(family.winners, str(family))
            changed = [each for each in family.winners if check(each).state is State.CHANGED]
            outdated = [] if self.include_stale else changed
            notes += [left_out(each, check(each).reason) for each in outdated]
            if len(outdated) < len(family.winners):
                families.append(family.without(outdated))
        return families, notes

    def exportable(self, family: Family) -> tuple[Selector, list[str]]:
        """The stored selector, or else a new one, limited by today's rules and stored failures."""
        selector, setup, notes = self._stored(family), family.setup, []
        if selector is None:
            selector = self.fit(family, is_asked_for=False)
            if len(family.winners) > 1:
                return self.without_failures(family, selector)
        elif family.setup.is_recorded:
            selector = with_recorded_rules(selector, track_record(self.database, family, selector))
        else:
            try:
                selector = self._revised(family, selector, rebuild_workload(setup, self.given))
            except InputError as error:
                if setup.origin:
                    notes.append(f"{family} has the rules that it was last tuned with. {error}")
                elif self.given is None:
                    notes.append(f"{family} {_IN_PYTHON}")
                if setup.variant:
                    record = track_record(self.database, family, selector)
                    selector = without_unearned(selector, record)
        if reason := self._why_launch_is_unverified(family, selector):
            notes.append(f"{family} is exported as it was verified, not as it is now: {reason}")
        selector, failure_notes = self.without_failures(family, selector)
        return selector, failure_notes + notes

    def without_failures(self, family: Family, selector: Selector) -> tuple[Selector, list[str]]:
        # A built-in operation must have a config for every shape, so none is removed from it.
        if family.setup.variant:
            selector = without_shapes(selector, family.outdated)
        return without_failures(selector, track_record(self.database, family, selector))

    def update_stored(self, family: Family, workload: Workload) -> None:
        if stored := self._stored(family):
            # Verifying the launch runs the reference at every shape, so see first if it matters.
            if self._revised(family, stored, workload, is_launch_verified=True) != stored:
                revised = self._revised(family, stored, workload)
                store_selector(self.database, family.basis, revised.model_dump())
        elif len(family.winners) == 1:
            self.fit(family, is_asked_for=False)

    def _stored(self, family: Family) -> Selector | None:
        document = find_selector(self.database, family.basis)
        if document is None:
            return None
        return Selector.model_validate(document | {"variant": family.setup.variant})

    def _why_launch_is_unverified(self, family: Family, selector: Selector) -> str | None:
        fitted = set(map(tuple, selector.shapes))
        findings = (
            self.detector.check(each)
            for each in family.winners
            if each.setup.problem.shape in fitted
        )
        return next((e.reason for e in findings if e.state in _LAUNCH_IN_DOUBT), None)

    def _revised(
        self,
        family: Family,
        selector: Selector,
        workload: Workload,
        *,
        is_launch_verified: bool = False,
    ) -> Selector:
        """Unless the caller vouches for the launch, this checks it against the stored trials."""
        if family.setup.is_recorded:
            return with_recorded_rules(selector, track_record(self.database, family, selector))
        verified = is_launch_verified or not self._why_launch_is_unverified(family, selector)
        return with_todays_rules(
            selector, self.database, family, workload, self.given, is_launch_verified=verified
        )

    def fit(self, family: Family, *, is_asked_for: bool = True) -> Selector:
        """Unless it `is_asked_for`, one shape needs no device, and the use of one is announced."""
        setup = family.setup
        if setup.device_kind == "imported":
            return self._fit_imported(family)
        workloads = [rebuild_workload(each.setup, self.given) for each in family.winners]
        latest = workloads[[each.setup for each in family.winners].index(setup)]
        last_resort = Guards(latest, setup).last_resort
        is_measured = len(workloads) > 1
        if is_measured:
            if not is_asked_for and not family.setup.is_recorded:
                log.warning(_USES_THE_DEVICE, family, len(workloads))
            with self.devices(latest, family) as devices:
                pairs = self._tasks(family, workloads, devices)
                tuned = [_tuned_shape(*pair) for pair in pairs]
                table = measure_table(
                    tuned, winning_candidates(tuned, self.max_configs), last_resort
                )
                family = self._after_measuring(family, pairs)
                unguarded = self._unguarded(family, table)
                self.probe(family, latest, [each.config for each in unguarded.configs], devices)
        else:
            if latest.is_users_kernel and not self._was_tried(family, last_resort):
                last_resort = None
            table = _table_of_one(family.winners[0], latest, last_resort)
            unguarded = self._unguarded(family, table)
            if is_asked_for and _can_serve_others(latest, setup, table.configs):
                try:
                    with self.devices(latest, family) as devices:
                        self.probe(family, latest, table.configs, devices)
                except UnavailableError as error:
                    log.warning("%s", error)
        selector = self._revised(family, unguarded, latest, is_launch_verified=is_measured)
        if is_measured or self.given:
            store_selector(self.database, family.basis, selector.model_dump())
        return selector

    def probe(
        self,
        family: Family,
        workload: Workload,
        configs: Sequence[Config],
        devices: DeviceGroup,
        **limits: float,
    ) -> None:
        """Checks configs of a user's kernel at shapes that were not tuned."""
        if family.winners and (wanted := _can_serve_others(workload, family.setup, configs)):
            record = ProbeRecord(self.database, family, self.given, wanted)
            prober = Prober(self.database, record, devices, self.settings.timeout_seconds)
            try:
                prober.probe(wanted, **limits)
            finally:
                end_kept_processes()

    def _fit_imported(self, family: Family) -> Selector:
        table = imported_table(self.database, family)
        if not table.configs:
            raise NoResultError(f"Every config of {family} fails at one of its shapes.")
        unguarded = self._unguarded(family, table)
        selector = with_recorded_rules(unguarded, track_record(self.database, family, unguarded))
        store_selector(self.database, family.basis, selector.model_dump())
        return selector

    def _unguarded(self, family: Family, table: Table) -> Selector:
        setup = family.setup
        chosen, tree = table.fit(range(len(table.shapes)), self.max_configs, self.depth)
        return Selector(
            **setup_json(setup),
            objective=str(family.objective),
            rank=len(setup.problem.shape),
            shapes=[list(shape) for shape in table.shapes],
            quality=table.cross_validate(self.max_configs, self.depth),
            configs=[Option(config=table.configs[column], rules={}) for column in chosen],
            tree=renumbered(tree, chosen),
        )

    def _was_tried(self, family: Family, config: Config | None) -> bool:
        """The user may have named another default since the kernel was tuned."""
        if config is None:
            return False
        record = TrackRecord(self.database, family, [config])
        return bool(record.passed_at(config) or record.failures(config))

    def _after_measuring(self, family: Family, pairs: Sequence[tuple[Best, TuningTask]]) -> Family:
        """Measuring may give a shape a new winner, and gives a stale one a new setup."""
        everything = Selection(
            workload=family.setup.problem.workload, include_stale=True, objective=family.objective
        )
        now = {each.setup.key: each for each in find_best(self.database, everything)}
        measured = {best.setup_id: task.setup.key for best, task in pairs}
        keys = (measured.get(each.setup_id, each.setup.key) for each in family.winners)
        winners = [now[key] for key in keys if key in now and now[key].confirmed]
        return replace(family, winners=winners)

    @contextmanager
    def devices(self, workload: Workload, family: Family) -> Iterator[DeviceGroup]:
        with open_device_of(family.setup, workload, self.settings) as devices:
            if devices:
                yield devices
                return
        raise UnavailableError(
            f"The defaults of {family} need measurements on that device, which is not here. "
            "Run `tiletune defaults` on a machine that has it; after that, exports need none."
        )

    def _tasks(
        self, family: Family, workloads: Sequence[Workload], devices: DeviceGroup
    ) -> list[tuple[Best, TuningTask]]:
        """Each winner with a task that measures at its shape, unless it is stale on this device."""
        timing = family.setup.timing
        settings = replace(
            self.settings,
            cache=None if timing == "recorded" else timing,
            objective=str(family.objective),
        )
        pairs, changes = [], []
        for best, workload in zip(family.winners, workloads, strict=True):
            task = TuningTask(workload, devices, settings)
            if self.include_stale or best.setup.key == task.identity.find(self.database).key:
                pairs.append((best, task))
            else:
                changes.append(what_changed(best.setup, task.setup))
        if changes:
            message = (
                f"{len(changes)} of {len(workloads)} shapes of {family} were tuned before a change "
                f"of {'; and of '.join(dict.fromkeys(changes))}. Tune them again, or pass "
                "--include-stale."
            )
            if not pairs:
                raise NoResultError(message)
            log.warning("Left out: %s", message)
        log.info("Timing every winner of %s at each of %d shapes.", family, len(pairs))
        return pairs


def _can_serve_others(workload: Workload, setup: Setup, configs: Sequence[Config]) -> list[Config]:
    """The configs of a user's kernel whose rules can be exported, and so would allow new shapes."""
    if not workload.is_users_kernel:
        return []
    guards = Guards(workload, setup)
    return [each for each in configs if LISTED not in guards.rules(each, [])]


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
