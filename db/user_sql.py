"""Runs a user's own query, which can only read."""

import sqlite3
from dataclasses import dataclass
from typing import Any

from tiletune.common.display import ROWS_IN_HTML, Tabular, html_table, keyed
from tiletune.common.errors import InputError
from tiletune.db.column_types import DamagedValueError
from tiletune.db.damage import is_undecodable
from tiletune.db.database import Database

MAX_ROWS = 5_000_000
_STEPS_BETWEEN_SIGNALS = 100_000
_READING = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)


@dataclass(frozen=True)
class QueryResult(Tabular):
    columns: tuple[str, ...]
    rows: list[tuple[Any, ...]]

    def _records(self) -> list[dict[tuple[str, str], Any]]:
        if len(set(self.columns)) < len(self.columns):
            raise InputError("Two columns have one name. Rename one with AS.")
        return [keyed(dict(zip(self.columns, row, strict=True))) for row in self.rows]

    def _repr_html_(self) -> str:
        return html_table(self.columns, self.rows[:ROWS_IN_HTML], len(self.rows))


def run_query(database: Database, query: str) -> QueryResult:
    connection = database.engine.raw_connection()
    cursor: Any = connection.cursor()
    try:
        if database.engine.dialect.name == "sqlite":
            cursor.execute("PRAGMA query_only = ON")
            cursor.connection.set_authorizer(_authorize)
            # Python handles a signal only while it runs, so SQLite calls it now and then.
            cursor.connection.set_progress_handler(lambda: False, _STEPS_BETWEEN_SIGNALS)
            cursor.execute(query)
        else:
            cursor.execute("SET TRANSACTION READ ONLY")
            # A prepared statement is a single one, so none can follow a COMMIT.
            cursor.execute(query, prepare=True)
        if cursor.description is None:
            raise InputError("That is no query. Start with SELECT, as in: SELECT * FROM v_best")
        columns, rows = tuple(each[0] for each in cursor.description), cursor.fetchmany(MAX_ROWS)
        if cursor.fetchone() is not None:
            raise InputError(f"The query gives more than {MAX_ROWS:,} rows. Add a LIMIT.")
        return QueryResult(columns, rows)
    except (database.engine.dialect.loaded_dbapi.Error, sqlite3.Warning) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
            # The driver drops the exception that ended the progress handler.
            raise KeyboardInterrupt from None
        if is_undecodable(error):
            raise DamagedValueError("a text is not UTF-8") from None
        raise InputError(
            f"The query failed: {str(error).strip().rstrip('.')}. `sql` runs one read-only "
            "statement, over the views v_trials, v_best and v_runs."
        ) from None
    finally:
        connection.invalidate()


def _authorize(action: int, table: str | None, *_: object) -> int:
    # SQLite asks to update its own catalogue when it sets up a function such as json_each.
    is_catalogue = action == sqlite3.SQLITE_UPDATE and table == "sqlite_master"
    return sqlite3.SQLITE_OK if action in _READING or is_catalogue else sqlite3.SQLITE_DENY
