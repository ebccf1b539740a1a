"""Variants of one kernel are different problems, and stand side by side."""

import runpy
import subprocess

import numpy as np
import pytest

import tiletune
from tests.command import call, call_json
from tests.stand_ins.studies import count_reused, tune_unmeasured
from tiletune.db.database import Database
from tiletune.search.warm_start import find_related
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.workload import Buffer
from tiletune.workloads.kernels.variants import name_variant

SOURCE = """
__kernel void scale(__global T *y, __global const T *x) {
  y[get_global_id(0)] = 2 * x[get_global_id(0)];
}"""
JOB = """
kernel = "scale"
source = "scale.cl"
size = 64
defines = {{ T = "{c_type}" }}
arguments = [
  {{ name = "y", shape = 64, dtype = "{dtype}", role = "output", expected = "2 * i" }},
  {{ name = "x", shape = 64, dtype = "{dtype}", fill = "i" }},
]
parameters = {{ block_size_x = [{block}] }}
"""


def kernel(c_type="float", dtype=np.float32, size=64, **fields):
    x = np.arange(size).astype(dtype)
    usual = {
        "parameters": {"block_size_x": [2, 4, 8, 16, 32]},
        "defines": {"T": c_type},
        "arguments": {"y": np.empty_like(x), "x": x},
        "outputs": ["y"],
        "reference": lambda x: 2 * x,
    }
    return tiletune.Kernel(fields.pop("name", "scale"), SOURCE, size=size, **usual | fields)


def integers(**fields):
    return kernel("int", np.int32, default={"block_size_x": 8}, **fields)


def variants(**filters):
    return [each.setup.variant for each in tiletune.best(**filters)]


@pytest.mark.parametrize(
    ("name", "defines", "flags", "types", "variant"),
    [
        ("k", {}, [], ("f32", "f32", "f32"), "f32"),
        ("k", {}, ["-O3"], ("f16", "i32", "f32"), "in=f16,i32 out=f32"),
        ("k< unsigned  int, 4 >", {}, [], ("u32",), "<unsigned int,4> u32"),
        ("k", {"T": "half", "B": True}, ["-DC", "-DA=2"], ("bf16",), "A=2 B=1 C=1 T=half bf16"),
    ],
)
def test_a_variants_name(name, defines, flags, types, variant):
    roles = ["input"] * (len(types) - 1) + ["output"]
    buffers = [Buffer("", (1,), DTYPES[t], role) for t, role in zip(types, roles, strict=True)]
    assert name_variant(name, defines, flags, buffers) == variant


@pytest.mark.parametrize(
    "other",
    [
        {"defines": {"T": "float", "FAST": 1}},
        {"flags": ["-D FAST"]},
        {"name": "scale<4>"},
        {"dtype": np.float16},
    ],
    ids=["define", "flag", "template", "dtype"],
)
def test_neither_variant_evicts_the_other(db, other):
    reused = [count_reused(each, db=db) for each in (kernel(), kernel(**other)) * 2]
    assert reused == [0, 0, 5, 5]
    assert len(set(variants(db=db))) == 2
    for view in ("v_best", "v_runs", "v_trials"):
        rows = tiletune.sql(f"SELECT DISTINCT variant FROM {view} WHERE NOT stale", db=db).rows
        assert {variant for (variant,) in rows} == set(variants(db=db))


def test_a_new_version_makes_only_its_own_variant_stale(db):
    for each in (kernel(), integers(), kernel(atol=1)):
        tune_unmeasured(each, db=db)
    found = [(each.setup.variant, each.stale) for each in tiletune.best(db=db, include_stale=True)]
    assert found == [("T=float f32", True), ("T=int i32", False), ("T=float f32", False)]
    stale = tiletune.sql("SELECT variant FROM v_best WHERE stale", db=db)
    assert stale.rows == [("T=float f32",)]


def test_a_filter_picks_a_variant_by_its_words(folder):
    for each in (kernel(), integers(), kernel("int4", np.int32), kernel(flags=["-DFAST"])):
        tune_unmeasured(each)
    assert variants(variant="T=int") == ["T=int i32"]
    assert variants(variant="i32") == ["T=int i32", "T=int4 i32"]
    assert variants(variant="f32 T=float") == ["T=float f32"]
    assert variants(variant="T=double") == []
    assert [e["variant"] for e in call_json("runs", "--variant", "FAST=1")] == [
        "FAST=1 T=float f32"
    ]
    assert "scale 64 T=int4 i32" in call("best").stdout
    assert "scale 64 T=int4 i32" in tiletune.report()


def test_a_warm_start_prefers_its_own_variant(folder):
    for each in (kernel(size=128), integers(), kernel()):
        tune_unmeasured(each)
    with Database() as database:
        nearest, other = find_related(database, tiletune.runs()[-1].setup)[0]
    assert "scale 128 T=float f32" in nearest
    assert "scale 64 T=int i32" in other
    assert "older" not in other


def test_compare_holds_each_variant_against_itself(folder):
    for db in ("before.db", "after.db"):
        for each in (kernel(), integers()):
            tune_unmeasured(each, db=db)
    pairs = tiletune.compare("db=before.db", "db=after.db")
    assert [(each.first.setup.variant, each.second.setup.variant) for each in pairs] == [
        ("T=float f32", "T=float f32"),
        ("T=int i32", "T=int i32"),
    ]


def test_each_variant_has_its_own_defaults_and_its_own_name(folder):
    for each in (kernel(), integers()):
        tune_unmeasured(each)
    for each, variant in ((kernel(), "T=float f32"), (integers(), "T=int i32")):
        assert [selector.variant for selector in tiletune.fit_defaults(each)] == [variant]
    (note,) = (each for each in tiletune.export("both.json").notes if "variants" in each)
    assert "'scale T=int i32'" in note
    assert "--variant" in note
    tiletune.export("both.py", format="python")
    for select in (tiletune.load_defaults("both.json").select, runpy.run_path("both.py")["select"]):
        assert select("scale T=float f32", (64,)).config["block_size_x"] == 2
        assert select("opencl scale T=int i32", (64,)).config["block_size_x"] == 8
        with pytest.raises((ValueError, tiletune.InputError), match="scale T=int i32"):
            select("scale", (64,))
    tiletune.export("one.json", variant="T=int")
    for name in ("scale", "opencl scale", "scale T=int i32"):
        assert tiletune.load_defaults("one.json").select(name, (64,)).config["block_size_x"] == 8


@pytest.mark.parametrize("way", ["csv", "listing", "t4", "merge"])
def test_variants_stay_apart_in_another_database(folder, way):
    for each in (kernel(), integers()):
        tune_unmeasured(each)
    if way == "merge":
        tiletune.merge("tiletune.db", db="other.db")
    elif way == "t4":
        with pytest.raises(tiletune.InputError, match=r"(?s)--variant.*T=int i32"):
            tiletune.export(format="t4")
        for variant in ("f32", "i32"):
            tiletune.export("trials.json", format="t4", variant=variant)
            tiletune.import_results("trials.json", db="other.db")
    else:
        text = (
            tiletune.export(format="csv").text if way == "csv" else call("trials", "--csv").stdout
        )
        (folder / "trials.csv").write_text(text)
        tiletune.import_results("trials.csv", db="other.db")
    assert variants(db="other.db") == ["T=float f32", "T=int i32"]
    replays = tiletune.sweep("scale", backend="replay", sampler="random", db="other.db")
    assert [each.measured for each in replays] == [5, 5]
    assert variants(db="other.db", kind="replayed") == ["T=float f32", "T=int i32"]


def test_a_tables_own_column_called_variant_is_a_parameter(folder):
    (folder / "table.csv").write_text("tile,time_ms,variant\n8,2.0,fast\n8,1.0,slow\n")
    tiletune.import_results("table.csv")
    assert [each.verdict.best_config for each in tiletune.best()] == [
        {"tile": 8, "variant": "slow"}
    ]


def test_a_variants_text_stays_text_in_a_header(folder):
    odd = kernel(defines={"T": "float", "NOTE": '"*/ \\" %s"'})
    tune_unmeasured(odd)
    tiletune.fit_defaults(odd)
    tiletune.export("defaults.h", format="c-header")
    subprocess.run(["c++", "-fsyntax-only", "-Werror", "-x", "c++", "defaults.h"], check=True)


def test_a_job_file_that_became_another_variant_does_not_speak_for_the_old_one(folder):
    (folder / "scale.cl").write_text(SOURCE)
    for c_type, dtype, block in (("float", "f32", 2), ("int", "i32", 8)):
        (folder / "job.toml").write_text(JOB.format(c_type=c_type, dtype=dtype, block=block))
        tune_unmeasured("job.toml")
    export = tiletune.export("defaults.json")
    assert any("no longer describes scale 64 T=float f32" in note for note in export.notes)
    assert [each.variant for each in tiletune.load_defaults("defaults.json").selectors] == [
        "T=int i32"
    ]
    assert len(variants()) == 2
