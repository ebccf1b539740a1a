"""What every export format is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass

from tiletune.common.errors import NoResultError
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.db.queries import Selection, find_best
from tiletune.db.records import Best
from tiletune.selectors.winners import find_objections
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
    kernel: WorkloadLike | None = None


@dataclass(frozen=True)
class Export:
    """`notes` tell the user what was left out, and how to use the file."""

    text: str
    entries: int
    notes: tuple[str, ...] = ()


def exportable_winners(request: ExportRequest) -> tuple[list[Best], list[str]]:
    """The confirmed winners that still stand today, and a note on each that is left out."""
    found = find_best(request.database, request.selection)
    objections = find_objections(request.database, found, request.kernel, reads_any_file=True)
    objections |= {each.setup_id: _UNCONFIRMED for each in found if not each.confirmed}
    winners = [each for each in found if each.setup_id not in objections]
    notes = [
        f"Left out {each.setup.title} on {each.setup.device}: {objections[each.setup_id]}"
        for each in found
        if each.setup_id in objections
    ]
    if not winners:
        raise NoResultError("\n".join(["There is no confirmed winner to export.", *notes]))
    return winners, notes
