"""`tune` for a model."""

from pathlib import Path
from typing import Annotated, Any

import typer

import tiletune
from tiletune.cli import flags
from tiletune.cli.flags import text
from tiletune.cli.model_output import model_json, print_model
from tiletune.cli.output import print_json
from tiletune.cli.progress import ProgressLine
from tiletune.common.errors import NoResultError

FunctionName = Annotated[str | None, text("--function", "NAME", "Only this function of a model.")]
Inputs = Annotated[
    list[str] | None,
    text(
        "--input",
        "TENSOR",
        "A model's input, such as 1x128xi64 or @x.npy. One for each argument, and then again for "
        "each further set of sizes.",
    ),
]


def _model_options(
    iree_flags: flags.IreeFlags = None,
    search_flags: Annotated[
        bool, typer.Option("--search-flags", help="First race a model's builds under other flags.")
    ] = False,
    function: FunctionName = None,
    inputs: Inputs = None,
    expected_outputs: Annotated[
        list[str] | None,
        typer.Option(
            "--expected-output",
            "--expected_output",
            metavar="TENSOR",
            help="What a model must return, for each set of inputs in turn.",
            show_default=False,
        ),
    ] = None,
    tolerance: Annotated[
        float | None, text("--tolerance", "SHARE", "How far a model's outputs may be off.")
    ] = None,
    parameters: Annotated[
        list[str] | None, text("--parameters", "[SCOPE=]FILE", "A model's weights, as an .irpa.")
    ] = None,
    spec: Annotated[Path | None, text("--spec", "FILE", "A model's tuning spec, to keep.")] = None,
) -> dict[str, Any]:
    given = dict(locals())
    return {
        name: value for name, value in given.items() if value is not None and value is not False
    }


# The keyword arguments of `tiletune.tune_model` that `tiletune.tune` lacks, where they are given.
model_options = flags.flag_group("model", _model_options)


def tune_model(path: Path, arguments: dict[str, Any], *, json: bool) -> None:
    with ProgressLine() as progress:
        found = tiletune.tune_model(path, progress=progress, **arguments)
    if json:
        print_json(model_json(found))
    else:
        print_model(path, found, arguments["db"])
    if found.whole.failure:
        raise NoResultError(
            f"Do not use these winners: they break the model. {found.whole.failure}"
        )
