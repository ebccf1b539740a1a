"""Groups winners into the families that each get a selector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tiletune.backends import find_backend
from tiletune.common.errors import InputError
from tiletune.common.hashing import canonical_json, fingerprint
from tiletune.db.as_json import setup_json
from tiletune.db.database import Database
from tiletune.db.queries import Selection, find_best, find_setups
from tiletune.db.records import Best, Setup
from tiletune.spaces.objective import LEAST_TIME, Objective, parse_objective
from tiletune.spaces.shapes import Shape
from tiletune.spaces.workload import Workload

_SHARED = ("workload", "dtype", "options", "backend", "device", "device_kind", "target", "timing")


@dataclass(frozen=True)
class Family:
    """The winners of problems that differ only in their extents, on one device.

    They are confirmed, or else they are the best rows of an import of several shapes.

    `setup` is the one that was tuned last, and so names the file that has today's rules.
    `outdated` are the shapes whose winners were removed because the kernel has changed.
    """

    winners: Sequence[Best]
    setup: Setup
    outdated: Sequence[Shape] = ()

    def without(self, outdated: Sequence[Best]) -> "Family":
        ids = {each.setup_id for each in outdated}
        winners = [each for each in self.winners if each.setup_id not in ids]
        setups = [each.setup for each in winners]
        setup = setups[-1] if setups and self.setup not in setups else self.setup
        return Family(winners, setup, [each.setup.problem.shape for each in outdated])

    @property
    def objective(self) -> Objective:
        """Raises InputError if its winners differ in that."""
        return common_objective(self.winners, str(self))

    @property
    def basis(self) -> str:
        winners = [(each.setup.key, each.verdict.best_config) for each in self.winners]
        if self.objective == LEAST_TIME:
            return fingerprint(winners)
        # A metric can be defined anew under its old name, which shows in the winners' values.
        metric = self.objective.metric
        values = [each.verdict.best_metrics.get(metric) for each in self.winners]
        return fingerprint(winners, str(self.objective), values)

    def is_of(self, workload: Workload) -> bool:
        """Whether these are results of this workload, at whatever extents."""
        ours, theirs = self.setup.problem, workload.problem
        backend = find_backend(self.setup.backend)
        return (
            (ours.workload, len(ours.shape)) == (theirs.workload, len(theirs.shape))
            and backend is not None
            and backend.accepts(workload)
            and workload.is_stored_as(ours, self.setup.variant)
        )

    def __str__(self) -> str:
        shapeless = replace(self.setup, problem=replace(self.setup.problem, shape=()))
        return f"{shapeless.title} on {self.setup.device}"


def common_objective(winners: Sequence[Best], title: str) -> Objective:
    """One selector cannot serve two objectives."""
    objectives = sorted({each.verdict.objective for each in winners})
    if len(objectives) > 1:
        raise InputError(
            f"The shapes of {title} were last tuned for different objectives. "
            f"Choose --objective from: {', '.join(map(repr, objectives))}."
        )
    return parse_objective(objectives[0]) if objectives else LEAST_TIME


def find_families(database: Database, selection: Selection) -> list[Family]:
    groups: dict[tuple[str, str], list[Best]] = {}
    found = [each for each in find_best(database, selection) if _can_be_fitted(each)]
    tuned = {each.setup.problem.workload for each in found if each.confirmed}
    for best in sorted(found, key=lambda each: not each.stale):
        described, rank = setup_json(best.setup), len(best.setup.problem.shape)
        # Where a workload has also been tuned, its imports would make its short names ambiguous.
        is_only_imported = best.setup.problem.workload not in tuned
        if best.confirmed or (best.setup.device_kind == "imported" and is_only_imported):
            shared = canonical_json([*map(described.get, _SHARED), rank])
            groups.setdefault((shared, best.setup.variant), []).append(best)
    used_at = {each.id: each.used_at for each in find_setups(database, selection)}
    families = []
    for _, members in sorted(groups.items()):
        by_shape = {each.setup.problem.shape: each for each in members}
        winners = [by_shape[shape] for shape in sorted(by_shape)]
        last = max(winners, key=lambda each: used_at[each.setup_id])
        if last.confirmed or len(winners) > 1:
            families.append(Family(winners, last.setup))
    return families


def _can_be_fitted(best: Best) -> bool:
    """A measured selector is held against the default config, which a Triton call lacks."""
    return best.setup.is_recorded or best.verdict.default_config is not None
