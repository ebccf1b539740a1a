"""The command line, as a user meets it."""

import json
import shlex
import subprocess
import sys

import pytest

import tiletune
from tests.backends.harness import relayout_environment
from tests.command import call, call_json, run

REDUCTION = ("reduction", "--shape", "33x1000")


@pytest.mark.slow
def test_the_whole_way_of_one_run(folder):
    finished = run("tune", *REDUCTION, "--budget", 5, "--json")
    assert finished.returncode == 0, finished.stderr
    first = json.loads(finished.stdout)
    assert "Using opencl:0" in finished.stderr
    assert "5/5 trials, best so far" in finished.stderr
    assert [each["status"] for each in first["trials"]] == ["ok"] * 5
    assert first["trials"][0]["config"] == first["default"]["config"]
    assert first["speedup"] == first["default"]["time_ms"] / first["best"]["time_ms"] >= 1
    again = call_json("tune", *REDUCTION, "--budget", 5)
    assert (again["measured"], again["best"]) == (0, first["best"])
    printed = call("tune", *REDUCTION, "--budget", 5).stdout
    assert "CPU time, not a GPU's" in printed
    assert f"{tiletune.tune('reduction', shape='33x1000', budget=5)}\n" == printed
    (best,) = call_json("best")
    assert (best["workload"], best["config"]) == ("reduction", first["best"]["config"])
    assert call("export", "--format", "json", "-o", "out.json").returncode == 0
    assert json.loads((folder / "out.json").read_text())["winners"] == [best]
    assert (
        tiletune.load_defaults("out.json").select("reduction", (33, 1000)).config == best["config"]
    )
    assert call("export", "--format", "iree").returncode == 1
    rebuilt = call_json(*shlex.split(call_json("trial", 3)["rebuild"])[1:])
    assert rebuilt["config"] == first["trials"][2]["config"]
    assert "status:" in call("trial", 3).stdout
    assert call("export", "-o", "tiletune.db").returncode == 2


@pytest.mark.slow
def test_a_budget_that_ends_after_the_default_is_called_too_small(folder):
    assert "too small to try anything" in call("tune", *REDUCTION, "--budget", 1).stdout
    assert "no rival" in call("best").stdout
    assert not call_json("tune", *REDUCTION, "--budget", 2)["tried_nothing"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "problem",
    [
        "reduction --shape 9x777 --op argmax --dtype bf16",
        "matmul --shape 33x65x17 --dtype f16 --transpose-b",
        "scatter --shape 50x24 --op add --indices repeated",
        "relayout --shape 12x40 --to f16 --chain 'reshape 12x5x8; transpose 2,0,1'",
    ],
)
def test_each_operation_gets_a_verified_winner_that_exports(folder, problem, monkeypatch):
    for name, value in relayout_environment().items() if "relayout" in problem else ():
        monkeypatch.setenv(name, value)
    result = call_json("tune", *shlex.split(problem), "--budget", 3)
    assert [each["status"] for each in result["trials"]] == ["ok"] * 3
    tiletune.export("out.json")
    shape = tuple(map(int, result["shape"].split("x")))
    assert (
        tiletune.load_defaults("out.json").select(result["workload"], shape).config
        == result["best"]["config"]
    )
    assert call(*shlex.split(call_json("trial", 2)["rebuild"])[1:]).returncode == 0


@pytest.mark.parametrize(
    ("shape", "pipeline"), [("48", "distribute"), ("512x1024", "tile_and_fuse")]
)
def test_space_needs_no_device(shape, pipeline):
    found = call_json("space", "scatter", "--shape", shape, "--target", "gfx942", "--sample", 2)
    assert found["default"]["pipeline"] == pipeline
    assert found["total"] == found["legal"] + sum(found["refused"].values())
    assert len(found["sample"]) == 2


def test_check_and_compile_name_the_rule_and_the_fallback(folder):
    given = (
        "scatter",
        "--shape",
        "512x256",
        "--target",
        "gfx942",
        "--config",
        "pipeline=tile_and_fuse",
    )
    checked, compiled = call("check", *given), call("compile", *given, "-o", "out")
    assert (checked.returncode, compiled.returncode) == (1, 1)
    assert "breaks scatter_fallback" in checked.stdout
    assert "falls back to: pipeline=distribute" in compiled.stderr
    assert not (folder / "out").exists()


def test_compile_needs_no_gpu(folder):
    pytest.importorskip("cuda.bindings")
    finished = call("compile", *REDUCTION, "--op", "argmax", "--target", "sm_90", "-o", "out")
    assert "registers=" in finished.stdout
    assert "thread 0: row 0, columns" in finished.stdout
    assert (folder / "out/kernel.cubin").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("tune reducton", "Did you mean 'reduction'"),
        ("tune reduction --shape 4096", "ROWSxCOLUMNS"),
        ("tune reduction --shape 0x5", "at least 1"),
        ("tune reduction --shape axb", "whole numbers"),
        ("tune reduction --dtype f8", "Unknown dtype 'f8'"),
        ("tune reduction --op mean", "Unknown op 'mean'"),
        ("tune reduction --budget 0", "budget must be"),
        ("tune reduction --time soon", "duration"),
        ("tune reduction --sampler best", "Unknown sampler"),
        ("tune reduction --backend metal", "Unknown backend"),
        ("tune reduction --device 99", "no device '99'"),
        ("tune reduction --shape 4000000x4000000", "too large"),
        ("tune reduction --shape 1..64x8 --budget 2", "cannot time 7 shapes once each"),
        ("tune reduction --shape 8x8 --db nowhere/x.db", "no folder"),
        ("tune reduction --no-such-flag", "No such option"),
        ("tune missing.toml", "no file missing.toml"),
        ("space reduction --target sm_1", "Unknown target"),
        ("check reduction --target sm_90 --config splt=2", "Did you mean 'split'"),
        ("check reduction --target sm_90 --config split=many", "whole number"),
        ("best", "no database"),
        ("trials --json --csv", "one format"),
        ("export --format yaml", "Unknown format"),
    ],
)
def test_bad_input_exits_2_with_the_cause(folder, command, cause):
    finished = call(*command.split())
    assert (finished.returncode, finished.stdout) == (2, "")
    assert cause in finished.stderr
    assert not (folder / "tiletune.db").exists()


@pytest.mark.slow
def test_a_missing_linker_driver_or_extra_gets_its_cure(folder, monkeypatch):
    if any(each.kind == "gpu" for each in tiletune.devices().devices):
        pytest.skip("this machine has a GPU's driver")
    assert "NVIDIA's driver" in call("tune", "reduction", "--backend", "cuda").stderr
    monkeypatch.setenv("PATH", str(folder))
    assert "apt install binutils" in call("tune", "reduction", "--backend", "opencl").stderr
    for package in ("cuda", "iree", "pycuda"):
        (folder / f"{package}.py").write_text(f"raise ModuleNotFoundError({package!r})")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    missing = tiletune.devices().unavailable
    assert "[cuda]" in missing["cuda"]
    assert "[iree]" in missing["iree"]


def test_help_imports_nothing_heavy():
    script = "import sys, tiletune.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"numpy", "optuna", "sqlalchemy", "pydantic", "pyopencl", "jinja2"}
    assert all(callable(getattr(tiletune, name)) for name in tiletune.__all__)
