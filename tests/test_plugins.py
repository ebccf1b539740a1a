"""Another package adds an operation and a backend. Each command is a new process that finds it."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import tiletune
from tests.command import call, run

EXAMPLE = Path(__file__).parent / "example_plugin"
ENTRY_POINTS = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]


def install(folder, entry_points=ENTRY_POINTS, edit=("", "")):
    """Lays the example out as an installer would, and returns the environment that sees it."""
    site = folder / "site"
    shutil.copytree(EXAMPLE / "tiletune_scale", site / "tiletune_scale")
    for path in site.glob("*/*.py"):
        path.write_text(path.read_text().replace(*edit))
    metadata = site / "tiletune_scale-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: tiletune-scale\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in entries.items())
            for group, entries in entry_points.items()
        )
    )
    return {"PYTHONPATH": str(site)}


def run_json(*arguments, env):
    finished = run(*arguments, "--json", env=env)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def run_contracts(folder, env, *arguments):
    shutil.copy(EXAMPLE / "contracts.py", folder)
    command = [sys.executable, "-m", "pytest", "-q", "contracts.py", *arguments]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


@pytest.mark.slow
def test_a_plug_in_backend_tunes_and_its_results_outlive_it(folder):
    env = install(folder)
    result = run_json("tune", "scale", "--shape", 65536, "--backend", "numpy", env=env)
    assert (result["backend"], len(result["trials"])) == ("numpy", 4)
    assert result["checks"]["launches"] >= 48
    # This process does not see the plug-in.
    query = "SELECT config ->> 'chunk', metrics ->> 'numpy_calls' FROM v_trials"
    assert dict(tiletune.sql(query).rows) == {64: 1024, 1024: 64, 16384: 4, 262144: 1}
    assert tiletune.best()[0].verdict.best_config == result["best"]["config"]
    assert call("report", "-o", "report.html").returncode == 0


@pytest.mark.slow
def test_a_plug_in_operation_is_tuned_and_exported(folder):
    env = install(folder)
    results = run_json("tune", "scale", "--shape", 999, "--shape", 9999, "--budget", 6, env=env)
    assert [each["backend"] for each in results] == ["opencl", "opencl"]
    exported = run("export", "--format", "json", "-o", "defaults.json", env=env)
    assert exported.returncode == 0, exported.stderr
    defaults = tiletune.load_defaults("defaults.json")
    assert defaults.select("scale", (2,)).config["items"] == 1
    plan = defaults.plan("scale", (123_456,))
    threads = plan.launches[0].grid[0] * plan.launches[0].workgroup[0]
    assert threads * plan.defines["items"] >= 123_456
    assert "numpy:0" in run("devices", env=env).stdout


@pytest.mark.slow
def test_the_installed_example_passes_the_contract_suites(folder):
    pytest.importorskip("uv")
    source = shutil.copytree(EXAMPLE, folder / "source")
    command = [sys.executable, "-m", "uv", "pip", "install", "--target", "site", source]
    subprocess.run(command, check=True, capture_output=True)
    finished = run_contracts(folder, {"PYTHONPATH": str(folder / "site")})
    assert "11 passed" in finished.stdout, finished.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "test"),
    [
        (("if mismatch := self.expected.mismatch(self.y)", "if mismatch := None"), "wrong_answer"),
        (("return str(self.chunk)", "return ''"), "keys_are_stable"),
        (("fingerprint(config)", "fingerprint(time.time())"), "resumes"),
        (("isinstance(workload, Scale)", "True"), "accepts_only"),
        (("default_rng(0)", "default_rng()"), "reproducible"),
        (("min(first + items, n)", "first + items"), "sampled_configs"),
        (("Expected(2 * x)", "Expected(2 * x, atol=1e3)"), "gross_error"),
        (('"threads": 64, "items": 1', '"threads": 64, "items": 4'), "default_is_legal"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_contract_suites_catch_a_faulty_plug_in(folder, edit, test):
    finished = run_contracts(folder, install(folder, edit=edit), "-k", test)
    assert "1 failed" in finished.stdout, finished.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group", "entry", "words"),
    [
        ("backends", "missing_module:BACKEND", "does not load from missing_module:BACKEND"),
        ("backends", "tiletune_scale.backend:NumpyBackend", "must be an instance of"),
        ("operations", "tiletune_scale.operation:SOURCE", "must be a subclass of"),
        ("operations", "tiletune_scale.operation:Scale", "must have `name = 'mine'`"),
    ],
)
def test_a_broken_plug_in_is_named(folder, group, entry, words):
    env = install(folder, {f"tiletune.{group}": {"mine": entry}})
    request = ["reduction", "--backend", "mine"] if group == "backends" else ["mine"]
    finished = run("space", *request, "--target", "cpu", env=env)
    assert (finished.returncode, words in finished.stderr) == (2, True), finished.stderr


def test_a_broken_or_clashing_plug_in_leaves_the_rest_working(folder):
    broken = {"mine": "missing_module:THING", "opencl": "missing_module:THING"}
    env = install(folder, {"tiletune.backends": broken})
    finished = run("space", "reduction", "--target", "cpu", env=env)
    assert (finished.returncode, "'opencl' is taken" in finished.stderr) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (('expected={"y"', 'expected={"out"'), "Unknown output in `expected` 'out'"),
        (('{"y": Expected(2 * x)}', "{}"), "The output 'y' has no expected values"),
        (("Expected(2 * x)", "Expected(2 * x[:5])"), "its expected values have (5,)"),
        (('inputs={"x": x}', 'inputs={"x": x.astype("f8")}'), "'x' needs an array of float32"),
        (("scalar(length, np.int32)", "length"), "999 of scale needs a type"),
        (('("y", "x",', '("out", "x",'), "Unknown buffer in the launch of scale: 'out'"),
        (('"threads": 64, "items": 1', '"threads": 64'), "lacks items"),
        (('dtypes = ("f32",)', 'dtypes = "f32"'), "must be a tuple"),
        (("ranks = (1,)", ""), "must define ranks"),
        (("def buffers", "def arrays"), "must define buffers"),
        (("self.compiler =", "self.tool ="), "ScaleProgram must define `compiler`"),
        (('backend="numpy"', 'backend="np"'), "must have `backend='numpy'`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_a_plug_in_is_named(folder, edit, words):
    backend = "numpy" if "numpy" in words or "Program" in words else "opencl"
    request = "tune", "scale", "--shape", 999, "--budget", 1, "--backend", backend
    finished = run(*request, env=install(folder, edit=edit))
    assert (finished.returncode, words in finished.stderr) == (2, True), finished.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("backend.py", "tiletune-scale 1", "tiletune-scale 2"), ("operation.py", "rng(0)", "rng(1)")],
)
def test_an_edited_plug_in_is_not_exported_until_it_is_tuned_again(folder, file, old, new):
    env = install(folder) | {"PYTHONDONTWRITEBYTECODE": "1"}
    request = "tune", "scale", "--shape", 999, "--budget", 2, "--backend", "numpy"
    run_json(*request, env=env)
    assert run("export", env=env).returncode == 0
    path = folder / "site/tiletune_scale" / file
    path.write_text(path.read_text().replace(old, new))
    refused = run("export", env=env)
    assert (refused.returncode, "Tune it again" in refused.stderr) == (1, True), refused.stderr
    assert run_json(*request, env=env)["measured"] == 2
    assert run("export", env=env).returncode == 0
