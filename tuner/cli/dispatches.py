"""`dispatches`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import tiletune
from tiletune.cli import flags
from tiletune.cli.model_output import short_names
from tiletune.cli.models import FunctionName, Inputs
from tiletune.cli.output import print_json, print_table

if TYPE_CHECKING:
    from tiletune.iree.listing import ListedDispatch

app = typer.Typer()


@app.command()
def dispatches(
    model: Annotated[Path, typer.Argument(show_default=False)],
    target: flags.Target = None,
    iree_flag: flags.IreeFlags = None,
    function: FunctionName = None,
    inputs: Inputs = None,
    json: flags.Json = False,
) -> None:
    """List a model's dispatches, each with the size of its space or why it is skipped."""
    from tiletune.iree.listing import target_or_this_machines

    target = target_or_this_machines(target).name
    found = tiletune.dispatches(
        model, target=target, iree_flags=iree_flag or (), function=function, inputs=inputs or ()
    )
    if json:
        print_json(list(map(asdict, found)))
        return
    names = short_names([each.name for each in found])
    print_table(
        ("dispatch", "id", "shape", "calls", f"configs for {target}"),
        ((names[e.name], e.id, e.shape, e.calls, _configs(e)) for e in found),
    )


def _configs(found: "ListedDispatch") -> str:
    if not found.legal:
        return f"none: {found.skipped}"
    count = f"{found.legal:,}" + ", once --input gives its sizes" * found.lacks_sizes
    if found.holds_default is False:
        return f"{count}; none is like the compiler's own choice, {found.default}"
    return count
