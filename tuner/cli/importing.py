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
    db: flags.Db = None,
    json: flags.Json = False,
) -> None:
    """Store Kernel Tuner caches, T4 and KTT files, and recorded tables. They may be gzipped."""
    from tiletune.db.as_json import setup_json

    found = tiletune.import_results(*files, workload=workload, device=device, db=db)
    counts = ("configs", "failures", "best_ms", "added")
    if json:
        print_json([setup_json(e.setup) | {key: getattr(e, key) for key in counts} for e in found])
        return
    print_table(
        ("problem", "device", *counts),
        ((e.setup.title, e.setup.device, *(getattr(e, key) for key in counts)) for e in found),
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
