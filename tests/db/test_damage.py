"""A damaged row is named, whichever column is damaged, in whichever way, and whoever reads it."""

import contextlib
import gzip
import shutil
import sqlite3

import pytest
import sqlalchemy as sa

import tiletune
from tests.command import call
from tests.conftest import ROOT
from tests.samples import write_table
from tiletune.common.errors import StorageError
from tiletune.db import damage, schema
from tiletune.db.column_types import Checked
from tiletune.db.database import Database
from tiletune.db.models import ModelRecord, find_models, store_model
from tiletune.db.probes import Probe, store_probes
from tiletune.db.queries import Selection, find_trials

FIXTURES = ROOT / "tests/db/fixtures"
NOT_UTF8 = "CAST(x'7bff' AS TEXT)"
COLUMNS = [
    column
    for table in schema.metadata.sorted_tables
    for column in table.c
    if not column.primary_key
]
READERS = [
    ("best",),
    ("best", "--json"),
    ("trials", "--csv"),
    ("trial", "1"),
    ("runs", "--json"),
    ("compare", "2", "2"),
    ("export", "--format", "json"),
    ("export", "--format", "c-header"),
    ("export", "--format", "t4"),
    ("tune", "bowl.csv", "--budget", "6"),
    ("import", "bowl.csv"),
    ("sql", "SELECT * FROM v_trials"),
]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """Has a row in every table."""
    folder = tmp_path_factory.mktemp("sound")
    with contextlib.chdir(folder):
        tiletune.import_results(write_table(folder / "bowl.csv"))
        tiletune.tune("bowl.csv", budget=6)
        tiletune.fit_defaults("bowl.csv")
        with Database() as database:
            store_model(database, "m.mlir", "cpu", ModelRecord(given_flags=[], flags=[]))
            store_probes(database, 1, [Probe((7,), {"tile": 1}, None)])
    return folder


@pytest.fixture
def copy(sound, folder):
    shutil.copytree(sound, folder, dirs_exist_ok=True)


def spoil(table, change):
    """Returns the row's id."""
    with contextlib.closing(sqlite3.connect("tiletune.db")) as connection, connection:
        (id,) = connection.execute(f"SELECT max(id) FROM {table}").fetchone()
        assert connection.execute(f"UPDATE {table} SET {change} WHERE id = {id}").rowcount == 1
    return id


def test_every_column_is_checked():
    assert [e for e in COLUMNS if not (isinstance(e.type, Checked) or e.foreign_keys)] == []


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("*.db.gz")), ids=lambda path: path.name)
def test_no_release_wrote_a_row_that_counts_as_damaged(folder, fixture):
    (folder / "tiletune.db").write_bytes(gzip.decompress(fixture.read_bytes()))
    with Database() as database:
        assert database.read(damage.first_damage) is None


@pytest.mark.parametrize("value", [NOT_UTF8, "x'00ff'"])
@pytest.mark.parametrize("column", COLUMNS, ids=str)
def test_bytes_in_any_column_are_named(copy, column, value):
    id = spoil(column.table.name, f'"{column.name}" = {value}')
    place = f"tiletune.db is damaged at row {id} of the table {column.table}, column {column.name}:"
    with pytest.raises(StorageError, match=place):
        tiletune.merge("tiletune.db", db="other.db")


@pytest.mark.parametrize(
    ("table", "change", "command"),
    [
        ("trials", "config = '{\"x\": 1'", "trials"),
        ("trials", "config = '[1]'", "trials"),
        ("trials", "config = 'null'", "export --format csv"),
        ("trials", "status = 'fine'", "trials"),
        ("trials", "time_ms = 'fast'", "report"),
        ("trials", "status = 'ok', time_ms = NULL", "trials"),
        ("trials", "samples_ms = '[\"1\"]'", "optuna 2 -o journal"),
        ("trials", 'mismatch = \'{"kind": "odd", "output": "y"}\'', "trials"),
        ("trials", f"log = {NOT_UTF8}", "sql SELECT*FROM[v_trials]"),
        ("trials", "run_id = 99", "merge tiletune.db --db other.db"),
        ("setups", "shape = 'axb'", "best"),
        ("setups", "device_kind = 'fpga'", "runs"),
        ("setups", "target_limits = json_set(target_limits, '$.more', 1)", "best"),
        ("setups", "target_limits = '{}'", "trials"),
        ("runs", "objective = ''", "best"),
        ("runs", "space = '{\"total\": 3}'", "report"),
        ("verdicts", "best_ms = 0", "best"),
        ("verdicts", "speedup_low = 1, speedup_high = NULL", "best"),
        ("verdicts", 'checks = \'{"launches": "many"}\'', "best"),
        ("selectors", "document = json_remove(document, '$.tree')", "export --format python"),
    ],
)
def test_a_value_that_makes_no_sense_is_named(copy, table, change, command):
    id = spoil(table, change)
    finished = call(*command.split())
    assert finished.returncode == 2
    assert f"tiletune.db is damaged at row {id} of the table {table}," in finished.stderr


def test_a_models_record_is_named(copy):
    id = spoil("models", "document = json_set(document, '$.flags', 5)")
    with pytest.raises(StorageError, match=f"row {id} of the table models"), Database() as database:
        find_models(database, "m.mlir", "cpu")


def test_a_merge_names_the_database_that_is_damaged(copy):
    shutil.copy("tiletune.db", "sound.db")
    spoil("setups", f"key = {NOT_UTF8}")
    with pytest.raises(StorageError, match=r"database tiletune\.db is damaged"):
        tiletune.merge("sound.db")


def test_a_row_that_stops_a_migration_is_named(folder):
    (folder / "tiletune.db").write_bytes(gzip.decompress((FIXTURES / "0001.db.gz").read_bytes()))
    id = spoil("trials", "status = 'wrong_result', log = x'00'")
    with pytest.raises(StorageError, match=f"row {id} of the table trials, column log"):
        tiletune.best()


def test_either_engine_names_the_row(db, folder):
    tiletune.import_results(write_table(folder / "bowl.csv"), db=db)
    change = sa.text("UPDATE trials SET config = '[]' WHERE id = 5")
    with Database(db) as database:
        database.write(lambda connection: connection.execute(change))
    with pytest.raises(StorageError, match="row 5 of the table trials, column config"):
        tiletune.trials(db=db)


def test_a_config_that_lost_a_name_is_blamed_once_that_is_missed(copy):
    id = spoil("trials", "config = json_remove(config, '$.x')")
    with pytest.raises(StorageError, match=f"row {id} of the table trials"), Database() as database:
        [each.config["x"] for each in find_trials(database, Selection())]


def test_another_error_is_not_blamed_on_a_sound_database(copy):
    with pytest.raises(KeyError, match="mine"), Database():
        raise KeyError("mine")


@pytest.mark.slow
@pytest.mark.parametrize("column", COLUMNS, ids=str)
def test_no_command_ends_in_a_traceback(sound, folder, column):
    is_json = isinstance(column.type, Checked) and isinstance(column.type.impl, sa.JSON)
    for value in ("'{}'", '\'{"x": "y"}\'', "'[]'") if is_json else ("'odd'",):
        shutil.copytree(sound, folder, dirs_exist_ok=True)
        spoil(column.table.name, f'"{column.name}" = {value}')
        for command in READERS:
            assert call(*command).returncode in (0, 1, 2)
