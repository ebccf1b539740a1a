"""A module that needs only Triton: a few configs for each kernel, and a selector among them."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

from tiletune.backends.triton.workload import HOOKS, PRUNING
from tiletune.common.errors import InputError, NoResultError
from tiletune.common.hashing import canonical_json
from tiletune.db.outcomes import unsafe_configs
from tiletune.db.queries import Selection, find_best, find_runs, find_setups
from tiletune.db.records import Best, Setup, config_key
from tiletune.exports.request import Export, ExportRequest, exportable_winners
from tiletune.exports.selectors import render_template
from tiletune.selectors.families import common_objective
from tiletune.selectors.fitting import DEPTH, MAX_CONFIGS
from tiletune.selectors.selector import Leaf, Split
from tiletune.selectors.stored_table import stored_table, with_estimates
from tiletune.selectors.table import Table
from tiletune.selectors.tree import UNSERVED, choose_configs
from tiletune.spaces.config import Config, Value
from tiletune.spaces.objective import LEAST_TIME
from tiletune.workloads.triton_calls import coverage
from tiletune.workloads.triton_calls.choices import CONFIG_FIELDS
from tiletune.workloads.triton_calls.signatures import AXES

_DTYPE = re.compile(r"(fp|bf|u?int)\d+\w*")
_NEEDS = {HOOKS: "config_hook", PRUNING: "prune_configs_by"}
_NEAR_ENOUGH = np.log(1.05)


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
    setups = {
        each.id: each for each in find_setups(database, replace(every_call, include_stale=True))
    }
    winners = sorted(winners, key=lambda each: setups[each.setup_id].used_at)
    source = winners[-1].setup.kernel_hash
    current = [each for each in winners if each.setup.kernel_hash == source]
    if len(current) < len(winners):
        notes.append(f"Left out {len(winners) - len(current)} calls of {name} with another source.")
    objective = common_objective(current, name)
    peers = [e for e in setups.values() if e.setup.kernel_hash == source and not e.stale]
    unsafe = {
        device: unsafe_configs(database, [e.id for e in peers if e.setup.device == device])
        for device in {each.setup.device for each in current}
    }
    configs: list[Config] = []
    tables, selectors = [], []
    for family in _families(current):
        setup = family[-1].setup
        tables.append(stored_table(database, family, unsafe[setup.device]))
        if not tables[-1].configs:
            notes.append(f"Left out {_title(setup)}: each config is wrong for some other call.")
            continue
        selector, size, slowdown = _selector(tables[-1], configs)
        selectors.append(_conditions(setup) | selector)
        measure = "time" if objective == LEAST_TIME else objective.metric
        notes.append(
            f"{_title(setup)}: {size} configs for {len(selector['tuned'])} shapes, at worst "
            f"{slowdown:.2f}x the winner's {measure}."
            + " These times are emulated, and no GPU uses them."
            * (setup.device_kind == "emulated")
        )
    if not selectors:
        raise InputError("no config is right for all of its calls.")
    ids = {each.setup_id for each in current}
    runs = (each for each in find_runs(database, every_call) if each.setup_id in ids)
    offered = {word for run in runs for word in (run.space or {}).get("offered", ())}
    needs = [argument for word, argument in _NEEDS.items() if word in offered]
    notes += [f"{name} was tuned with hooks, rules or pruning, so it needs {e}=." for e in needs]
    remarks = {} if objective == LEAST_TIME else {"objective": str(objective)}
    if unchecked := next(filter(None, (each.unchecked for each in current)), ""):
        remarks["checked_against"] = "unchecked"
        notes.append(f"{name} is unchecked for some calls. {unchecked}")
    barred = set(map(config_key, configs)).union(*unsafe.values())
    spares = _by_merit(tables, barred) if PRUNING in offered else []
    return {
        "name": name,
        "configs": [*map(_config_code, configs)],
        "spares": [*map(_config_code, spares)],
        "selectors": selectors,
        "needs": needs,
        "remarks": remarks,
    }


def _selector(table: Table, configs: list[Config]) -> tuple[dict[str, Any], int, float]:
    """Adds its configs to `configs`. Also gives their number, and the worst tuned shape's slowdown.

    A tuned shape gets only configs that have passed there. The tree ranks them for any other.
    """
    columns = _few_configs(table)
    few, costs = with_estimates(table, columns), table.costs[:, columns]
    tree = few.fit(range(len(few.shapes)), len(columns), DEPTH if few.shapes[0] else 0)[1]
    configs += [each for each in few.configs if each not in configs]
    order = [configs.index(each) for each in few.configs]
    rows = {e: row for e, row in zip(few.shapes, costs, strict=True) if np.isfinite(row).any()}
    tuned = {
        shape: [order[each] for each in np.argsort(row)[: np.isfinite(row).sum()]]
        for shape, row in rows.items()
    }
    slowdown = float(np.exp(max(map(np.nanmin, rows.values()))))
    proven = {}
    for column, conditions in _with_safer_configs(table, columns).items():
        configs += [table.configs[column]] * (table.configs[column] not in configs)
        proven[configs.index(table.configs[column])] = [*map(tuple, conditions)]
    return {"tuned": tuned, "tree": _tree(tree, order), "proven": proven}, len(proven), slowdown


def _with_safer_configs(
    table: Table, columns: list[int]
) -> dict[int, list[coverage.TileCondition]]:
    """By column, what held wherever it passed. Others are added for shapes unlike all of those."""
    axes = len(table.shapes[0])
    conditions = [
        coverage.conditions(config, [table.shapes[row] for row in rows], axes)
        for config, rows in zip(table.configs, table.sources, strict=True)
    ]
    by_merit = sorted(range(len(conditions)), key=lambda each: np.nanmin(table.costs[:, each]))
    sizes = sorted({tile for each in table.configs for tile in coverage.tiles(each)}, reverse=True)
    chosen, largest = list(columns), np.max(table.shapes, axis=0).tolist()
    for size in sizes:
        # One tile; and beyond the tuned shapes, a multiple of it and of no larger power of two.
        for shape in ([size] * axes, [(each // size | 1) * size + 2 * size for each in largest]):
            safest = min([*chosen, *by_merit], key=lambda e: coverage.doubts(conditions[e], shape))
            chosen += [safest] * (safest not in chosen)
    return {each: conditions[each] for each in chosen}


def _few_configs(table: Table) -> list[int]:
    """Enough to come near the winner at each shape, or past the usual number, to serve each."""
    costs = np.where(np.isfinite(table.costs), table.costs.clip(max=UNSERVED / 2), np.inf)
    columns = choose_configs(costs, range(len(table.configs)), None, len(table.configs))
    near = costs.min(axis=1) + _NEAR_ENOUGH
    for count in range(1, len(columns)):
        best = costs[:, columns[:count]].min(axis=1)
        if (best <= (near if count < MAX_CONFIGS else near + UNSERVED)).all():
            return columns[:count]
    return columns


def _by_merit(tables: Sequence[Table], barred: set[str]) -> list[Config]:
    """The other configs that have passed, by the nearest that each came to a winner."""
    merits = [
        (np.nanmin(costs), config_key(config), config)
        for table in tables
        for config, costs in zip(table.configs, table.costs.T, strict=True)
    ]
    ranked = sorted(merits, key=lambda each: each[:2])
    return list({key: config for _, key, config in ranked if key not in barred}.values())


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
    sides = (_tree(each, order) for each in (node.below, node.above))
    return tuple(node.axes), node.modulus, node.limit, *sides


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
