"""`runs`, `trials` and `best`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import tiletune
from tiletune.cli import flags
from tiletune.cli.flags import text
from tiletune.cli.output import print_json, print_table
from tiletune.spaces.config import format_config
from tiletune.spaces.errors import NoResultError

if TYPE_CHECKING:
    from tiletune.db.records import Setup

app = typer.Typer()


def _place(setup: "Setup", stale: bool) -> tuple[str, str]:
    labels = [setup.backend, setup.device_kind, *["stale"] * stale]
    return str(setup.problem), f"{setup.device} ({', '.join(labels)})"


@app.command()
@flags.result_filters
def runs(filters: dict[str, Any], json: flags.Json = False) -> None:
    """List the calls of `tune`."""
    from tiletune.plain import run_json

    found = tiletune.runs(**filters)
    if json:
        print_json(list(map(run_json, found)))
        return
    print_table(
        ("run", "started (UTC)", "problem", "device", "sampler", "measured", "state"),
        (
            (r.id, r.started_at[:19], *_place(r.setup, r.stale), r.sampler, r.measured, r.state)
            for r in found
        ),
    )


@app.command()
@flags.result_filters
def trials(
    filters: dict[str, Any],
    status: Annotated[str | None, text("--status", "NAME", "Such as ok or timeout.")] = None,
    run: Annotated[int | None, text("--run", "ID", "Only what this run measured.")] = None,
    limit: Annotated[int | None, text("--limit", "N", "Only the first N.")] = None,
    json: flags.Json = False,
) -> None:
    """List trials, failures included."""
    from tiletune.plain import stored_trial_json

    found = tiletune.trials(status=status, run=run, limit=limit, **filters)
    if json:
        print_json(list(map(stored_trial_json, found)))
        return
    print_table(
        ("trial", "problem", "device", "status", "time_ms", "config"),
        (
            (t.id, *_place(t.setup, t.stale), t.status, t.time_ms, format_config(t.config))
            for t in found
        ),
    )


@app.command()
@flags.result_filters
def best(filters: dict[str, Any], json: flags.Json = False) -> None:
    """Show the winner of each problem on each device."""
    from tiletune.plain import best_json

    found = tiletune.best(**filters)
    if json:
        print_json(list(map(best_json, found)))
    elif found:
        print_table(
            ("problem", "device", "time_ms", "speed-up", "config"),
            (
                (
                    *_place(each.setup, each.stale),
                    each.verdict.best_ms,
                    each.verdict.speedup if each.confirmed else "unconfirmed",
                    format_config(each.verdict.best_config),
                )
                for each in found
            ),
        )
    if not found:
        raise NoResultError("No result matches.")
