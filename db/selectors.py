"""Keeps what took a device to work out, such as fitted selectors, to be read without one."""

from typing import Any

from tiletune.common.hashing import fingerprint
from tiletune.db.database import Database
from tiletune.db.records import now
from tiletune.db.run_writer import insert_new
from tiletune.db.schema import selectors


def store_selector(database: Database, basis: str, document: dict[str, Any]) -> None:
    """`basis` identifies the winners that it was fitted to."""
    fitted_at = now()
    row = {"basis": basis, "document": document, "fitted_at": fitted_at}
    row["uid"] = fingerprint(basis, document, fitted_at)
    database.write(lambda connection: insert_new(connection, selectors, [row]))


def find_selector(database: Database, basis: str) -> dict[str, Any] | None:
    query = selectors.select().where(selectors.c.basis == basis)
    latest = query.order_by(selectors.c.fitted_at.desc()).limit(1)
    return next((row.document for row in database.fetch(latest)), None)
