"""Decides which stored winners may still be shown or exported."""

import logging
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from tiletune.backends import load_backend
from tiletune.common.errors import InputError, UnavailableError
from tiletune.db.database import Database
from tiletune.db.outcomes import failed_winners
from tiletune.db.queries import Selection, find_setups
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


def review_for_listing(
    database: Database, winners: Sequence[Best], given: WorkloadLike | None
) -> tuple[dict[int, str], dict[int, str]]:
    """By setup id, why `best` leaves a winner out, and why it marks one as that of an old kernel.

    This has to be quick. It reads no model or recording, which takes seconds. Unless a kernel is
    `given`, it runs a reference only where a job seems to have been edited since it was tuned.
    """
    reasons, detector = _stored_failures(database, winners), ChangeDetector(database, given)
    edited, errors = dict[int, str](), set()
    tuned_at = {
        each.id: datetime.fromisoformat(each.used_at).timestamp()
        for name in {best.setup.problem.workload for best in winners if is_from_job(best.setup)}
        for each in find_setups(database, Selection(workload=name, include_stale=True))
    }
    for best in winners:
        setup, id = best.setup, best.setup_id
        if setup.is_recorded or (setup.origin and not is_from_job(setup)):
            continue
        if best.confirmed and (broken := _broken_rule(best, given)):
            reasons.setdefault(id, broken)
        if best.stale or not setup.variant:
            continue
        try:
            if Path(setup.origin).is_file():
                require_loadable(setup, with_data=False)
            if reason := _why_edited(detector, best, tuned_at.get(id, 0)):
                is_behind = Path(setup.origin).is_file() and detector.predates_edit(best)
                (reasons if is_behind else edited).setdefault(id, reason)
        except InputError as error:
            errors.add(str(error))
    for message in sorted(errors):
        log.warning("A job does not load, so its winners were not checked against it. %s", message)
    return reasons, edited


def _why_edited(detector: ChangeDetector, best: Best, tuned_at: float) -> str:
    setup = best.setup
    may_differ = detector.predates_edit(best)
    if detector.given is not None or Path(setup.origin).is_file():
        try:
            today = rebuild_workload(setup, detector.given)
        except InputError:
            may_differ = True
        else:
            if setup.variant == today.variant and setup.kernel_hash not in ("", today.kernel_hash):
                return "its source changed after it was tuned. Tune it again."
            files = today.files(with_source=not setup.kernel_hash)
            # A file that is moved or restored keeps its time of modification, but not this one.
            is_touched = any(not e.exists() or e.stat().st_ctime > tuned_at for e in files)
            may_differ |= is_touched or detector.given is not None
    finding = detector.check(best) if may_differ else None
    return finding.reason if finding and finding.state is State.CHANGED else ""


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
