"""`tune` for a model, `dispatches` and `check-spec`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import tiletune
from tiletune.cli import flags
from tiletune.cli.flags import text
from tiletune.cli.model_output import model_json, print_model, short_names
from tiletune.cli.output import notify, print_json, print_table
from tiletune.cli.progress import ProgressLine
from tiletune.common.errors import NoResultError

app = typer.Typer()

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
        (
            (
                names[e.name],
                e.id,
                e.shape,
                e.calls,
                f"{e.legal:,}" if e.legal else f"none: {e.skipped}",
            )
            for e in found
        ),
    )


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
