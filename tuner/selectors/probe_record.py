"""What the stored probes say of a family's configs, and the rules that follow from that."""

import math
from collections.abc import Sequence

from tiletune.backends import load_backend
from tiletune.backends.interface import Device, Program
from tiletune.db.database import Database
from tiletune.db.probes import Probe, find_probes
from tiletune.db.records import config_key
from tiletune.selectors.families import Family
from tiletune.selectors.guards import allows, is_among
from tiletune.selectors.probe_shapes import next_probes
from tiletune.selectors.reach import Reach
from tiletune.selectors.record import PASSED, TrackRecord, meets
from tiletune.selectors.selector import Option
from tiletune.spaces.config import Config, format_config
from tiletune.spaces.outcomes import Status
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.symbols import extents, term_of
from tiletune.spaces.workload import Workload
from tiletune.workloads.loading import WorkloadLike, rebuild_workload

PROBED, GUARD = "probed_sizes", "passing_sizes"
NOT_PROBED = "has not been checked at enough sizes, so it serves only those at which it passed"
# With fewer passes at new shapes, a condition has not been borne out.
_LEAST_NEW_PASSES = 2
_SHOWN = 4


class ProbeRecord:
    """A probe counts only while the config is still built and launched as it was then."""

    def __init__(
        self,
        database: Database,
        family: Family,
        given: WorkloadLike | None,
        configs: Sequence[Config],
    ) -> None:
        self.family, self._given = family, given
        self.tuned = [each.setup.problem.shape for each in family.winners]
        self.trials = TrackRecord(database, family, configs)
        self._probes: dict[str, dict[Shape, Probe]] = {config_key(each): {} for each in configs}
        self._disputes: dict[Shape, Probe] = {}
        latest: dict[Shape, dict[str, Probe]] = {}
        for each in find_probes(database, [best.setup_id for best in family.winners]):
            latest.setdefault(each.shape, {})[config_key(each.config)] = each
        for shape, found in latest.items():
            self.add(self._still_valid(shape, [*found.values()]))

    def workload_at(self, shape: Shape) -> Workload:
        """The user's own code may raise anything at a size that it did not expect."""
        return rebuild_workload(self.family.setup, self._given, shape).with_any_default()

    def program_of(self, workload: Workload, device: Device | None = None) -> Program:
        setup = self.family.setup
        return load_backend(setup.backend).program(workload, setup.target, device)

    def _still_valid(self, shape: Shape, found: list[Probe]) -> list[Probe]:
        """One that today's rules refuse stays, since it still shows what the config needs."""
        untried = [each for each in found if each.status is None]
        if len(untried) == len(found):
            return untried
        try:
            program = self.program_of(self.workload_at(shape))
            legal = [each for each in found if each.status and allows(program.space, each.config)]
            changed = [each for each in legal if each.key != program.plan_hash(each.config)]
        except Exception:
            return untried
        return [each for each in found if each not in changed]

    def add(self, found: Sequence[Probe]) -> None:
        for each in found:
            self._probes.get(config_key(each.config), {})[each.shape] = each
            if self.family.setup.checked_against == "default" and _disputes_the_default(each):
                self._disputes[each.shape] = each

    def forget_untried(self) -> None:
        """The rules, or the free memory, may allow them today."""
        for key, found in self._probes.items():
            self._probes[key] = {shape: each for shape, each in found.items() if each.status}

    def _failures(self, config: Config) -> dict[Shape, str]:
        """By shape, what went wrong."""
        found = {}
        for shape, each in self._probes[config_key(config)].items():
            if each.status and each.status is not Status.OK:
                found[shape] = f"ended in {each.status}"
            elif each.status and shape in self._disputes:
                other = format_config(self._disputes[shape].config)
                found[shape] = f"differs from {other}, with no reference to decide,"
        trials = self.trials.failures(config)
        return found | {
            setup.problem.shape: f"ended in {status}"
            for setup, status in trials
            if self.trials.is_unsound(setup, status)
        }

    def _outcomes(self, config: Config) -> dict[Shape, bool | None]:
        probes = self._probes[config_key(config)]
        outcomes = {shape: True if each.status else None for shape, each in probes.items()}
        passed, failed = self.trials.passed_at(config), self._failures(config)
        return outcomes | dict.fromkeys(passed, True) | dict.fromkeys(failed, False)

    def due(self, config: Config) -> list[Shape]:
        return next_probes(self.tuned, self._outcomes(config))

    def limited(self, option: Option, workload: Workload) -> Option:
        """With the rules that keep it to the shapes that it has earned."""
        config, outcomes = option.config, self._outcomes(option.config)
        passed, failures = sorted(s for s, e in outcomes.items() if e), self._failures(config)
        is_borne_out = len(set(passed) - set(self.tuned)) >= _LEAST_NEW_PASSES
        is_complete = not self.due(config)
        reach = Reach.earned(self.tuned, passed, failures) if is_complete and is_borne_out else None
        # What the user's own rules refuse by now needs no more words.
        failures = {shape: why for shape, why in failures.items() if meets(option.rules, shape)}
        if reach:
            symbols = extents(len(self.tuned[0]))
            rules = {PROBED: term_of(reach.within(symbols)), GUARD: term_of(reach.fits(symbols))}
            words = self._describe(reach, config, workload, has_failed=bool(failures))
        else:
            rules = {PASSED: is_among(passed)}
            words = self._why_no_reach(config, passed) if is_complete else NOT_PROBED
        if failures:
            shape = min(failures, key=lambda each: (not reach or not reach.within(each), each))
            words = f"{failures[shape]} at {format_shape(shape)}, and {words}"
        rules = {name: term for name, term in rules.items() if term != 1}
        return option.model_copy(
            update={
                "rules": option.rules | rules,
                "checked": [] if self.family.setup.is_unchecked else [*map(list, passed)],
                "failed": sorted(map(list, failures)),
                "reach": words if self.tuned[0] else "",
            }
        )

    def _describe(
        self, reach: Reach, config: Config, workload: Workload, *, has_failed: bool
    ) -> str:
        least, greatest = zip(
            *(e for axes, e in reach.bounds.items() if len(axes) == 1), strict=True
        )
        words = f"serves sizes from {format_shape(least)} to {format_shape(greatest)}"
        if (most := reach.bounds[tuple(range(len(least)))][1]) < math.prod(greatest):
            words += f" with up to {most:,} elements"
        names = workload.extent_names
        if condition := " and ".join(text for _, text in reach.pattern.conditions(least, names)):
            words += f" where {condition}"
        if not (condition and has_failed):
            return words
        default = self.program_of(workload).default or {}
        own = {n: v for n, v in config.items() if v != default.get(n)} or config
        rule = " or ".join([*(f"{name} != {value!r}" for name, value in own.items()), condition])
        return f'{words}. Mend the kernel, or add the rule "{rule}"'

    def _why_no_reach(self, config: Config, passed: Sequence[Shape]) -> str:
        words = f"serves only where it passed: {_listing(passed)}"
        untried = [each for each in self._probes[config_key(config)].values() if not each.status]
        if self._failures(config) or not untried:
            return words
        shape, reason = format_shape(untried[0].shape), untried[0].log.rstrip(".")
        return f"{words}. Other sizes, such as {shape}, could not be checked. {reason}"


def _listing(shapes: Sequence[Shape]) -> str:
    more = f" and {len(shapes) - _SHOWN} more" * (len(shapes) > _SHOWN)
    return ", ".join(map(format_shape, shapes[:_SHOWN])) + more


def _disputes_the_default(probe: Probe) -> bool:
    """A config that writes astray, or leaves out what the default writes, is wrong by itself."""
    mismatch = probe.mismatch
    if mismatch is None or mismatch.kind == "stray" or mismatch.evidence == "idle":
        return False
    return mismatch.kind == "values" or bool(mismatch.evidence)
