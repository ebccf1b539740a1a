"""The release's database, JSON export and job file open whole."""

import contextlib
import json
import sqlite3

import pytest

import tiletune
from tests.command import call_json
from tests.compatibility import surface


@pytest.fixture(autouse=True)
def _released_files(folder):
    surface.unpack(folder)


def view_rows():
    with contextlib.closing(sqlite3.connect("tiletune.db")) as connection:
        return {
            view: connection.execute(f"SELECT {', '.join(columns)} FROM {view}").fetchall()
            for view, columns in surface.read("views.txt").items()
        }


def test_the_views_show_what_they_showed():
    before = view_rows()
    assert len(tiletune.trials()) == len(before["v_trials"]) > 0
    for view, rows in view_rows().items():
        assert sorted(rows, key=repr) == sorted(before[view], key=repr)


@pytest.mark.parametrize("is_merged", [False, True])
def test_every_winner_is_kept(folder, is_merged):
    if is_merged:
        tiletune.merge("tiletune.db", db="merged.db")
    today = call_json("best", "--db", "merged.db" if is_merged else "tiletune.db")
    for then, now in zip(json.loads((folder / "best.json").read_text()), today, strict=True):
        assert then == {key: now[key] for key in then}


def test_a_source_of_merge_is_left_as_it_was(folder):
    before = (folder / "tiletune.db").read_bytes()
    assert tiletune.merge("tiletune.db", db="merged.db")["trials"] > 0
    assert (folder / "tiletune.db").read_bytes() == before


def test_a_read_only_database_opens_whole(folder):
    count, path = len(view_rows()["v_trials"]), folder / "tiletune.db"
    # SQLite only reads a file whose header has an unknown write version, even for root.
    contents = bytearray(path.read_bytes())
    contents[18] = 3
    path.write_bytes(contents)
    assert (
        len(tiletune.trials()) == tiletune.sql("SELECT count(*) FROM v_trials").rows[0][0] == count
    )
    assert len(tiletune.best()) == len(json.loads((folder / "best.json").read_text()))
    with pytest.raises(tiletune.TiletuneError, match="readonly"):
        tiletune.tune("job.toml", budget=1)
    assert path.read_bytes() == contents


def test_the_export_chooses_among_its_configs(folder):
    (selector,) = json.loads((folder / "export.json").read_text())["defaults"]
    defaults = tiletune.load_defaults("export.json")
    for shape in selector["shapes"]:
        choice = defaults.select("reduction", shape, device=selector["device"])
        assert choice.config in [each["config"] for each in selector["configs"]]
        assert choice.match == "device"


@pytest.mark.slow
def test_the_job_tunes():
    result = tiletune.tune("job.toml", budget=1, db="new.db")
    assert result.best.config.items() >= {"block_size_x": 32, "items": 1}.items()
    assert tiletune.space("job.toml").legal == 4
