"""`export` and `report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import tiletune
from tiletune.cli import flags
from tiletune.cli.flags import text
from tiletune.cli.output import notify

app = typer.Typer()


@app.command()
@flags.result_filters
def export(
    filters: dict[str, Any],
    format: Annotated[
        str,
        text("--format", "NAME", "json (the default), c-header, python, iree, triton, t4 or csv."),
    ] = "json",
    output: Annotated[Path | None, text("--output", "FILE", "Else stdout.", "-o")] = None,
    apply_to: Annotated[
        list[str] | None,
        text("--apply-to", "SHAPE", "iree: write the fitted defaults for these shapes."),
    ] = None,
    iree_flag: flags.IreeFlags = None,
) -> None:
    """Write defaults for a compiler, or results for another tool."""
    exported = tiletune.export(
        output, format=format, apply_to=apply_to or (), iree_flags=iree_flag, **filters
    )
    if output is None:
        print(exported.text, end="")
        for note in exported.notes:
            notify(note)
    else:
        print(f"Wrote {output} (entries: {exported.entries}).", *exported.notes, sep="\n")


@app.command()
@flags.result_filters
def report(
    filters: dict[str, Any],
    output: Annotated[Path, text("--output", "FILE", "Else report.html.", "-o")] = Path(
        "report.html"
    ),
) -> None:
    """Write one page of HTML, with charts, that needs no network."""
    tiletune.report(output, **filters)
    print(f"Wrote {output}.")
