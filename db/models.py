"""Keeps what was decided for a whole model, so that an export needs no device."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from tiletune.common.hashing import fingerprint
from tiletune.db.column_types import of_record, require
from tiletune.db.database import Database
from tiletune.db.records import now
from tiletune.db.run_writer import insert_new
from tiletune.db.schema import models


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """`flags` are the `given_flags`, and any that a search added.

    `left_out` says, by dispatch, why its winner must stay out of the spec. `kept` is the user's own
    spec, and `failure` says how the tuned build went wrong.
    """

    given_flags: list[str]
    flags: list[str]
    left_out: dict[str, str] = field(default_factory=dict)
    kept: str = ""
    failure: str | None = None


_check_record = of_record(ModelRecord)


def store_model(database: Database, origin: str, target: str, record: ModelRecord) -> None:
    row = {"origin": origin, "target": target, "document": asdict(record), "decided_at": now()}
    row["uid"] = fingerprint(row)
    database.write(lambda connection: insert_new(connection, models, [row]))


def find_models(database: Database, origin: str, target: str) -> list[ModelRecord]:
    """The latest first."""
    query = models.select().filter_by(origin=origin, target=target)
    latest = query.order_by(models.c.decided_at.desc())
    return [_record(row.document) for row in database.fetch(latest)]


def _record(document: dict[str, Any]) -> ModelRecord:
    """A document may hold more than an export needs."""
    needed = {e.name: document[e.name] for e in fields(ModelRecord) if e.name in document}
    require(_check_record, needed)
    return ModelRecord(**needed)
