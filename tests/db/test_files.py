"""SQLite files: those of other programs, and those of earlier versions."""

import gzip
import json
from pathlib import Path

import pytest

import tiletune
from tests.command import call, call_json
from tests.samples import write_table
from tiletune.db.migrations import REVISIONS

FIXTURES = Path(__file__).parent / "fixtures"


def without_new_keys(now, then):
    """A later version may add keys at any depth."""
    if not (isinstance(now, dict) and isinstance(then, dict)):
        return now
    return {key: without_new_keys(now[key], value) for key, value in then.items()}


@pytest.mark.parametrize("contents", [b"x", b"name,age\n" * 500, b"SQLite format 3\0" + bytes(99)])
def test_another_programs_file_is_refused_untouched(folder, contents):
    (folder / "tiletune.db").write_bytes(contents)
    finished = call("tune", write_table(folder / "bowl.csv"))
    assert finished.returncode == 2
    assert "tiletune.db" in finished.stderr
    assert (folder / "tiletune.db").read_bytes() == contents


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("*.db.gz")), ids=lambda path: path.name)
def test_every_released_schema_opens_whole(folder, fixture):
    (folder / "tiletune.db").write_bytes(gzip.decompress(fixture.read_bytes()))
    stored = json.loads(fixture.with_name(fixture.name.replace(".db.gz", ".json")).read_text())
    assert {
        table: tiletune.sql(f"SELECT count(*) FROM {table}").rows[0][0] for table in stored["rows"]
    } == stored["rows"]
    for then, now in zip(stored["best"], call_json("best"), strict=True):
        assert without_new_keys(now, then) == then
    assert len(call_json("trials")) == stored["rows"]["trials"]
    assert "tiletune_select" in tiletune.export(format="c-header").text
    assert tiletune.tune(write_table(folder / "new.csv"), budget=3).measured == 3


@pytest.mark.parametrize(
    "export", sorted(FIXTURES.glob("*.export.json")), ids=lambda path: path.name
)
def test_every_released_export_loads(export):
    choice = tiletune.load_defaults(export).select("reduction", (64, 512))
    assert choice.config in [each["config"] for each in json.loads(export.read_text())["winners"]]


def test_the_current_revision_has_a_fixture():
    assert (FIXTURES / f"{REVISIONS[-1]}.db.gz").exists()
