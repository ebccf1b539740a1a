"""`export`, `verify` and `report`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import tiletune
from tiletune.cli import flags
from tiletune.cli.flags import text
from tiletune.cli.output import notify, print_json, printable
from tiletune.common.errors import NoResultError

app = typer.Typer()


@app.command()
@flags.result_filters
def export(
    filters: dict[str, Any],
    format: Annotated[
        str,
        text(
            "--format",
            "NAME",
            "json (the default), c-header, python, iree, triton, vllm, sglang, t4 or csv.",
        ),
    ] = "json",
    output: Annotated[
        Path | None, text("--output", "FILE", "Else stdout. vllm, sglang: a folder.", "-o")
    ] = None,
    apply_to: Annotated[
        list[str] | None,
        text("--apply-to", "SHAPE", "iree: write the fitted defaults for these shapes."),
    ] = None,
    ranges: Annotated[
        bool, typer.Option("--ranges", help="iree: entries for ranges of shapes, from a sweep.")
    ] = False,
    iree_flag: flags.IreeFlags = None,
) -> None:
    """Write defaults for a compiler, or results for another tool."""
    exported = tiletune.export(
        output,
        format=format,
        apply_to=apply_to or (),
        ranges=ranges,
        iree_flags=iree_flag,
        **filters,
    )
    if output is None:
        print(exported.text, end="")
        for note in exported.notes:
            notify(note)
    else:
        print(f"Wrote {output} (entries: {exported.entries}).", *exported.notes, sep="\n")


@app.command()
def verify(
    export: Annotated[Path, typer.Argument(help="A JSON export, a header or a Python module.")],
    workload: Annotated[
        str | None, typer.Argument(help="A job file or a name. Default: all of the export's.")
    ] = None,
    shape: flags.Shapes = None,
    count: Annotated[int, typer.Option(metavar="N", help="Configs of the short list to run.")] = 1,
    require_config: Annotated[
        bool, typer.Option("--require-config", help="A shape that gets no config is a failure.")
    ] = False,
    or_default: Annotated[
        bool, typer.Option("--or-default", help="A device that was not tuned gets the default.")
    ] = False,
    backend: Annotated[str | None, text("--backend", "NAME", "Only its problems.")] = None,
    device: Annotated[str | None, text("--device", "DEVICE", "As for `tune`.")] = None,
    timeout: Annotated[str, text("--timeout", "TIME", "For a build or a launch.")] = "10m",
    db: flags.Db = None,
    json: flags.Json = False,
) -> None:
    """Run an export's own choices and plans against the reference. Exits with 1 if one fails."""
    from tiletune.spaces.shapes import format_shape

    found = tiletune.verify(
        export,
        shape or (),
        workload=workload,
        count=count,
        require_config=require_config,
        or_default=or_default,
        backend=backend,
        device=device,
        timeout=timeout,
        db=db,
    )
    if json:
        results = [asdict(each) | {"shape": format_shape(each.shape)} for each in found.results]
        print_json({"ok": found.ok, "results": results})
    else:
        print(*map(printable, str(found).splitlines()), sep="\n")
    if not found:
        raise NoResultError(
            f"{len(found.failures)} of {len(found.results)} failed. "
            "Tune those shapes, and export again."
        )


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
