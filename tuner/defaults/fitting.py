"""`defaults`: fits a selector to each workload's results on each device."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tiletune.api.placement import discover
from tiletune.api.queries import select
from tiletune.api.sites import open_sites
from tiletune.api.workloads import (
    WorkloadLike,
    is_file_name,
    load_workloads,
    rebuild_workload,
    runnable,
    variant_of,
)
from tiletune.backends import load_backend
from tiletune.backends.interface import BringsDevice
from tiletune.backends.iree.program import COMPILERS_CHOICE, is_compilers_choice
from tiletune.db.database import Database
from tiletune.db.queries import Selection, find_best
from tiletune.db.records import Best
from tiletune.db.selectors import find_selector, store_selector
from tiletune.defaults.guards import Guards
from tiletune.defaults.selector import Option, Selector
from tiletune.defaults.table import Table, TunedShape, measure_table
from tiletune.defaults.tree import renumbered
from tiletune.execution.site import LocalSite, Site
from tiletune.plain import setup_json
from tiletune.search.settings import Settings
from tiletune.search.study import Study
from tiletune.spaces.config import Config
from tiletune.spaces.errors import InputError, NoResultError, UnavailableError
from tiletune.spaces.hashing import canonical_json, fingerprint
from tiletune.spaces.space import Space
from tiletune.spaces.workload import Workload

log = logging.getLogger("tiletune")

MAX_CONFIGS, DEPTH = 8, 3
# The table has this many columns for each config that may be chosen.
_CANDIDATES_A_CONFIG = 4
_SETTINGS = ("db", "cluster", "jobs", "timeout", "progress")
_SHARED = ("workload", "dtype", "options", "backend", "device", "device_kind", "target", "timing")


@dataclass(frozen=True)
class Family:
    """The confirmed winners of problems that differ only in their extents, on one device."""

    winners: Sequence[Best]

    @property
    def basis(self) -> str:
        return fingerprint([(each.setup.key, each.verdict.best_config) for each in self.winners])

    @property
    def variant(self) -> str:
        return max(each.setup.variant for each in self.winners)

    def __str__(self) -> str:
        setup = self.winners[0].setup
        shapeless = replace(setup, problem=replace(setup.problem, shape=()), variant=self.variant)
        return f"{shapeless.title} on {setup.device}"


def find_families(database: Database, selection: Selection) -> list[Family]:
    groups: dict[str, dict[str, dict[tuple[int, ...], Best]]] = {}
    for best in sorted(find_best(database, selection), key=lambda each: not each.stale):
        described, shape = setup_json(best.setup), best.setup.problem.shape
        if best.confirmed:
            key = canonical_json([*map(described.get, _SHARED), len(shape)])
            groups.setdefault(key, {}).setdefault(best.setup.variant, {})[shape] = best
    families = []
    for _, variants in sorted(groups.items()):
        # What was stored before variants had names may be any of them. The fit finds out which.
        unnamed = variants.pop("", {})
        for group in [unnamed | variants[name] for name in sorted(variants)] or [unnamed]:
            families.append(Family([group[shape] for shape in sorted(group)]))
    return families


def fit_defaults(
    workload: WorkloadLike | None = None,
    *,
    max_configs: int = MAX_CONFIGS,
    depth: int = DEPTH,
    **filters: Any,
) -> list[Selector]:
    """Fits and stores a selector for each workload and device that has results.

    It measures on the device that was tuned. `workload` is a name, a job file or a Kernel. The
    filters are those of `best`; db, cluster, jobs, timeout and progress are those of `tune`.
    """
    if not (1 <= max_configs <= 64 and 0 <= depth <= 8):
        raise InputError("max_configs must be from 1 to 64, and depth from 0 to 8.")
    settings = Settings.of({name: filters.pop(name, None) for name in _SETTINGS})
    name, variant, given = _name_of(workload)
    selection = select(name, **filters)
    with Database(settings.db) as database:
        families = find_families(database, selection)
        families = [each for each in families if not variant or each.variant in ("", variant)]
        if not families:
            raise NoResultError("No confirmed winner matches. Run `tiletune tune` first.")
        fitter = Fitter(database, settings, given, max_configs, depth, selection.include_stale)
        return [fitter.fit(family) for family in families]


def _name_of(workload: WorkloadLike | None) -> tuple[str | None, str, WorkloadLike | None]:
    """The name, the variant, and the user's kernel if it is one."""
    if workload is None or (isinstance(workload, str) and not is_file_name(workload)):
        return workload, "", None
    loaded = runnable(load_workloads(workload, None, None, None, "auto")[0])
    return loaded.problem.workload, variant_of(loaded), workload


@dataclass(frozen=True)
class Fitter:
    """`given` is the user's kernel, where the database cannot say where it is."""

    database: Database
    settings: Settings
    given: WorkloadLike | None = None
    max_configs: int = MAX_CONFIGS
    depth: int = DEPTH
    include_stale: bool = False

    def stored_or_fitted(self, family: Family) -> Selector:
        document = find_selector(self.database, family.basis)
        if document is None:
            return self.fit(family)
        return Selector.model_validate(document | {"variant": family.variant})

    def fit(self, family: Family) -> Selector:
        setup = family.winners[0].setup
        workloads = [rebuild_workload(each.setup, self.given) for each in family.winners]
        guards = Guards(workloads[0], setup)
        if len(workloads) > 1:
            with self._site(workloads[0], family) as site:
                tuned = self._tuned_shapes(family, workloads, site)
                table = measure_table(tuned, self._candidates(tuned), guards.last_resort)
        else:
            table = _table_of_one(family.winners[0], workloads[0], guards.last_resort)
        chosen, tree = table.fit(range(len(table.shapes)), self.max_configs, self.depth)
        options = []
        for column in chosen:
            cells = zip(table.shapes, table.costs[:, column], strict=True)
            verified_at = [shape for shape, cost in cells if cost < float("inf")]
            config = table.configs[column]
            options.append(Option(config=config, rules=guards.rules(config, verified_at)))
        selector = Selector(
            **setup_json(replace(setup, variant=family.variant)),
            rank=len(setup.problem.shape),
            shapes=[list(shape) for shape in table.shapes],
            quality=table.cross_validate(self.max_configs, self.depth),
            configs=options,
            tree=renumbered(tree, chosen),
        )
        if len(workloads) > 1 or self.given:
            # Measuring may have given some shapes a new winner.
            now = {e.setup_id: e for e in find_best(self.database, Selection(include_stale=True))}
            fitted = Family([now[e.setup_id] for e in family.winners if e.setup_id in now])
            store_selector(self.database, fitted.basis, selector.model_dump())
        return selector

    @contextmanager
    def _site(self, workload: Workload, family: Family) -> Iterator[Site]:
        setup = family.winners[0].setup
        if self.settings.cluster is None and not isinstance(workload, BringsDevice):
            same = [e for e in discover([setup.backend]).devices if e.name == setup.device]
            if same:
                yield LocalSite(same[:1], self.settings.jobs)
                return
        else:
            with open_sites(workload, replace(self.settings, backend=setup.backend)) as sites:
                for site in (each for each in sites if each.device.name == setup.device):
                    yield site
                    return
        raise UnavailableError(
            f"The defaults of {family} need measurements on that device, which is not here. "
            "Run `tiletune defaults` on a machine that has it; after that, exports need none."
        )

    def _tuned_shapes(
        self, family: Family, workloads: Sequence[Workload], site: Site
    ) -> list[TunedShape]:
        timing = family.winners[0].setup.timing
        settings = replace(self.settings, cache=None if timing == "recorded" else timing)
        studies = [Study(workload, site, settings) for workload in workloads]
        pairs = [
            (best, study)
            for best, study in zip(family.winners, studies, strict=True)
            if family.variant in ("", study.setup.variant)
            and (self.include_stale or best.setup.key == study.identity.find(self.database).key)
        ]
        if len(pairs) < len(studies):
            message = (
                f"{len(studies) - len(pairs)} of {len(studies)} shapes of {family} were tuned with "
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


def _tuned_shape(best: Best, study: Study) -> TunedShape:
    space, default = study.program.space, study.program.default
    winner = best.verdict.best_config
    # What the compiler chooses differs by shape, and is one column of the table.
    baseline = COMPILERS_CHOICE if default and is_compilers_choice(default) else default
    return TunedShape(
        shape=best.setup.problem.shape,
        winner=winner if _allows(space, winner) else baseline or winner,
        default=baseline,
        allows=partial(_allows, space),
        measure=lambda configs: study.measure(
            [default if default and each == baseline else each for each in configs]
        ),
    )


def _allows(space: Space, config: Config) -> bool:
    """Its derived values too must be the same here, since a selector returns them."""
    return config == COMPILERS_CHOICE or (config in space and space.complete(config) == config)


def _table_of_one(best: Best, workload: Workload, last_resort: Config | None) -> Table:
    """With one shape there is nothing to choose, and so nothing to measure."""
    winner = best.verdict.best_config
    space = load_backend(best.setup.backend).program(workload, best.setup.target, None).space
    tuned = TunedShape(
        shape=best.setup.problem.shape,
        winner=winner,
        default=None,
        allows=lambda config: _allows(space, config),
        # Only the order matters: the winner, and then the last resort.
        measure=lambda configs: [1.0 if each == winner else 2.0 for each in configs],
    )
    return measure_table([tuned], [winner], last_resort)
