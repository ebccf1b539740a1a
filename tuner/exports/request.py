"""What every export format is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass

from tiletune.api.workloads import rebuild_workload
from tiletune.backends import load_backend
from tiletune.db.database import Database
from tiletune.db.engines import Location
from tiletune.db.queries import Selection, find_best
from tiletune.db.records import Best
from tiletune.spaces.errors import InputError, NoResultError
from tiletune.spaces.legality import judge
from tiletune.spaces.shapes import Shape


@dataclass(frozen=True, kw_only=True)
class ExportRequest:
    """`output` is the file's name, for a format that refers to itself. It is not written to."""

    database: Database
    db: Location
    selection: Selection
    output: str
    apply_to: Sequence[Shape] = ()


@dataclass(frozen=True)
class Export:
    """`notes` tell the user what was left out, and how to use the file."""

    text: str
    entries: int
    notes: tuple[str, ...] = ()


def exportable_winners(request: ExportRequest) -> tuple[list[Best], list[str]]:
    """The confirmed winners that today's rules allow, and a note on each that is left out."""
    winners, notes = [], []
    for best in find_best(request.database, request.selection):
        if objection := _objection(best):
            notes.append(f"Left out {best.setup.title} on {best.setup.device}: {objection}")
        else:
            winners.append(best)
    if not winners:
        raise NoResultError("\n".join(["There is no confirmed winner to export.", *notes]))
    return winners, notes


def _objection(best: Best) -> str | None:
    if not best.confirmed:
        return "it was imported, or its run was cut short; `tiletune tune` confirms a winner."
    config = best.verdict.best_config
    try:
        workload = rebuild_workload(best.setup)
    except InputError:
        # A user's kernel that is not at hand: its rules held when it was tuned.
        return None
    space = load_backend(best.setup.backend).program(workload, best.setup.target, None).space
    # A compiler's own choice lies outside the space, and needs no permission of ours.
    if config == best.verdict.default_config and not set(space.names) <= set(config):
        return None
    try:
        legality = judge(space, config, None)
    except InputError as error:
        return f"its parameters have changed since it was tuned. {error}"
    return None if legality.legal else legality.explanation
