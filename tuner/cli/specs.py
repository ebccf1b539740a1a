"""`check-spec`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import tiletune
from tiletune.cli import flags
from tiletune.cli.output import notify, print_json, print_table

app = typer.Typer()


@app.command("check-spec")
def check_spec(
    spec: Annotated[Path, typer.Argument(show_default=False)],
    model: Annotated[Path, typer.Argument(show_default=False)],
    target: flags.Target = None,
    iree_flag: flags.IreeFlags = None,
    json: flags.Json = False,
) -> None:
    """Say which entries of an IREE tuning spec apply to a model. Exit 1 unless all do.

    The model is built in full, by default under the flags that the spec names.
    """
    found = tiletune.check_spec(spec, model, target=target, iree_flags=iree_flag)
    if json:
        entries = [asdict(each) | {"applies": each.applies} for each in found.entries]
        print_json(asdict(found) | {"entries": entries})
    else:
        print_table(
            ("entry", "applies", f"on {found.target} with {found.compiler}"),
            (
                (
                    each.name,
                    "yes" if each.applies else "no",
                    each.reason or ", ".join(each.dispatches),
                )
                for each in found.entries
            ),
        )
    if found.flags or found.written_under:
        notify(f"Checked under: {shlex.join(found.flags) or 'no flags'}")
    if found.written_for and sorted(found.flags) != sorted(found.written_under):
        notify(f"The spec was tuned under: {shlex.join(found.written_under) or 'no flags'}")
    if found.is_for_another_compiler:
        notify(f"The spec was tuned for {found.written_for}. Its gains may not hold: tune again.")
    if not all(each.applies for each in found.entries):
        raise typer.Exit(1)
