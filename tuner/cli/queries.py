"""`runs`, `trials`, `trial` and `best`."""

import shlex
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tiletune
from tiletune.cli import flags
from tiletune.cli.flags import text
from tiletune.cli.output import Style, print_json, print_records, printable
from tiletune.common.errors import NoResultError
from tiletune.spaces.config import format_config
from tiletune.spaces.objective import COPY_BANDWIDTH, LEAST_TIME, format_number

if TYPE_CHECKING:
    from tiletune.db.records import Setup, StoredTrial, Verdict

app = typer.Typer()

Status = Annotated[str | None, text("--status", "NAME", "Such as ok or timeout.")]
Where = Annotated[
    list[str] | None, text("--param", "NAME=VALUE", "Only configs with this value.", "--config")
]


def _speedup_cell(verdict: "Verdict") -> float | str | None:
    """A default that raced no other config has not been shown to be the best."""
    is_alone = verdict.best_config == verdict.default_config and not verdict.interval
    return "no rival" if is_alone and verdict.is_by_time else verdict.speedup


def _place(setup: "Setup", stale: bool, unchecked: str = "") -> tuple[str, str]:
    labels = [
        setup.backend,
        setup.device_kind,
        *["unchecked"] * bool(setup.is_unchecked or unchecked),
        *["stale"] * stale,
    ]
    return setup.title, f"{setup.device} ({', '.join(labels)})"


def _metric_columns(found: Iterable[Mapping[str, float]]) -> list[str]:
    return list({name: None for each in found for name in each if name != COPY_BANDWIDTH})


def _metric_cells(metrics: Mapping[str, float], columns: list[str]) -> list[str | None]:
    return [format_number(metrics[name]) if name in metrics else None for name in columns]


def _objective_column(objectives: Iterable[str]) -> list[str]:
    """A table needs it only where some objective is not the time."""
    return ["objective"] * any(each != str(LEAST_TIME) for each in objectives)


@app.command()
@flags.result_filters
@flags.output_style
def runs(filters: dict[str, Any], style: Style) -> None:
    """List the calls of `tune` and `import`."""
    from tiletune.db.as_json import run_json

    found = tiletune.runs(**filters)
    objective = _objective_column(each.objective for each in found)
    print_records(
        found,
        style,
        run_json,
        ("run", "started (UTC)", "problem", "device", "sampler", "measured", "state", *objective),
        lambda r: (
            r.id,
            r.started_at[:19],
            *_place(r.setup, r.stale),
            r.sampler,
            r.measured,
            r.state,
            *[r.objective] * len(objective),
        ),
    )


@app.command()
@flags.result_filters
@flags.output_style
def trials(
    filters: dict[str, Any],
    style: Style,
    status: Status = None,
    param: Where = None,
    run: Annotated[int | None, text("--run", "ID", "Only what this run measured.")] = None,
    limit: Annotated[int | None, text("--limit", "N", "Only the first N.")] = None,
) -> None:
    """List trials, failures included. With --objective, those that have it, the best first."""
    from tiletune.db.as_json import stored_trial_json

    config = ",".join(param or ())
    found = tiletune.trials(status=status, config=config, run=run, limit=limit, **filters)
    metrics = _metric_columns(each.metrics for each in found)
    print_records(
        found,
        style,
        stored_trial_json,
        ("trial", "problem", "device", "status", "time_ms", *metrics, "config"),
        lambda t: (
            t.id,
            *_place(t.setup, t.stale),
            t.status,
            t.time_ms,
            *_metric_cells(t.metrics, metrics),
            format_config(t.config),
        ),
    )


@app.command()
def trial(
    id: Annotated[int, typer.Argument(help="As `trials` lists it.", show_default=False)],
    db: flags.Db = None,
    json: flags.Json = False,
) -> None:
    """Show one trial whole. That includes its log, and the command that rebuilds it."""
    from tiletune.db.as_json import stored_trial_json

    found = tiletune.trial(id, db=db)
    details = stored_trial_json(found) | {
        "samples_ms": found.samples_ms,
        "build_ms": found.build_ms,
        "measure_ms": found.measure_ms,
        "rebuild": _rebuild_command(found),
    }
    if json:
        print_json(details)
        return
    # The log has the mismatch in words.
    del details["log"], details["mismatch"]
    for name, value in details.items():
        shown = format_config(value) if isinstance(value, dict) else value
        print(f"{name + ':':<17}{printable(shown)}".rstrip())
    print(
        "log:", *(f"  {printable(line.expandtabs())}" for line in found.log.splitlines()), sep="\n"
    )


def _rebuild_command(trial: "StoredTrial") -> str | None:
    from tiletune.backends import find_backend
    from tiletune.spaces.operations import operation_names
    from tiletune.spaces.shapes import format_shape
    from tiletune.spaces.targets import TARGETS

    setup, problem = trial.setup, trial.setup.problem
    if setup.checked_against == "recording":
        return None
    if not (setup.origin or (problem.workload in operation_names() and problem.dtype)):
        size = f", shape={format_shape(problem.shape)!r}" * bool(problem.shape)
        return f"tiletune.compile(kernel, 'trial-{trial.id}', config={trial.config!r}{size})"
    given = [("--shape", format_shape(problem.shape)), ("--dtype", problem.dtype)]
    given += [("--option", f"{name}={value}") for name, value in problem.options.items()]
    given += [("--backend", setup.backend), ("-o", f"trial-{trial.id}")]
    # A compiler that is part of a driver takes its limits from the attached device.
    backend = find_backend(setup.backend)
    if not (backend and backend.open_compiler) and setup.target.name in TARGETS:
        given.append(("--target", setup.target.name))
    if trial.config.keys() >= set(setup.parameters):
        given.append(("--config", format_config({n: trial.config[n] for n in setup.parameters})))
    words = [word for flag, value in given if value for word in (flag, value)]
    return shlex.join(["tiletune", "compile", setup.origin or problem.workload, *words])


@app.command()
@flags.result_filters
@flags.output_style
def best(filters: dict[str, Any], style: Style, status: Status = None, param: Where = None) -> None:
    """Show the winner of each problem on each device. With --param, the best such config."""
    from tiletune.db.as_json import best_json

    found = tiletune.best(status=status, config=",".join(param or ()), **filters)
    metrics = _metric_columns(each.verdict.best_metrics for each in found)
    objective = _objective_column(each.verdict.objective for each in found)
    if found or style == "json":
        print_records(
            found,
            style,
            best_json,
            ("problem", "device", *objective, "time_ms", "speed-up", *metrics, "config"),
            lambda each: (
                *_place(each.setup, each.stale, each.unchecked),
                *[each.verdict.objective] * len(objective),
                each.verdict.best_ms,
                _speedup_cell(each.verdict) if each.confirmed else "unconfirmed",
                *_metric_cells(each.verdict.best_metrics, metrics),
                format_config(each.verdict.best_config),
            ),
        )
    if not found:
        raise NoResultError("No result matches.")
