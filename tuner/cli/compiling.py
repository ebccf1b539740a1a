"""`compile`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tiletune
from tiletune.cli import flags
from tiletune.cli.flags import text
from tiletune.cli.inspection import ConfigFlag, place_options
from tiletune.cli.output import Style, notify, print_json, print_records, print_table
from tiletune.cli.progress import ProgressLine
from tiletune.common.errors import InputError, NoResultError
from tiletune.spaces.config import Value, format_config

if TYPE_CHECKING:
    from tiletune.api.compiling import CompiledSpace
    from tiletune.api.inspection import Compiled

app = typer.Typer()


def _many(
    sample: Annotated[
        int | None, text("--sample", "N", "As --all, but only N configs, drawn at random.")
    ] = None,
    seed: Annotated[int | None, text("--seed", "N", "Seeds the sample.")] = None,
    jobs: Annotated[int | None, text("--jobs", "N", "Builds at a time.", "-j")] = None,
    timeout: Annotated[str | None, text("--timeout", "TIME", "The limit on each build.")] = None,
) -> dict[str, Any]:
    return {name: value for name, value in locals().items() if value is not None}


@app.command()
@flags.operation_options
@place_options
@flags.flag_group("many", _many)
@flags.output_style
def compile(
    workload: flags.Workload,
    *,
    output: Annotated[Path | None, text("--output", "DIR", "The folder to write.", "-o")] = None,
    options: dict[str, Value],
    config: Annotated[str | None, ConfigFlag] = None,
    shape: flags.Shape = None,
    place: dict[str, Any],
    whole: Annotated[
        bool, typer.Option("--all", help="Build every legal config, into a table.")
    ] = False,
    many: dict[str, Any],
    style: Style,
) -> None:
    """Write the source and the binary of one config, or build them all. Show the resources."""
    given = {"shape": shape, "options": options, **place}
    if whole or "sample" in many:
        if output or config:
            raise InputError(
                "-o and --config are for one config. --all and --sample print a table."
            )
        with ProgressLine("Finished builds are cached; the same command goes on.") as line:

            def progress(done: int, total: int) -> None:
                line.show(f"{workload}: {done}/{total} tried", is_last=done == total)

            found = tiletune.compile_all(workload, progress=progress, **many, **given)
        _print_space(found, style)
    elif many or style == "csv":
        raise InputError(f"--{next(iter(many), 'csv')} needs --all or --sample.")
    elif output is None:
        raise InputError("Give -o with a folder for one config, or --all for a table of them all.")
    else:
        _print_one(tiletune.compile(workload, output, config=config, **given), style)


def _print_one(compiled: "Compiled", style: Style) -> None:
    if style == "json":
        print_json(asdict(compiled))
        return
    print(f"config:    {format_config(compiled.config)}\ntarget:    {compiled.target}")
    if compiled.resources:
        print(f"resources: {format_config(compiled.resources)}")
    elif compiled.log:
        notify(compiled.log)
    for path in compiled.files:
        print(f"wrote:     {path}")
        if path.name == "layout.txt":
            first_lines = path.read_text(encoding="utf-8").splitlines()[:7]
            print("".join(f"{'':13}{line}\n" for line in first_lines if line), end="")


def _print_space(found: "CompiledSpace", style: Style) -> None:
    resources = list({name: None for each in found.builds for name in each.resources})
    failures = found.failures
    groups = {f"E{number}": group for number, group in enumerate(failures.values(), start=1)}
    labels = {each.error: label for label, group in groups.items() for each in group}
    print_records(
        found.builds,
        style,
        asdict,
        ("status", *["error"] * bool(failures), *resources, "config"),
        lambda each: (
            each.status,
            *[labels.get(each.error)] * bool(failures),
            *map(each.resources.get, resources),
            format_config(each.config),
        ),
    )
    if failures and style == "table":
        print()
        rows = ((labels[error], len(group), error) for error, group in failures.items())
        print_table(("error", "configs", "first line"), rows)
    if sum(map(len, failures.values())) == len(found.builds):
        raise NoResultError(found.summary)
    notify(found.summary)
