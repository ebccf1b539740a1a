"""Decides which stored winners may still be shown or exported."""

import logging
from collections.abc import Sequence
from pathlib import Path

from tiletune.backends import load_backend
from tiletune.common.errors import InputError, UnavailableError
from tiletune.db.database import Database
from tiletune.db.outcomes import failed_winners
from tiletune.db.records import Best
from tiletune.selectors.changes import ChangeDetector, State, require_loadable
from tiletune.spaces.legality import judge
from tiletune.workloads.loading import WorkloadLike, is_from_job, rebuild_workload

log = logging.getLogger("tiletune")


def reasons_not_to_export(detector: ChangeDetector, winners: Sequence[Best]) -> dict[int, str]:
    """By setup id, why a winner has failed or breaks today's rules."""
    reasons = _stored_failures(detector.database, winners)
    for best in winners:
        if best.confirmed and (broken := _broken_rule(best, detector.given)):
            reasons.setdefault(best.setup_id, broken)
    return reasons


def reasons_not_to_list(database: Database, winners: Sequence[Best]) -> dict[int, str]:
    """The same for `best`, which has to be quick.

    It reads no model or recording, which takes seconds. It runs a job's reference only at a shape
    that seems to have been tuned before the job's last edit.
    """
    reasons, detector = _stored_failures(database, winners), ChangeDetector(database)
    errors = set()
    for best in winners:
        setup = best.setup
        if not best.confirmed or (setup.origin and not is_from_job(setup)):
            continue
        if broken := _broken_rule(best, None):
            reasons.setdefault(best.setup_id, broken)
        if not Path(setup.origin).is_file():
            continue
        try:
            require_loadable(setup, with_data=False)
            if detector.predates_edit(best) and detector.check(best).state is State.CHANGED:
                reasons.setdefault(best.setup_id, detector.check(best).reason)
        except InputError as error:
            errors.add(str(error))
    for message in sorted(errors):
        log.warning("A job does not load, so its winners were not checked against it. %s", message)
    return reasons


def _stored_failures(database: Database, winners: Sequence[Best]) -> dict[int, str]:
    failed = failed_winners(database, {each.setup_id: each.verdict.best_config for each in winners})
    return {id: f"its winner is stored as {status}." for id, status in failed.items()}


def _broken_rule(best: Best, given: WorkloadLike | None) -> str | None:
    config = best.verdict.best_config
    try:
        workload = rebuild_workload(best.setup, given)
        program = load_backend(best.setup.backend).program(workload, best.setup.target, None)
        space = program.space
    except (InputError, UnavailableError):
        # Today's rules are unknown. The winner met those that it was tuned with.
        return None
    is_default = config == best.verdict.default_config
    # A compiler's own choice lies outside the space, so the rules do not apply to it.
    if is_default and not program.launch_plan and not set(space.names) <= set(config):
        return None
    try:
        legality = judge(space, config, None)
    except InputError as error:
        return f"its parameters have changed since it was tuned. {error}"
    return None if legality.legal else legality.explanation
