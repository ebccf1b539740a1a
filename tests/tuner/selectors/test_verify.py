"""`verify` runs what an export itself says, and not what tiletune would have launched."""

import json
import shutil
from pathlib import Path

import pytest

import tiletune
from tests.command import call
from tests.stand_ins.studies import tune_unmeasured

SOURCE = """
__kernel void scale(__global float *y, __global const float *x, __global float *work,
                    __global float *none, const int n, const float alpha) {
  const int i = get_global_id(0);
  if (i >= n) return;
  work[i] = alpha * x[i] * FACTOR + OFFSET;
  y[i] = none ? 0 : work[i];
}"""
JOB = """
kernel = "scale"
source = "scale.cl"
reference = "reference.py:scale"
dimensions = ["n"]
size = 100
defines = { FACTOR = 3 }
flags = ["-DOFFSET=7"]
parameters = { block_size_x = [32] }
arguments = [
  { name = "y", shape = "n", role = "output" },
  { name = "x", shape = "n" },
  { name = "work", scratch_bytes = "4 * n" },
  { name = "none", null = true },
  { name = "n", dtype = "i32", value = "n" },
  { name = "alpha", value = 2 },
]
"""
FORMS = {"d.json": "json", "d.py": "python", "d.h": "c-header"}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    home = tmp_path_factory.mktemp("exported")
    (home / "scale.cl").write_text(SOURCE)
    (home / "job.toml").write_text(JOB)
    (home / "reference.py").write_text("def scale(x): return 6 * x + 7")
    tune_unmeasured(home / "job.toml", db=home / "results.db")
    for name, format in FORMS.items():
        tiletune.export(home / name, format=format, db=home / "results.db")
    return home


@pytest.fixture(autouse=True)
def _files(folder, exported):
    shutil.copytree(exported, folder, dirs_exist_ok=True)


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def statuses(file, shapes="100", **more):
    return [e.status for e in tiletune.verify(file, shapes, workload="job.toml", **more).results]


@pytest.mark.slow
@pytest.mark.parametrize("file", FORMS)
def test_each_form_passes_with_the_job_that_the_database_names(file):
    finished = call("verify", file, "--shape", 100, "--shape", 101, "--db", "results.db", "--json")
    document = json.loads(finished.stdout)
    assert (finished.returncode, document["ok"]) == (0, True)
    found = [(e["shape"], e["status"], e["config"], e["has_plan"]) for e in document["results"]]
    assert found == [("100", "ok", {"block_size_x": 32}, True), ("101", "no_config", None, False)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        ("d.h", "-DOFFSET=7", "-DOFFSET=8"),
        ("d.h", '"FACTOR", 1, 3', '"FACTOR", 1, 4'),
        ("d.h", r"\000\000\000@", r"\000\000\200@"),
        ("d.py", "int(((shape[0] + 31) // 32))", "3"),
        ("d.py", "(32, 1, 1)", "(16, 1, 1)"),
        ("d.py", "int((4 * shape[0]))", "200"),
    ],
    ids=["flag", "define", "scalar", "grid", "workgroup", "scratch"],
)
def test_a_wrong_plan_fails(change):
    edit(*change)
    finished = call("verify", change[0], "job.toml", "--shape", 100)
    assert finished.returncode == 1
    assert "at 100: wrong_result with block_size_x=32" in finished.stdout


@pytest.mark.slow
def test_a_built_in_needs_no_database():
    tune_unmeasured("reduction", shape="4x512", db="other.db")
    tiletune.export("sum.h", format="c-header", db="other.db")
    verified = tiletune.verify("sum.h", ["3x1001"], count=2)
    assert verified
    assert {(each.status, each.has_plan) for each in verified.results} == {("ok", True)}


@pytest.mark.parametrize("file", FORMS)
def test_an_edited_source_is_noticed(file):
    edit("scale.cl", "__kernel", "// A comment.\n__kernel")
    verified = tiletune.verify(file, "100", workload="job.toml")
    assert not verified
    assert "outdated" in str(verified)
    assert "SHA-256 of scale.cl" in verified.failures[0].log


def test_a_config_that_todays_rules_refuse_fails():
    edit("job.toml", "[32]", "[64]")
    assert statuses("d.json") == ["outdated"]


def test_a_shape_with_no_config_fails_only_on_request():
    for flags, code in (((), 0), (("--require-config",), 1)):
        finished = call("verify", "d.py", "--shape", 101, *flags)
        assert finished.returncode == code
        assert "at 101: the export has no config" in finished.stdout


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (("d.json", "--shape", "100"), "Name its job file"),
        (("d.json", "--shape", "8x8"), "8x8 does not fit. Give shapes of rank 1"),
        (("d.json",), "Give shapes of rank 1"),
        (("d.json", "matmul", "--shape", "100"), "It has: 'opencl scale"),
        (("d.json", "--count", "0"), "count must be"),
        (("gone.h",), "no file gone.h"),
        (("reference.py",), "no module of this version"),
        (("old.h",), "no header of this version"),
    ],
)
def test_bad_input_is_no_pass(arguments, error):
    Path("old.h").write_text("#define TILETUNE_HEADER_VERSION 3\n")
    finished = call("verify", *arguments)
    assert finished.returncode == 2
    assert error in finished.stderr
    assert not Path("tiletune.db").exists()


def test_a_header_needs_a_compiler(monkeypatch):
    monkeypatch.setenv("CC", "./no-compiler")
    with pytest.raises(tiletune.UnavailableError, match="set CC"):
        statuses("d.h")
