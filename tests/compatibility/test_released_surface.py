"""Programs that were written against the release keep working. Only additions pass."""

import ast
import builtins
import inspect
import runpy
import subprocess

import pytest
import typer

import tiletune
from tests.compatibility import surface
from tests.compatibility.surface import RELEASED, missing, read
from tiletune.cli import app
from tiletune.spaces.config import parse_assignments

DEFINITIONS = {each.name: each for each in ast.parse((RELEASED / "python.txt").read_text()).body}
# What the release took through **settings and **filters.
SETTINGS = {
    "backend": "replay",
    "device": None,
    "target": None,
    "budget": 3,
    "time": "1h",
    "until_converged": False,
    "sampler": "random",
    "seed": 1,
    "warm_start": False,
    "cache": None,
    "timeout": "1m",
    "jobs": 1,
    "cluster": None,
    "db": "settings.db",
    "progress": lambda progress: None,
}
FILTERS = {
    "shape": (64, 512),
    "dtype": "f32",
    "options": {"op": "sum"},
    "backend": "opencl",
    "device": "",
    "kind": "cpu",
    "compiler": "",
    "driver": "",
    "target": "cpu",
    "include_stale": True,
}


@pytest.fixture(autouse=True)
def _released_files(folder):
    surface.unpack(folder)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_public_name_takes_the_released_arguments(name):
    released, today = DEFINITIONS[name], getattr(tiletune, name)
    assert name in tiletune.__all__
    if isinstance(released, ast.ClassDef):
        bases = [getattr(builtins, e.id, None) or getattr(tiletune, e.id) for e in released.bases]
        assert all(issubclass(today, base) for base in bases)
        return
    defined = {}
    exec(ast.unparse(released), defined)
    then, now = inspect.signature(defined[name]).parameters, inspect.signature(today).parameters
    for place, parameter in enumerate(then.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            continue
        if parameter.kind is parameter.VAR_POSITIONAL:
            assert list(now.values())[place].kind is parameter.kind
            continue
        assert parameter.name in now
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            assert (list(now)[place], now[parameter.name].kind) == (parameter.name, parameter.kind)
        if parameter.default is not parameter.empty:
            assert now[parameter.name].default is not parameter.empty
            assert parameter.default in (..., now[parameter.name].default)
    for added in (now[each] for each in now.keys() - then.keys()):
        assert added.default is not added.empty or added.kind is added.VAR_KEYWORD


def test_every_released_setting_is_taken():
    assert tiletune.tune("table.csv", shape=64, **SETTINGS).measured == 3
    assert len(tiletune.sweep("table.csv", **SETTINGS | {"budget": 18})) == 3
    fitting = {name: SETTINGS[name] for name in ("db", "cluster", "jobs", "timeout", "progress")}
    assert len(tiletune.fit_defaults("table", backend="replay", **fitting)) == 1


def test_every_released_filter_is_taken():
    filters = FILTERS | {"target": tiletune.best("reduction")[0].setup.target.name}
    for query in (tiletune.best, tiletune.runs, tiletune.trials):
        assert {each.setup.problem.shape for each in query("reduction", **filters)} == {(64, 512)}
    assert tiletune.compare(2, 2, **filters)[0].outcome == "same"
    assert "64x512" in tiletune.export(workload="reduction", format="csv", **filters).text
    tiletune.report(workload="reduction", output="report.html", **filters)


def test_results_have_the_released_attributes():
    assert not missing(read("attributes.txt"), surface.attributes(surface.CALLS))


def test_commands_take_the_released_flags():
    assert not missing(read("flags.txt"), surface.flags())


def test_no_released_command_needs_a_new_flag():
    commands = typer.main.get_command(app).commands
    needed = {
        f"{name} {each.opts[-1]}"
        for name in read("flags.txt").keys() - {"tiletune"}
        for each in commands[name].params
        if each.required and each.param_type_name == "option"
    }
    assert needed <= {"check --config", "compile -o", "optuna -o"}


def test_json_has_the_released_keys():
    today = surface.json_keys(surface.COMMANDS) | surface.export_keys()
    assert not missing(read("json_keys.txt"), today)


@pytest.mark.slow
def test_models_give_the_released_attributes_and_keys():
    assert not missing(read("model_attributes.txt"), surface.attributes(surface.MODEL_CALLS))
    assert not missing(read("model_json_keys.txt"), surface.json_keys(surface.MODEL_COMMANDS))


def test_views_begin_with_the_released_columns():
    """A program that reads `SELECT *` by position depends on the order too."""
    today = surface.view_columns()
    for view, columns in read("views.txt").items():
        assert today[view][: len(columns)] == columns


def test_an_exported_module_has_the_released_interface():
    tiletune.export(workload="reduction", format="python", output="defaults.py")
    module = runpy.run_path("defaults.py")
    winner = tiletune.best("reduction")[0].setup
    choice = module["select"](problem="reduction", shape=(64, 512), device=winner.device)
    config, match = choice
    assert (choice.config, choice.match) == (config, "device")
    assert match == "device"
    assert isinstance(choice, module["Choice"])
    assert config.keys() >= set(winner.parameters)
    by_target = module["select"]("opencl reduction f32 op=sum", (64, 512), target="sm_90")
    assert by_target is None
    assert module["select"]("reduction", (module["MAX_ELEMENTS"], 2)) is None
    with pytest.raises(ValueError, match="matmul"):
        module["select"]("matmul", (64, 512))


@pytest.mark.parametrize("language", ["c", "c++"])
def test_an_exported_header_has_the_released_interface(language):
    tiletune.export(workload="reduction", format="c-header", output="defaults.h")
    subprocess.run(["c++", "-x", language, "-Werror", "use_header.c", "-o", "use"], check=True)
    whole, *values = subprocess.check_output(["./use"], text=True).splitlines()
    assert parse_assignments(whole) == parse_assignments(",".join(values))
    assert parse_assignments(whole).keys() >= set(tiletune.best("reduction")[0].setup.parameters)


def test_a_removal_is_noticed_and_an_addition_is_not():
    released = {"best": ["config", "time_ms"]}
    assert missing(released, {"best": ["config", "time"]}) == ["best: time_ms"]
    assert not missing(released, {"best": ["checks", "config", "time_ms"], "new": ["name"]})
