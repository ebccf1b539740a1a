"""`devices`, `space`, `check` and `cache`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tiletune
from tiletune.cli import flags
from tiletune.cli.output import notify, print_json, print_table
from tiletune.common.errors import NoResultError, choose
from tiletune.spaces.config import Value, format_config

if TYPE_CHECKING:
    from tiletune.api.inspection import SpaceSummary

app = typer.Typer()

_MAX_VALUES_SHOWN = 128
ConfigFlag = flags.text("--config", "K=V,...", "What it leaves out is taken from the default.")


def _place(
    dtype: flags.Dtype = None,
    target: flags.Target = None,
    dispatch: flags.Dispatch = None,
    iree_flag: flags.IreeFlags = None,
    backend: flags.Backend = "auto",
) -> dict[str, Any]:
    given = dict(locals())
    return {"iree_flags": given.pop("iree_flag") or (), **given}


# What `space`, `check` and `compile` take alike.
place_options = flags.flag_group("place", _place)


@app.command()
def devices(backend: flags.Backend = "auto", json: flags.Json = False) -> None:
    """List the devices, and say what each missing backend or GPU needs."""
    listing = tiletune.devices(backend)
    keys = ("id", "backend", "name", "kind", "driver", "memory_bytes")
    rows = [
        {key: getattr(device, key) for key in keys} | {"target": device.target.name}
        for device in listing.devices
    ]
    if json:
        print_json(rows)
    else:
        shown = ("id", "name", "kind", "target", "driver")
        print_table(shown, ([row[key] for key in shown] for row in rows))
    for name, cause in listing.unavailable.items():
        notify(f"{name}: {cause}")
    for name, reasons in listing.passed_over.items():
        for reason in reasons:
            if reason not in listing.unavailable.get(name, ""):
                notify(f"{name}: {reason}")
    if not rows:
        raise typer.Exit(1)


@app.command()
@flags.operation_options
@place_options
def space(
    workload: flags.Workload,
    options: dict[str, Value],
    shape: flags.Shapes = None,
    *,
    place: dict[str, Any],
    sample: Annotated[int, typer.Option(metavar="N", help="Print N legal configs.")] = 0,
    seed: flags.Seed = 0,
    json: flags.Json = False,
) -> None:
    """Show a space's size, what each rule refuses, and the default."""
    from tiletune.spaces.enumeration import explain_emptiness
    from tiletune.spaces.shape_lists import expand_shapes

    summaries = [
        tiletune.space(workload, shape=each, options=options, sample=sample, seed=seed, **place)
        for each in (expand_shapes(shape) if shape else [None])
    ]
    if json:
        described = list(map(_space_json, summaries))
        print_json(described if len(described) > 1 else described[0])
    else:
        for number, found in enumerate(summaries):
            print(end="\n" if number else "")
            _print_space(found)
    for found in summaries:
        if not found.legal:
            where = f"{found.problem}: " if len(summaries) > 1 else ""
            raise NoResultError(where + explain_emptiness(found.refused, exact=found.exact))


def _space_json(found: "SpaceSummary") -> dict[str, Any]:
    from tiletune.db.as_json import problem_json

    details = {name: value for name, value in vars(found).items() if name != "problem"}
    return problem_json(found.problem) | details


def _print_space(found: "SpaceSummary") -> None:
    place = f" on {found.target}" if found.target else ""
    if found.exact or found.legal:
        # Legal configs that are too rare for an estimate are only those that were found.
        is_rare = found.legal + sum(found.refused.values()) > found.total
        about = "" if found.exact else "at least " if is_rare else "about "
        size = f"{about}{found.legal:,} of {found.total:,} configs are legal"
    else:
        size = f"of {found.total:,} configs, no legal one was found by sampling"
    print(f"{found.problem}{place}: {size}\n")
    values = found.parameters.items()
    print_table(("parameter", "values"), ((name, _listing(each)) for name, each in values))
    print()
    refusals = ((name, f"{found.refused[name]:,}", why) for name, why in found.rules.items())
    print_table(("rule", "refused", "reason"), refusals)
    print(f"\ndefault: {format_config(found.default) if found.default else 'none'}")
    for config in found.sample:
        print(f"sample:  {format_config(config)}")


def _listing(values: tuple[Value, ...]) -> str:
    if len(values) <= _MAX_VALUES_SHOWN:
        return " ".join(map(str, values))
    return f"{_listing(values[:8])} ... {values[-1]} ({len(values):,} values; --json lists all)"


@app.command()
@flags.operation_options
@place_options
def check(
    workload: flags.Workload,
    config: Annotated[str, ConfigFlag],
    options: dict[str, Value],
    shape: flags.Shape = None,
    *,
    place: dict[str, Any],
    json: flags.Json = False,
) -> None:
    """Say whether a config is legal. If not, name the rules that it breaks, and its fallback."""
    legality = tiletune.check(workload, config, shape=shape, options=options, **place)
    if json:
        print_json({"legal": legality.legal, **asdict(legality)})
    else:
        print(legality.explanation)
    if not legality.legal:
        raise typer.Exit(1)


@app.command()
def cache(
    action: Annotated[str, typer.Argument(metavar="[show|clear]", show_default=False)] = "show",
    json: flags.Json = False,
) -> None:
    """Show or clear the cache of built artifacts. TILETUNE_CACHE_MB sets its limit."""
    found = tiletune.cache(clear=choose("action", action, ("show", "clear")) == "clear")
    if json:
        print_json(asdict(found))
    else:
        sizes = f"{found.bytes / 2**20:,.1f} of {found.limit_bytes >> 20:,} MiB"
        print(f"{found.folder}: {found.entries:,} artifacts, {sizes}")
