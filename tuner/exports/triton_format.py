"""A module that needs only Triton: a few configs for each kernel, and a selector among them."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from tiletune.backends.triton.workload import HOOKS, PRUNING, kernel_hash
from tiletune.common.errors import InputError, NoResultError
from tiletune.common.hashing import canonical_json
from tiletune.db.database import Database
from tiletune.db.outcomes import unsafe_configs
from tiletune.db.queries import Selection, config_times, find_best, find_runs, find_setups
from tiletune.db.records import Best, Setup, config_key
from tiletune.exports.request import Export, ExportRequest, exportable_winners
from tiletune.exports.selectors import render_template
from tiletune.selectors.covering import fit_cover
from tiletune.selectors.families import common_objective
from tiletune.selectors.selector import Leaf, Split
from tiletune.spaces.config import Config, Value
from tiletune.spaces.objective import LEAST_TIME
from tiletune.workloads.triton_calls.choices import CONFIG_FIELDS
from tiletune.workloads.triton_calls.signatures import AXES

_DTYPE = re.compile(r"(fp|bf|u?int)\d+\w*")


def render(request: ExportRequest) -> Export:
    found = find_best(request.database, replace(request.selection, backend="triton"))
    winners, notes = exportable_winners(request, found, may_be_empty=True)
    kernels = []
    for name in sorted({each.setup.problem.workload for each in winners}):
        own = [each for each in winners if each.setup.problem.workload == name]
        try:
            kernels.append(_kernel(request, name, own, notes))
        except InputError as error:
            notes.append(f"Left out {name}: {error}")
    if not kernels:
        raise NoResultError("\n".join(["No Triton kernel has a winner to export.", *notes]))
    values = {"kernels": kernels, "version": version("tiletune")}
    text = render_template("triton.py.jinja", values, literal=ascii)
    notes.append(
        "Use: import it, put its `autotune` in place of `triton.autotune`, and leave out `configs`."
    )
    return Export(text, sum(len(each["selectors"]) for each in kernels), tuple(notes))


def _kernel(
    request: ExportRequest, name: str, winners: Sequence[Best], notes: list[str]
) -> dict[str, Any]:
    """Of the source that was tuned last."""
    database = request.database
    # A config that was wrong for any call is left out, whichever calls the user has selected.
    every_call = Selection(workload=name, backend="triton")
    setups = find_setups(database, replace(every_call, include_stale=True))
    used_at = {each.id: each.used_at for each in setups}
    source = kernel_hash(max(winners, key=lambda each: used_at[each.setup_id]).setup)
    current = [each for each in winners if kernel_hash(each.setup) == source]
    if len(current) < len(winners):
        notes.append(f"Left out {len(winners) - len(current)} calls of {name} with another source.")
    objective = common_objective(current, name)
    places: dict[str, int] = {}
    measure = "time" if objective == LEAST_TIME else objective.metric
    configs: list[str] = []
    selectors = []
    safe_among: set[int] = set()
    for family in _families(sorted(current, key=lambda each: used_at[each.setup_id])):
        setup = family[-1].setup
        peers = [
            each.id
            for each in setups
            if (each.setup.device, kernel_hash(each.setup), each.stale)
            == (setup.device, source, False)
        ]
        safe_among.update(peers)
        if not (cover := fit_cover(database, family, unsafe_configs(database, peers))):
            notes.append(f"Left out {_title(setup)}: each config is wrong for some other call.")
            continue
        for config in (each for each in cover.configs if config_key(each) not in places):
            places[config_key(config)] = len(configs)
            configs.append(_config_code(config))
        order = [places[config_key(each)] for each in cover.configs]
        tuned = {shape: [order[e] for e in ranked] for shape, ranked in cover.tuned.items()}
        selectors.append(_conditions(setup) | {"tuned": tuned, "tree": _tree(cover.tree, order)})
        notes.append(
            f"{_title(setup)}: {len(order)} configs for {len(tuned)} shapes, at worst "
            f"{cover.slowdown:.2f}x the winner's {measure}."
            + " These times are emulated, and no GPU uses them."
            * (setup.device_kind == "emulated")
        )
    if not selectors:
        raise InputError("no config is right for all of its calls.")
    ids = {each.setup_id for each in current}
    runs = (each for each in find_runs(database, every_call) if each.setup_id in ids)
    offered = {word for run in runs for word in (run.space or {}).get("offered", ())}
    needs = [
        a for word, a in ((HOOKS, "config_hook"), (PRUNING, "prune_configs_by")) if word in offered
    ]
    notes += [f"{name} was tuned with hooks, rules or pruning, so it needs {e}=." for e in needs]
    remarks = {} if objective == LEAST_TIME else {"objective": str(objective)}
    if unchecked := next(filter(None, (each.unchecked for each in current)), ""):
        remarks["checked_against"] = "unchecked"
        notes.append(f"{name} is unchecked for some calls. {unchecked}")
    barred = unsafe_configs(database, safe_among) | places.keys()
    spares = _by_merit(database, current, barred) if PRUNING in offered else []
    return {
        "name": name,
        "configs": configs,
        "spares": [*map(_config_code, spares)],
        "selectors": selectors,
        "needs": needs,
        "remarks": remarks,
    }


def _by_merit(database: Database, winners: Sequence[Best], barred: set[str]) -> list[Config]:
    """The other configs that have passed, by the nearest that each came to a winner."""
    slowdowns = [
        (time_ms / best.verdict.best_ms, config_key(config), config)
        for best in winners
        for config, time_ms in config_times(database, best.setup_id)
        if time_ms and config_key(config) not in barred
    ]
    return list({key: config for _, key, config in sorted(slowdowns, key=lambda e: e[:2])}.values())


def _title(setup: Setup) -> str:
    return f"{replace(setup.problem, shape=())} on {setup.device}"


def _conditions(setup: Setup) -> dict[str, Any]:
    options = dict(setup.problem.options)
    return {
        "device": setup.device,
        "target": setup.target.name,
        "dtype": setup.problem.dtype,
        "axes": tuple(filter(None, str(options.pop(AXES, "")).split(","))),
        "options": {name: str(value).replace(" ", "") for name, value in options.items()},
    }


def _families(winners: Sequence[Best]) -> Iterator[list[Best]]:
    """Specialisations are taken together, as Triton's own autotuner takes them."""
    groups: dict[str, list[Best]] = {}
    for best in winners:
        groups.setdefault(canonical_json(_conditions(best.setup)), []).append(best)
    return (groups[key] for key in sorted(groups))


def _tree(node: Split | Leaf, order: Sequence[int]) -> Any:
    if isinstance(node, Leaf):
        first = [order[each] for each in node.order]
        return [*first, *(each for each in order if each not in first)]
    return tuple(node.axes), node.limit, _tree(node.below, order), _tree(node.above, order)


def _config_code(config: Any) -> str:
    own = (f"{n!a}: {_value_code(n, v)}" for n, v in config.items() if n not in CONFIG_FIELDS)
    fields = {"num_warps": "<None>", "num_stages": "<None>"} | config
    options = (f"{n}={_value_code(n, fields[n])}" for n in CONFIG_FIELDS if n in fields)
    return f"dict(kwargs={{{', '.join(own)}}}, {', '.join(options)})"


def _value_code(name: str, value: Value) -> str:
    if isinstance(value, float):
        return repr(value) if abs(value) < float("inf") else f"float('{value}')"
    if not (isinstance(value, str) and value.startswith("<") and value.endswith(">")):
        return ascii(value)
    if _DTYPE.fullmatch(value[1:-1]):
        return f"tl.dtype({value[1:-1]!a})"
    try:
        return ascii(ast.literal_eval(value[1:-1]))
    except (SyntaxError, ValueError):
        raise InputError(f"{name} is {value}, which cannot be written as source.") from None
