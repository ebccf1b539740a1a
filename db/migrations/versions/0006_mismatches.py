"""How a wrong trial is wrong, as a record. Earlier trials said so only in their logs."""

import re
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_STRAY = re.compile(
    r"It writes outside (.+)\.$"
    r"|The kernel wrote (?:before the start of|past the end of|to its input) '(.+)'\."
    r"|The input '(.+)' was overwritten\.",
    re.MULTILINE,
)
_VALUES = re.compile(
    r"^(?:In '(.+)',|(.+):) ([\d,]+) of ([\d,]+) elements are wrong; the first, at .+, is (\S+) "
    r"and should be (\S+?)\.?$",
    re.MULTILINE,
)
_INPUTS = re.compile(r"^On the (.+) inputs, not those that it was timed on:", re.MULTILINE)


def _mismatch(log: str) -> dict[str, Any] | None:
    """A log gives the first wrong element and not the worst, so no element is kept."""
    inputs = {"inputs": other[1]} if (other := _INPUTS.search(log)) else {}
    if stray := _STRAY.search(log):
        return {"kind": "stray", "output": stray[1] or stray[2] or stray[3], **inputs}
    if values := _VALUES.search(log):
        count, total = (int(values[each].replace(",", "")) for each in (3, 4))
        kind = "not_finite" if values[5].lstrip("-") in ("nan", "inf") else "values"
        output = values[1] or values[2]
        return {"kind": kind, "output": output, "count": count, "total": total, **inputs}
    return None


def upgrade() -> None:
    op.add_column("trials", sa.Column("mismatch", sa.JSON))
    connection = op.get_bind()
    trials = sa.table(
        "trials", *map(sa.column, ("id", "status", "log")), sa.column("mismatch", sa.JSON)
    )
    wrong = sa.select(trials.c.id, trials.c.log).where(trials.c.status == "wrong_result")
    found = [
        {"of": id, "mismatch": mismatch}
        for id, log in connection.execute(wrong).all()
        if (mismatch := _mismatch(log))
    ]
    if found:
        connection.execute(trials.update().where(trials.c.id == sa.bindparam("of")), found)
