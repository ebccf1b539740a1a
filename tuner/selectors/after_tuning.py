"""What follows the tuning of a user's kernel, while that kernel and the device are at hand."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from tiletune.common.errors import InputError
from tiletune.db.database import Database
from tiletune.db.queries import Selection
from tiletune.db.records import config_key
from tiletune.execution.executor import DeviceGroup
from tiletune.search.budget import Budget
from tiletune.search.result import TuneResult
from tiletune.search.settings import Settings
from tiletune.selectors.changes import ChangeDetector
from tiletune.selectors.families import Family, find_families
from tiletune.selectors.fitting import MAX_CONFIGS, Fitter
from tiletune.selectors.probe_record import ProbeRecord
from tiletune.selectors.selector import Option
from tiletune.spaces.config import Config, format_config
from tiletune.spaces.workload import Workload
from tiletune.workloads.loading import WorkloadLike

log = logging.getLogger("tiletune")

# Of a sweep's own time. What this leaves undone is done when a selector is fitted.
_SHARE_FOR_PROBES = 1 / 5
# Before a shape's first check, its data is made and processes start. That costs about as much.
_TRIALS_TO_START = 3


@contextmanager
def _families_of(
    given: WorkloadLike, workload: Workload, settings: Settings
) -> Iterator[tuple[Fitter, list[Family]]]:
    """As an export will see them if it cannot load the kernel."""
    with Database(settings.db) as database:
        detector = ChangeDetector(database, given, just_tuned=workload)
        selection = Selection(workload=workload.problem.workload, objective=settings.ranked_by)
        found = (
            each.without(list(filter(detector.predates_edit, each.winners)))
            for each in find_families(database, selection)
        )
        yield Fitter(detector, settings), [e for e in found if e.winners and e.is_of(workload)]


def keep_exportable(given: WorkloadLike, workload: Workload, settings: Settings) -> None:
    """Stores what an export will need without the kernel.

    A stored selector gets today's rules. A single shape gets a selector, which measures nothing.
    """
    with _families_of(given, workload, settings) as (fitter, families):
        for family in families:
            # The other shapes may have been tuned with a Kernel that has other sizes.
            with suppress(InputError):
                fitter.update_stored(family, workload)


def probe_winners(
    given: WorkloadLike,
    workload: Workload,
    results: Sequence[TuneResult],
    devices: DeviceGroup,
    settings: Settings,
    sweep: Budget,
) -> None:
    """Checks a sweep's winners at other shapes, and warns of each that fails at one."""
    spent, measured = sweep.elapsed, sum(each.measured for each in results)
    if not (measured and (configs := _likely_choices(results))):
        return
    seconds = min(_SHARE_FOR_PROBES * spent, (sweep.seconds or float("inf")) - spent)
    first_seconds = spent / measured * (len(configs) + _TRIALS_TO_START)
    with _families_of(given, workload, settings) as (fitter, families):
        for family in (each for each in families if each.setup.device == devices.device.name):
            fitter.probe(
                family, workload, configs, devices, seconds=seconds, first_seconds=first_seconds
            )
            record = ProbeRecord(fitter.database, family, given, configs)
            for config in configs:
                if (option := record.limited(Option(config=config, rules={}), workload)).failed:
                    log.warning("%s with %s %s.", family, format_config(config), option.reach)


def _likely_choices(results: Sequence[TuneResult]) -> list[Config]:
    """The commonest winners, and the default."""
    won = [each.best.config for each in results if each.best]
    by_key = {config_key(each): each for each in won}
    configs = [by_key[key] for key, _ in Counter(map(config_key, won)).most_common(MAX_CONFIGS - 1)]
    default = results[0].default
    return [*configs, default.config] if default and default.config not in configs else configs
