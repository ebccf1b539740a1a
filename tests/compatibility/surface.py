"""Describes the public surface of whichever tiletune is installed.

A description maps a subject, such as a command, to its names, such as the command's flags.
"""

import dataclasses
import enum
import gzip
import inspect
import json
import shlex
import shutil
from pathlib import Path

import typer

import tiletune
from tests.command import call
from tiletune.cli import app

RELEASED = Path(__file__).parent / "released"
# The keys under these are the user's own names, or depend on the device.
_OPEN_MAPPINGS = {
    "config",
    "options",
    "resources",
    "metrics",
    "parameters",
    "rules",
    "refused",
    "sample",
}

CALLS = {
    "cache": lambda: tiletune.cache(),
    "devices": lambda: tiletune.devices(backend="opencl"),
    "space": lambda: tiletune.space("reduction", target="sm_90", sample=1),
    "check": lambda: tiletune.check("job.toml", "items=2", shape=32),
    "compile": lambda: tiletune.compile("job.toml", "built"),
    "runs": lambda: tiletune.runs(),
    "trials": lambda: tiletune.trials(limit=1),
    "trial": lambda: tiletune.trial(1),
    "best": lambda: tiletune.best(),
    "compare": lambda: tiletune.compare(1, 1),
    "sql": lambda: tiletune.sql("SELECT 1"),
    "export": lambda: tiletune.export(workload="reduction", format="csv"),
    "load_defaults": lambda: tiletune.load_defaults("export.json"),
    "select": lambda: tiletune.load_defaults("export.json").select("reduction", (64, 512)),
    "import_results": lambda: tiletune.import_results("table.csv", db="imported.db"),
    "tune": lambda: tiletune.tune("table.csv", shape=64, sampler="random", db="replayed.db"),
    "progress": lambda: _first_progress(),
    "sweep": lambda: tiletune.sweep("table.csv", sampler="random", db="replayed.db"),
    "fit_defaults": lambda: tiletune.fit_defaults("table", db="replayed.db"),
}
COMMANDS = [
    "cache",
    "devices --backend opencl",
    "space reduction --target sm_90 --sample 1",
    "check job.toml --config items=2 --shape 32",
    "compile job.toml -o built",
    "runs",
    "trials",
    "trial 1",
    "best",
    "compare 1 1",
    "import table.csv --db imported.db",
    "merge tiletune.db --db merged.db",
    "tune table.csv --shape 64 --sampler random --db replayed.db",
    "tune table.csv --sampler random --db replayed.db",
    "defaults table --db replayed.db",
]
MODEL_CALLS = {
    "tune_model": lambda: tiletune.tune_model("model.mlir", budget=2, db="model.db"),
    "check_spec": lambda: _check_a_spec(),
}
MODEL_COMMANDS = [
    "tune model.mlir --budget 2 --db model.db",
    "check-spec built/spec.mlir built/input.mlir --target cpu",
]


def _first_progress():
    reports = []
    tiletune.tune("table.csv", shape=64, budget=1, progress=reports.append, db="progress.db")
    return reports[0]


def _check_a_spec():
    problem = {"shape": (32, 32, 64), "backend": "iree", "target": "cpu"}
    (config,) = tiletune.space("matmul", sample=1, **problem).sample
    tiletune.compile("matmul", "built", config=config, **problem)
    return tiletune.check_spec("built/spec.mlir", "built/input.mlir", target="cpu")


def unpack(folder):
    """Fills a working folder with the release's files, its database as tiletune.db."""
    shutil.copytree(RELEASED, folder, dirs_exist_ok=True)
    (folder / "tiletune.db").write_bytes(gzip.decompress((RELEASED / "results.db.gz").read_bytes()))


def read(name):
    lines = (RELEASED / name).read_text().splitlines()
    return {subject: names.split() for subject, names in (line.split(":", 1) for line in lines)}


def missing(released, today):
    """What the release had and today lacks. Additions are welcome."""
    return [
        f"{subject}: {name}"
        for subject, names in released.items()
        for name in names
        if name not in today.get(subject, ())
    ]


def flags():
    """An argument is known by its place. A flag that takes a value ends in `=`."""
    root = typer.main.get_command(app)
    found = {}
    for name, command in {"tiletune": root, **root.commands}.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        found[name] = [f"<{n}>" + "..." * (a.nargs != 1) for n, a in enumerate(arguments, 1)]
        for option in (each for each in command.params if each not in arguments):
            spellings = (*option.opts, *option.secondary_opts)
            found[name] += [each + "=" * (not option.is_flag) for each in spellings]
            found[name] += [f"{option.opts[0]}=..."] * option.multiple
    return found


def view_columns():
    views = ("v_trials", "v_best", "v_runs")
    return {view: list(tiletune.sql(f"SELECT * FROM {view}").columns) for view in views}


def json_keys(commands):
    found = {}
    for command in commands:
        finished = call(*shlex.split(command), "--json")
        assert finished.stdout, finished.stderr
        _add_keys(found, f"{command} --json | ", json.loads(finished.stdout))
    return found


def export_keys():
    found = {}
    _add_keys(
        found, "export | ", json.loads(tiletune.export(workload="reduction", format="json").text)
    )
    return found


def _add_keys(found, path, value):
    if isinstance(value, list):
        for item in value:
            _add_keys(found, f"{path}[]", item)
    elif isinstance(value, dict):
        found[path] = sorted({*found.get(path, ()), *value})
        for key in sorted(value.keys() - _OPEN_MAPPINGS - {"tree"}):
            if key != "default" or "time_ms" in (value[key] or ()):
                _add_keys(found, f"{path}.{key}", value[key])


def attributes(calls, *, each_class_once=False):
    """By the way from a call to a value, since the values' classes are free to move."""
    found, seen = {}, set()

    def add(path, value):
        if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
            return add(f"{path}[]", value[0]) if value else None
        if not type(value).__module__.startswith("tiletune") or isinstance(value, enum.Enum):
            return None
        if each_class_once and type(value) in seen:
            return None
        seen.add(type(value))
        found[path] = _own_names(value)
        for name in found[path]:
            add(f"{path}.{name}", getattr(value, name))
        return None

    for name, make in calls.items():
        add(f"{name}()", make())
    return found


def _own_names(value):
    ours = [each for each in type(value).__mro__ if each.__module__.startswith("tiletune")]
    names = {*getattr(value, "__dict__", ()), *(name for each in ours for name in vars(each))}
    if dataclasses.is_dataclass(value):
        names |= {each.name for each in dataclasses.fields(value)}
    return sorted(name for name in names if not name.startswith(("_", "model_")))


def signatures():
    """Each public name as a line of Python, without annotations."""
    lines = []
    for name in tiletune.__all__:
        public = getattr(tiletune, name)
        if inspect.isclass(public) and issubclass(public, Exception):
            lines.append(f"class {name}({public.__base__.__name__}): ...")
        elif name == "TuneResult":
            # It is returned, and users do not make one.
            lines.append(f"class {name}: ...")
        else:
            parameters = map(_bare, inspect.signature(public).parameters.values())
            lines.append(
                f"def {name}{inspect.Signature(parameters)}: ...".replace("Ellipsis", "...")
            )
    return lines


def _bare(parameter):
    default = parameter.default
    is_plain = default is parameter.empty or isinstance(default, int | float | str | None)
    return parameter.replace(annotation=parameter.empty, default=default if is_plain else ...)
