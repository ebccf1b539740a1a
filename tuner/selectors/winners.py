"""Holds stored winners against today's rules and against stored failures."""

from collections.abc import Sequence

from tiletune.backends import find_backend, load_backend
from tiletune.common.errors import InputError, UnavailableError
from tiletune.db.database import Database
from tiletune.db.outcomes import failed_winners
from tiletune.db.records import Best
from tiletune.spaces.legality import judge
from tiletune.workloads.loading import WorkloadLike, rebuild_workload


def find_objections(
    database: Database,
    winners: Sequence[Best],
    given: WorkloadLike | None = None,
    *,
    reads_any_file: bool,
) -> dict[int, str]:
    """By setup, why its winner no longer stands.

    A model takes seconds to compile and a recording to parse, so without `reads_any_file` the only
    files that are read are users' jobs.
    """
    failed = failed_winners(database, {each.setup_id: each.verdict.best_config for each in winners})
    objections = {id: f"its winner is stored as {status}." for id, status in failed.items()}
    for best in winners:
        is_quick = not best.setup.origin or _is_kernel(best)
        if best.confirmed and (is_quick or reads_any_file) and (broken := _broken(best, given)):
            objections.setdefault(best.setup_id, broken)
    return objections


def _is_kernel(best: Best) -> bool:
    backend = find_backend(best.setup.backend)
    return backend is not None and backend.builds_kernel_source


def _broken(best: Best, given: WorkloadLike | None) -> str | None:
    config = best.verdict.best_config
    try:
        workload = rebuild_workload(best.setup, given)
        space = load_backend(best.setup.backend).program(workload, best.setup.target, None).space
    except (InputError, UnavailableError):
        # The workload is not at hand: its rules held when it was last tuned.
        return None
    is_default, is_kernel = config == best.verdict.default_config, _is_kernel(best)
    # A compiler's own choice lies outside the space, and needs no permission of ours.
    if is_default and not is_kernel and not set(space.names) <= set(config):
        return None
    try:
        legality = judge(space, config, None)
    except InputError as error:
        return f"its parameters have changed since it was tuned. {error}"
    return None if legality.legal else legality.explanation
