"""`check-spec`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import tiletune
from tiletune.cli import flags
from tiletune.cli.flags import text
from tiletune.cli.output import notify, print_json, print_table

if TYPE_CHECKING:
    from tiletune.iree.checking import SpecCheck
    from tiletune.iree.entry_times import EntryTime

app = typer.Typer()


@app.command("check-spec")
def check_spec(
    spec: Annotated[Path, typer.Argument(show_default=False)],
    model: Annotated[
        Path | None, typer.Argument(help="Default: the examples that the spec's entries name.")
    ] = None,
    target: flags.Target = None,
    iree_flag: flags.IreeFlags = None,
    time: Annotated[
        bool, typer.Option("--time", help="Race each entry against no spec, and check its outputs.")
    ] = False,
    device: Annotated[str | None, text("--device", "DEVICE", "For --time. As for `tune`.")] = None,
    inputs: Annotated[
        list[str] | None, text("--input", "TENSOR", "For --time: a dynamic model's inputs.")
    ] = None,
    json: flags.Json = False,
) -> None:
    """Say which entries of an IREE tuning spec apply. Exit 1 if one misses, is slower or is wrong.

    The model is built in full, by default under the flags that the spec names. A range may miss a
    model, as long as some entry applies.
    """
    found = tiletune.check_spec(
        spec,
        model,
        target=target,
        iree_flags=iree_flag,
        time=time,
        device=device,
        inputs=inputs or (),
    )
    if json:
        entries = [asdict(e) | {"applies": e.applies, "ok": e.ok} for e in found.entries]
        print_json(asdict(found) | {"entries": entries, "ok": found.ok})
    else:
        print_table(
            ("entry", "applies", f"on {found.target} with {found.compiler}"),
            (
                (e.name, "yes" if e.applies else "no", e.reason or ", ".join(e.dispatches))
                for e in found.entries
                if not e.may_miss
            ),
        )
        if missed := [each for each in found.entries if each.may_miss]:
            print(f"Ranges that do not apply: {len(missed)}. {missed[0].reason}")
        _print_times(found)
    if found.flags or found.written_under:
        notify(f"Checked under: {shlex.join(found.flags) or 'no flags'}")
    if found.written_for and sorted(found.flags) != sorted(found.written_under):
        notify(f"The spec was tuned under: {shlex.join(found.written_under) or 'no flags'}")
    if found.is_for_another_compiler:
        notify(f"The spec was tuned for {found.written_for}. Its gains may not hold: tune again.")
    if not found.ok:
        raise typer.Exit(1)


def _print_times(found: "SpecCheck") -> None:
    rows = [(entry.name, each) for entry in found.entries for each in entry.times]
    if not rows:
        return
    print()
    print_table(
        ("entry", "at", "against no spec", f"speed-up on {found.timed_on}"),
        ((name, each.at, each.status, _speedup(each)) for name, each in rows),
    )
    for name, each in rows:
        if each.log:
            notify(f"{name} at {each.at}: {each.log}")


def _speedup(timed: "EntryTime") -> str:
    if not (timed.speedup and timed.interval):
        return ""
    return "{:.3g}x (95% interval {:.3g} to {:.3g})".format(timed.speedup, *timed.interval)
