"""What every export format is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tiletune.common.display import Shown
from tiletune.common.errors import NoResultError
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.db.queries import Selection, find_best
from tiletune.db.records import Best
from tiletune.selectors.changes import ChangeDetector, State, left_out
from tiletune.selectors.winners import reasons_not_to_export
from tiletune.spaces.shapes import Shape
from tiletune.workloads.loading import WorkloadLike

_UNCONFIRMED = "it was imported, or its run was cut short; `tiletune tune` confirms a winner."


@dataclass(frozen=True, kw_only=True)
class ExportRequest:
    """`output` is the file's name, for a format that refers to itself. It is not written to.

    `kernel` is the Kernel that the user asked to export, if any.
    """

    database: Database
    db: Location
    selection: Selection
    output: str
    apply_to: Sequence[Shape] = ()
    ranges: bool = False
    kernel: WorkloadLike | None = None
    iree_flags: Sequence[str] | None = None

    @cached_property
    def detector(self) -> ChangeDetector:
        """One for the whole export, so that no reference is run twice."""
        return ChangeDetector(self.database, self.kernel)


@dataclass(frozen=True)
class Export(Shown):
    """`notes` tell the user what was left out, and how to use the file.

    `other_files` are written beside it, by their paths.
    """

    text: str
    entries: int
    notes: tuple[str, ...] = ()
    other_files: Mapping[str, str] = field(default_factory=dict)


def ranked_by(request: ExportRequest) -> dict[str, str]:
    """By each setup's key, the objective of the winner that `best` gives for this request."""
    found = find_best(request.database, request.selection)
    if (objective := request.selection.objective) and not found:
        raise NoResultError(f"No trial that matches has a value of {objective.metric!r}.")
    return {each.setup.key: each.verdict.objective for each in found}


def _why_unconfirmed(request: ExportRequest) -> str:
    objective = request.selection.objective
    return f"it was not tuned for {objective}, {_UNCONFIRMED}" if objective else _UNCONFIRMED


def exportable_winners(
    request: ExportRequest, found: Sequence[Best] | None = None, *, may_be_empty: bool = False
) -> tuple[list[Best], list[str]]:
    """The confirmed winners that still stand today, and a note on each that is left out.

    They are drawn from `found`, or else from all that the request selects.
    """
    found = find_best(request.database, request.selection) if found is None else found
    reasons = reasons_not_to_export(request.detector, found)
    winners, unconfirmed, objections = [], [], []
    for best in found:
        if not best.confirmed:
            unconfirmed.append(left_out(best, _why_unconfirmed(request)))
            continue
        reason, finding = reasons.get(best.setup_id), request.detector.check(best)
        is_changed = finding.state is State.CHANGED
        if is_changed and not request.selection.include_stale:
            reason = finding.reason
        if reason:
            objections.append(left_out(best, reason))
        else:
            winners.append(replace(best, stale=best.stale or is_changed))
    if not winners and may_be_empty:
        return [], objections
    if not winners:
        lines = ["There is no confirmed winner to export.", *objections, *unconfirmed]
        raise NoResultError("\n".join(lines))
    return winners, objections + unconfirmed
