"""Reading, importing and exporting results that were measured elsewhere."""

import gzip
import json

import pytest

import tiletune
from tests.command import call, call_json
from tests.samples import write_table
from tiletune.backends.replay.reading import load
from tiletune.common.errors import InputError

CLEAN = "tile,kind,time_ms,status\n16,a,1.5,ok\n32,b,,compile_failed\n64,a,0.25,ok\n"
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "mark": "\ufeff" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Results, March\n\n" + CLEAN,
    "upper case": CLEAN.replace("tile,kind,time_ms,status", "TILE,KIND,TIME_MS,STATUS"),
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "a metric": "tile,kind,time_ms,status,GB/s\n16,a,1.5,ok,4\n32,b,,compile,\n64,a,.25,ok,24\n",
    "time first": "time,tile,kind\n1.5,16,a\ncompile_failed,32,b\n.25,64,a\n",
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "failure as time": "tile,kind,time\n16,a,1.5\n32,b,CompilationFailedConfig\n64.0,a,.25\n",
}
CACHE = (
    '{"kernel_name": "k", "problem_size": 100, "tune_params_keys": ["tile"], "cache": {\n'
    '"1": {"tile": 1, "time": 2.0, "times": [9, 9]},\n"2": {"tile": 2, "time": "InvalidConfig"},\n'
    '"3": {"tile": 3, "time": "RuntimeFailedConfig"},\n"4": {"tile": 4, "time": 1e20},'
)


def results(path):
    return [(row.config, row.status, row.time_ms) for each in load(path) for row in each.rows]


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_table_as_people_save_it(tmp_path, text):
    (tmp_path / "saved.csv").write_bytes(text.encode())
    assert results(tmp_path / "saved.csv") == [
        ({"tile": 16, "kind": "a"}, "ok", 1.5),
        ({"tile": 32, "kind": "b"}, "compile_failed", None),
        ({"tile": 64, "kind": "a"}, "ok", 0.25),
    ]


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_cache_that_was_never_closed(tmp_path, ending):
    (tmp_path / "k.json.gz").write_bytes(gzip.compress((CACHE + ending).encode()))
    failed = [({"tile": tile}, "runtime_failed", None) for tile in (3, 4)]
    assert results(tmp_path / "k.json.gz") == [({"tile": 1}, "ok", 2.0), *failed]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (CLEAN.replace("1.5", "fast"), "line 2: time_ms is 'fast'"),
        (CLEAN.replace("1.5", "-1"), "line 2: a config that passed needs a time above 0"),
        (CLEAN.replace("1.5", "1,5"), "line 2 has a value in a column without a heading"),
        (CLEAN.replace("compile_failed", "meh"), "line 3: Unknown status 'meh'"),
        (CLEAN.replace("kind", "tile"), "the column 'tile' twice"),
        (CLEAN.replace("time_ms", "speed"), "no header with a column time_ms"),
        (CLEAN + "16,a,3,ok\n", "two different results for tile=16,kind=a"),
        (CLEAN + "16,", "line 5: The time is ''"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("tile,time_ms\n", "holds no results"),
        (CACHE[:-9], "not valid JSON"),
        (CACHE.replace('"tile": 3', '"tile": [3]'), "entry '3': the parameter 'tile' is"),
        ('{"results": [{"configuration": {"a": 1}}]}', "result 1: invalidity"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_a_bad_file_adds_nothing_and_names_the_cause(folder, contents, cause):
    (folder / "bad.csv").write_bytes(contents.encode() if isinstance(contents, str) else contents)
    with pytest.raises(InputError, match=r"bad\.csv") as caught:
        tiletune.import_results(write_table(folder / "good.csv"), "bad.csv")
    assert cause in str(caught.value)
    assert not (folder / "tiletune.db").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["convolution-a100.cache.json.gz", "convolution-a100.t4.json.gz"])
def test_the_fields_files_import_once(folder, shared_data, name):
    (first,) = call_json("import", shared_data / "formats" / name)
    assert (first["configs"], first["failures"], first["added"]) == (4362, 161, 4362)
    assert round(first["best_ms"], 3) == 0.554
    assert call_json("import", shared_data / "formats" / name)[0]["added"] == 0
    assert tiletune.sql("SELECT count(*) FROM v_trials").rows == [(4362,)]
    (best,) = call_json("best")
    assert (best["device_kind"], best["confirmed"]) == ("imported", False)


@pytest.mark.parametrize("format", ["csv", "t4"])
def test_an_export_comes_back_whole_and_text_stays_text(folder, format):
    texts = ["=1+1", "007", "'quoted", "-x", 'a,"b"', "true"]
    rows = [{"configuration": {"status": t, "n": -1}, "invalidity": "timeout"} for t in texts]
    rows[0] |= {"invalidity": "correct", "times": {"runtimes": [1e-3, 3e-3]}}
    about = {"timeunit": "Seconds", "device": "@gpu", "workload": "w", "shape": "8x9"}
    (folder / "in.json").write_text(json.dumps({"metadata": about, "results": rows}))
    tiletune.import_results("in.json")
    assert call("export", "--format", format, "-o", f"out.{format}").returncode == 0
    (original,), (again,) = load(folder / "in.json"), load(folder / f"out.{format}")
    assert results(folder / f"out.{format}") == results(folder / "in.json")
    assert (again.problem, again.device_name) == (original.problem, "@gpu")
    assert again.rows[0].time_ms == 2
    if format == "csv":
        assert "\n'=1+1,-1,2.0,ok" in (folder / "out.csv").read_text()


def test_what_was_imported_is_replayed_and_warms_other_searches_only(folder):
    tiletune.import_results(write_table(folder / "a.csv", device="A"))
    own = tiletune.tune("bowl", backend="replay", budget=30)
    assert (own.best.config, own.warm_start) == ({"x": 8, "y": 3}, ())
    other = tiletune.tune(write_table(folder / "b.csv", scale=2, device="B"), budget=2)
    assert other.best.config == {"x": 8, "y": 3}
    assert "on A" in other.warm_start[0]
    assert not tiletune.tune(write_table(folder / "c.csv"), budget=2, warm_start=False).warm_start
