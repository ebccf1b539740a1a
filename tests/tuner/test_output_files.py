"""No command writes its output over a database."""

import contextlib
import sqlite3
import stat

import pytest

import tiletune
from tests.command import call
from tests.samples import write_table
from tiletune.common.errors import InputError

WRITERS = [("export", "--format", "csv", "-o"), ("report", "-o"), ("optuna", "1", "-o")]


@pytest.fixture
def stored(folder):
    tiletune.import_results(write_table(folder / "bowl.csv"))
    return folder


@pytest.mark.parametrize("command", WRITERS, ids=lambda command: command[0])
def test_no_part_of_any_database_is_replaced(stored, command):
    with contextlib.closing(sqlite3.connect("notes")) as other:
        other.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
        (stored / "link.csv").symlink_to("notes-shm")
        (stored / "hard.csv").hardlink_to("notes-wal")
        names = ["tiletune.db", "tiletune.db-wal", "notes", "notes-wal", "notes-shm"]
        before = {each: each.stat().st_ino for each in stored.iterdir()}
        for name in (*names, "notes-journal", "link.csv", "hard.csv"):
            finished = call(*command, name)
            assert (finished.returncode, "database" in finished.stderr) == (2, True), name
        assert {each: each.stat().st_ino for each in stored.iterdir()} == before
        assert other.execute("SELECT * FROM notes").fetchall() == []


def test_compile_replaces_no_database_in_its_folder(stored):
    pytest.importorskip("cuda.bindings")
    file = tiletune.compile("reduction", "out", target="sm_90").files[0]
    file.write_bytes(database := (stored / "tiletune.db").read_bytes())
    with pytest.raises(InputError, match="is a database"):
        tiletune.compile("reduction", "out", target="sm_90")
    assert file.read_bytes() == database


def test_a_new_database_does_not_take_the_place_of_anothers_log(stored):
    with pytest.raises(InputError, match="part of the database tiletune"):
        tiletune.import_results("bowl.csv", db="tiletune.db-wal")


@pytest.mark.parametrize("command", WRITERS[:2], ids=lambda command: command[0])
def test_another_file_is_replaced_and_keeps_its_mode(stored, command):
    file = stored / "lab-journal"
    file.touch(0o600)
    assert call(*command, file).returncode == 0
    assert "bowl" in file.read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
