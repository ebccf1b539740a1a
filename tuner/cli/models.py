"""`tune` for a model, and `check-spec`."""

import shlex
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tiletune
from tiletune.cli import flags
from tiletune.cli.output import notify, print_json, print_table
from tiletune.cli.progress import ProgressLine
from tiletune.common.errors import NoResultError
from tiletune.common.speedups import NO_GAIN, describe_interval
from tiletune.spaces.outcomes import TIME_LABELS

if TYPE_CHECKING:
    from tiletune.iree.tuning import ModelResult, TunedDispatch

app = typer.Typer()


def tune_model(path: Path, settings: dict[str, Any], *, json: bool) -> None:
    from tiletune.search.result import result_json

    with ProgressLine() as progress:
        found = tiletune.tune_model(path, progress=progress, **settings)
    if json:
        print_json(
            {
                "device": found.dispatches[0].result.device,
                "dispatches": [
                    {"names": each.names, "calls": each.calls} | result_json(each.result)
                    for each in found.dispatches
                ],
                "skipped": list(map(asdict, found.skipped)),
                "model": asdict(found.whole) | {"speedup": found.whole.speedup},
                "measured": sum(each.result.measured for each in found.dispatches),
            }
        )
    else:
        _print_model(path, found)
    if found.whole.failure:
        raise NoResultError(
            f"Do not use these winners: they break the model. {found.whole.failure}"
        )


def _print_model(path: Path, found: "ModelResult") -> None:
    setup, whole = found.dispatches[0].result.setup, found.whole
    print(f"{path} on {setup.device} (iree; {TIME_LABELS[setup.device_kind]})\n")
    headings = ("dispatch", "calls", "trials", "default_ms", "best_ms", "speed-up")
    print_table(headings, map(_row, found.dispatches))
    if found.skipped:
        print()
        print_table(("not tuned", "calls", "reason"), map(astuple, found.skipped))
    print()
    if whole.not_run:
        print(f"model: not timed, as {whole.not_run}")
    elif whole.interval:
        interval = describe_interval(whole.interval)
        gain = NO_GAIN if whole.speedup == 1 else f"{whole.tuned_ms:.4g} ms, {whole.speedup:.2f}x"
        print(f"model: {whole.default_ms:.4g} ms; with the spec {gain} ({interval}); outputs agree")
    elif whole.default_ms:
        print(f"model: {whole.default_ms:.4g} ms; nothing beats the compiler's own choices")
    if whole.entries and not whole.failure:
        print(f"next:  tiletune export {shlex.quote(str(path))} --format iree -o spec.mlir")


def _row(each: "TunedDispatch") -> tuple[object, ...]:
    result = each.result
    times = (timed and timed.time_ms for timed in (result.default, result.best))
    gain = "no gain proven" if result.speedup == 1 else result.speedup
    return " + ".join(each.names), each.calls, len(result.trials), *times, gain


@app.command("check-spec")
def check_spec(
    spec: Annotated[Path, typer.Argument(show_default=False)],
    model: Annotated[Path, typer.Argument(show_default=False)],
    target: flags.Target = None,
    json: flags.Json = False,
) -> None:
    """Say which entries of an IREE tuning spec apply to a model. Exit 1 unless all do."""
    found = tiletune.check_spec(spec, model, target=target)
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
    if found.written_for and found.written_for.split() != found.compiler.split()[:2]:
        notify(f"The spec was tuned for {found.written_for}. Its gains may not hold: tune again.")
    if not all(each.applies for each in found.entries):
        raise typer.Exit(1)
