"""Updates a fitted selector for today's rules and stored failures. This needs no device."""

from collections.abc import Iterator, Sequence

from tiletune.db.database import Database
from tiletune.selectors.families import Family
from tiletune.selectors.guards import LISTED, Guards, is_among, is_not_among
from tiletune.selectors.probe_record import NOT_PROBED, PROBED, ProbeRecord
from tiletune.selectors.record import PASSED, TrackRecord
from tiletune.selectors.selector import Option, Selector
from tiletune.selectors.tree import renumbered
from tiletune.spaces.config import format_config
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.workload import Workload
from tiletune.workloads.loading import WorkloadLike, rebuild_workload

_UNTRACEABLE = "serves only the tuned sizes, as its rules or launch are no arithmetic on the size"


def track_record(database: Database, family: Family, selector: Selector) -> TrackRecord:
    return TrackRecord(database, family, [each.config for each in selector.configs])


def with_todays_rules(
    selector: Selector,
    database: Database,
    family: Family,
    workload: Workload,
    given: WorkloadLike | None,
    *,
    is_launch_verified: bool,
) -> Selector:
    """Writes each config's rules afresh from the workload, and its launch if that is verified."""
    # The shapes may have been tuned from different job files, each with a launch of its own.
    setups = {each.setup.problem.shape: each.setup for each in family.winners}
    configs = [each.config for each in selector.configs]
    probes = ProbeRecord(database, family, given, configs) if workload.is_users_kernel else None

    def workload_at(shape: Shape) -> Workload:
        if probes and shape not in setups:
            return probes.workload_at(shape)
        return rebuild_workload(setups[shape], given)

    guards = Guards(workload, family.setup, workload_at)
    record = probes.trials if probes else TrackRecord(database, family, configs)
    fitted = set(map(tuple, selector.shapes))
    options = []
    for stored in selector.configs:
        config = stored.config
        shapes = [each for each in record.passed_at(config) if each in fitted]
        checked = [] if family.setup.is_unchecked else [*map(list, shapes)]
        option = Option(config=config, rules=guards.rules(config, shapes), checked=checked)
        if probes and LISTED in option.rules:
            option.reach = _UNTRACEABLE
        elif probes:
            option = probes.limited(option, workload)
            shapes = sorted({*shapes, *map(tuple, option.checked)})
        plans = stored.plans
        if is_launch_verified:
            plans = guards.plans(config, shapes, is_probed=PROBED in option.rules)
        options.append(option.model_copy(update={"plans": plans}))
    return selector.model_copy(update={"configs": options})


def with_recorded_rules(selector: Selector, record: TrackRecord) -> Selector:
    """A recording has no rules. A config that ran at all of its shapes is taken to run at any."""
    fitted = sorted(map(tuple, selector.shapes))
    options = []
    for option in selector.configs:
        passed = sorted(set(record.passed_at(option.config)).intersection(fitted))
        rules = {} if passed == fitted and len(fitted) > 1 else {LISTED: is_among(passed)}
        options.append(Option(config=option.config, rules=rules))
    predicts = any(not each.rules for each in options)
    return selector.model_copy(update={"configs": options, "predicts": predicts})


def without_shapes(selector: Selector, outdated: Sequence[Shape]) -> Selector:
    """Gives no config at shapes where the kernel has changed since it was verified."""
    if not outdated:
        return selector
    rule = {"outdated_shapes": is_not_among(outdated)}
    options = [each.model_copy(update={"rules": each.rules | rule}) for each in selector.configs]
    return selector.model_copy(update={"configs": options})


def without_failures(selector: Selector, record: TrackRecord) -> tuple[Selector, list[str]]:
    """Also drops the configs that are left with no shape. The notes say what was done, and why."""
    options = [
        each.model_copy(update={"rules": each.rules | record.rules(each)})
        for each in selector.configs
    ]
    kept = [place for place, each in enumerate(options) if 0 not in each.rules.values()]
    changes = {"configs": [options[each] for each in kept], "tree": renumbered(selector.tree, kept)}
    return selector.model_copy(update=changes), list(_objections(selector, record))


def without_unearned(selector: Selector, record: TrackRecord) -> Selector:
    """For a user's kernel that is not at hand. A config with no probes keeps its tuned shapes."""
    options = []
    for option in selector.configs:
        if selector.rank and not option.reach:
            passed = record.passed_at(option.config)
            rules = option.rules | {PASSED: is_among(passed)}
            changes = {"rules": rules, "checked": [*map(list, passed)], "reach": NOT_PROBED}
            option = option.model_copy(update=changes)
        options.append(option)
    return selector.model_copy(update={"configs": options})


def _objections(selector: Selector, record: TrackRecord) -> Iterator[str]:
    for option in selector.configs:
        config = f"{selector.title} with {format_config(option.config)}"
        rules = record.rules(option)
        if broken := [name for name, term in option.rules.items() if term == 0]:
            yield f"Left out {config}: it breaks {broken[0]} today. Tune again."
        elif (failures := record.failures(option.config)) and (rules or not option.failed):
            setup, status = failures[0]
            place = f"at {format_shape(setup.problem.shape)} " * bool(setup.problem.shape)
            is_listed = PASSED in rules | option.rules
            reach = "only shapes where it passed" if is_listed else "no shape where it failed"
            reach = "no shape" if 0 in rules.values() else reach
            yield f"{config} ended in {status} {place}on {setup.device}, so it serves {reach}."
        elif option.failed or (PASSED in option.rules and option.reach != NOT_PROBED):
            yield f"{config} {option.reach}."
    if any(each.reach == NOT_PROBED for each in selector.configs):
        yield (
            f"{selector.title} {NOT_PROBED}. To check it, run `tiletune defaults`, or pass its "
            "Kernel to `tiletune.fit_defaults`."
        )
