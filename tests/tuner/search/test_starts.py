"""Starting a search from the user's own configs."""

import json

import numpy as np
import pytest

import tiletune
from tests.command import call, call_json
from tiletune.search.start_files import read_starts

WANTED = [{"x": "7", "y": "3"}, {"x": "2", "y": "9"}]


@pytest.fixture
def table(folder):
    """The fastest config stands alone, where no search would look for it."""
    rows = [
        f"{x},{y},{0.5 if (x, y) == (7, 3) else 1 + abs(x - 16) + abs(y - 16)}"
        for x in range(1, 21)
        for y in range(1, 21)
        if x != y
    ]
    (folder / "t.csv").write_text("\n".join(["x,y,time_ms", *rows]))
    return "t.csv"


def test_starts_come_first_whatever_the_budget_and_are_measured_once(table):
    first = tiletune.tune(table, start=iter([{"X": np.int64(2), "y": 9}, "x=7.0, y=3"]), budget=1)
    assert [each.config for each in first.trials] == [{"x": 2, "y": 9}, {"x": 7, "y": 3}]
    later = call_json("tune", table, "--start", "x=7,y=3", "--start", "x=1,y=2", "--budget", 12)
    assert (later["measured"], later["trials"][2]["config"]) == (10, {"x": 1, "y": 2})
    assert later["best"]["config"] == {"x": 7, "y": 3}


def test_a_start_that_cannot_run_is_named_and_having_none_is_an_error(table):
    some = call("tune", table, "--start", "x=4,y=4", "--start", "x=7,y=3", "--budget", 2)
    assert (some.returncode, "Cannot start from x=4,y=4" in some.stderr) == (0, True)
    none = call("tune", table, "--start", "x=7,z=3", "--db", "other.db")
    assert (none.returncode, "'z'" in none.stderr) == (2, True)


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n7,3\n2,9\n",
        ",x,y\n0,7,3\n1,2,9\n2,2,9\n",
        "shape,config.x,config.y,time_ms\n8,7,3,1.5\n9,2,9,1.5\n",
        "```\nx,y\n7,3\n2,9\n```\n",
        "\ufeffMy configs;\r\n\r\nx;y\r\n7;3\r\n;\r\n2;9\r\n",
        '# from the tutorial\n"x"\t"y"\n7\t3\nx\ty\n2\t9',
        "sep=;\nx;y\n7;3\n2;9\n",
        "[draft] Good configs\n\n| x | y |\n|--:|---|\n| 7 | 3 |\n| 2 | 9 |\n",
        "Unnamed: 0,x (px),y [rows]\n0,7 px,3\n1,2px,9 rows\n",
        "x,y,Remarks\n7,3,fast\n2,9,\n",
        "Tiles,,Depths\nx,y,\n7,3,\n2,9,\n",
        "x=7,y=3\n\n# the old default\nx = 2, y = 9  # slow\n",
        json.dumps(WANTED),
        json.dumps([{"config": each, "time_ms": 1.0} for each in WANTED]),
    ],
)
def test_a_file_of_starts_means_the_same_however_it_was_saved(folder, text):
    (folder / "starts.txt").write_text(text, newline="")
    assert read_starts("@starts.txt") == read_starts([folder / "starts.txt"]) == WANTED


@pytest.mark.parametrize(
    "text",
    [
        'tile,a\n"1,024",.5',
        "tile,a\n1.024E+03,5e-1",
        "sep=;\nTILE;A\n1.024;0,5",
        "tile|a\n1 024|.50",
    ],
)
def test_a_starts_numbers_may_be_a_spreadsheets(folder, text):
    (folder / "t.csv").write_text("tile,a,time_ms\n16,2,1\n1024,2,1\n1024,.5,2")
    (folder / "starts.csv").write_text(text)
    result = tiletune.tune("t.csv", start="@starts.csv", budget=1)
    assert [each.config for each in result.trials] == [{"tile": 1024, "a": 0.5}]


@pytest.mark.parametrize(
    "text", [",x,y,time_ms\n5,7.0,3.0,1.5", "x,Time (us),y\n7,15,3", '[{"x": 7.0, "y": "3"}]']
)
def test_a_start_may_come_from_a_table_of_results(folder, table, text):
    (folder / "starts.txt").write_text(text)
    (trial,) = tiletune.tune(table, start="@starts.txt", budget=1).trials
    assert repr(trial.config) == "{'x': 7, 'y': 3}"


def test_a_parameter_that_is_named_like_a_time_stays_in_a_start(folder):
    (folder / "t.csv").write_text("config.latency,x,time_ms\n1,1,1\n2,1,2\n3,1,3")
    (trial,) = tiletune.tune("t.csv", start="latency=3,x=1,time_ms=3", budget=1).trials
    assert trial.config == {"latency": 3, "x": 1}


def test_a_number_with_two_readings_in_the_space_is_refused(folder):
    (folder / "t.csv").write_text("tile,time_ms\n4,1\n4000,2")
    (folder / "starts.csv").write_text('tile\n"4,000"')
    with pytest.raises(tiletune.InputError, match="must be a whole number, and is '4,000'"):
        tiletune.tune("t.csv", start="@starts.csv")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no config"),
        ("7,3\n2,9", "needs a header"),
        ("x,y\n7,3,1\n2,9", "line 2 has a value in a column without a heading"),
        ("x,y\n7,3\nMean,3", "line 3: 'Mean' seems to start a summary"),
        ("x,x\n7,3", "two columns named 'x'"),
        ("x=7\ny,z=1", "line 2"),
        ("[[7, 3]]", "by their names"),
        ('{"x": [1, 2]}', "neither a number nor text"),
        ("x\n" + "1\n" * 1001, "at most 1,000"),
    ],
)
def test_a_bad_file_of_starts_gets_a_message(folder, text, cause):
    (folder / "starts.txt").write_text(text)
    with pytest.raises(tiletune.InputError, match=cause):
        read_starts("starts.txt")
