"""`import` and `merge`."""

from pathlib import Path
from typing import Annotated

import typer

import tiletune
from tiletune.cli import flags
from tiletune.cli.flags import text
from tiletune.cli.output import print_json, print_table

app = typer.Typer()


@app.command("import")
def import_results(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", show_default=False)],
    workload: Annotated[str | None, text("--workload", "NAME", "Else the file's own.")] = None,
    device: Annotated[str | None, text("--device", "NAME", "Else the file's own.")] = None,
    objective: Annotated[
        str | None,
        text("--objective", "METRIC", "Such as energy or 'max score'. Else the file's own."),
    ] = None,
    unit: flags.Unit = None,
    time_column: flags.TimeColumn = None,
    decimal: flags.Decimal = None,
    db: flags.Db = None,
    json: flags.Json = False,
) -> None:
    """Store Kernel Tuner caches, T4 and KTT files, and recorded tables. They may be gzipped."""
    from tiletune.db.as_json import setup_json
    from tiletune.spaces.config import format_config

    hints = {"unit": unit, "time_column": time_column, "decimal": decimal}
    found = tiletune.import_results(
        *files, workload=workload, device=device, objective=objective, db=db, **hints
    )
    columns = ("configs", "failures", "best_ms", "added", "objective")
    if json:
        keys = (*columns, "best_config", "best_metrics")
        print_json([setup_json(e.setup) | {key: getattr(e, key) for key in keys} for e in found])
        return
    print_table(
        ("problem", "device", *columns, "best_config"),
        (
            (
                *(each.setup.title, each.setup.device, *(getattr(each, key) for key in columns)),
                each.best_config and format_config(each.best_config),
            )
            for each in found
        ),
    )


@app.command()
def merge(
    sources: Annotated[list[str], typer.Argument(metavar="DATABASE...", show_default=False)],
    db: flags.Db = None,
    json: flags.Json = False,
) -> None:
    """Copy other databases into this one. What it has already is not added again."""
    added = tiletune.merge(*sources, db=db)
    if json:
        print_json(added)
    else:
        print("Added " + ", ".join(f"{count:,} {table}" for table, count in added.items()) + ".")
