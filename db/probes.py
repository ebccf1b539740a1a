"""Keeps how configs fared at shapes where they were checked and not timed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tiletune.common.hashing import fingerprint
from tiletune.db.database import Database
from tiletune.db.queries import among
from tiletune.db.records import now
from tiletune.db.rows import shortened
from tiletune.db.run_writer import insert_new
from tiletune.db.schema import probes
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Mismatch, Status
from tiletune.spaces.shapes import Shape, format_shape, parse_shape


@dataclass(frozen=True)
class Probe:
    """With no `status` it could not be tried, and `log` says why. `key` hashes its launch."""

    shape: Shape
    config: Config
    status: Status | None
    log: str = ""
    key: str = ""
    mismatch: Mismatch | None = None


def store_probes(database: Database, setup_id: int, found: Sequence[Probe]) -> None:
    """They belong to a tuned setup, and so go stale with its source, compiler and driver."""
    rows: list[dict[str, Any]] = [
        {
            "shape": format_shape(each.shape),
            "config": each.config,
            "status": each.status and each.status.value,
            "log": shortened(each.log),
            "key": each.key,
            "mismatch": each.mismatch and each.mismatch.as_json(),
            "probed_at": now(),
        }
        for each in found
    ]
    rows = [row | {"uid": fingerprint(row), "setup_id": setup_id} for row in rows]
    database.write(lambda connection: insert_new(connection, probes, rows))


def find_probes(database: Database, setup_ids: Iterable[int]) -> list[Probe]:
    """The earliest first."""
    query = probes.select().where(among(probes.c.setup_id, setup_ids)).order_by(probes.c.probed_at)
    return [
        Probe(
            parse_shape(row.shape),
            row.config,
            row.status and Status(row.status),
            row.log,
            row.key,
            row.mismatch and Mismatch.from_json(row.mismatch),
        )
        for row in database.fetch(query)
    ]
