"""Finds earlier results that are likely to rank configs as this problem does."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tiletune.backends import load_backend
from tiletune.db.database import Database
from tiletune.db.queries import Selection, config_losses, count_passes, find_setups
from tiletune.db.records import Setup, StoredSetup
from tiletune.sampling.prior import OtherShape, Prior
from tiletune.spaces.objective import LEAST_TIME, Objective

MAX_SOURCES = 4
_MIN_PASSED_TRIALS = 5
_NEAREST, _MOST_SEARCHED, _MAX_OTHER_SHAPES = 8, 16, 64
_RECORDED = ("replayed", "imported")


def find_related(
    database: Database, setup: Setup, objective: Objective = LEAST_TIME
) -> tuple[dict[str, Prior], list[OtherShape]]:
    """The most similar results, by a description for the user; and this problem's other shapes."""
    related = [
        stored
        for stored in find_setups(database, Selection(include_stale=True))
        if not _is_same_data(setup, stored.setup) and _is_same_kernel(setup, stored.setup)
    ]
    if objective != LEAST_TIME:
        related = [each for each in related if config_losses(database, each.id, objective)]
    related.sort(key=lambda stored: (_distance(setup, stored.setup), -stored.id))
    passes = count_passes(database, [each.id for each in related])
    rich = [each for each in related if passes.get(each.id, 0) >= _MIN_PASSED_TRIALS]
    others = [each for each in related if _is_other_shape(setup, each) and each.id in passes]
    return (
        _priors(database, setup, rich, objective),
        _other_shapes(database, others, passes, objective),
    )


def nearest_results(
    database: Database, setup: Setup, others: Sequence[StoredSetup]
) -> list[OtherShape]:
    """Of those among `others` where a config has passed."""
    passes = count_passes(database, [each.id for each in others])
    passed = (each for each in others if each.id in passes)
    nearest_first = sorted(passed, key=lambda stored: _distance(setup, stored.setup))
    return _other_shapes(database, nearest_first, passes, LEAST_TIME)


def _priors(
    database: Database, setup: Setup, related: Sequence[StoredSetup], objective: Objective
) -> dict[str, Prior]:
    priors: dict[str, Prior] = {}
    for stored in related:
        prior = _results(database, stored, objective)
        description = f"{len(prior.configs)} trials of {_describe(stored.setup, setup)}"
        priors.setdefault(description, prior)
        if len(priors) == MAX_SOURCES:
            break
    return priors


def _other_shapes(
    database: Database,
    nearest_first: Sequence[StoredSetup],
    passes: Mapping[int, int],
    objective: Objective,
) -> list[OtherShape]:
    """The very nearest, then those that were searched most, and then the next nearest."""
    most_searched = sorted(nearest_first, key=lambda each: -passes[each.id])
    chosen = (*nearest_first[:_NEAREST], *most_searched[:_MOST_SEARCHED], *nearest_first)
    distinct = list({each.id: each for each in chosen}.values())[:_MAX_OTHER_SHAPES]
    return [
        OtherShape(each.setup.problem.shape, _results(database, each, objective))
        for each in distinct
    ]


def _results(database: Database, stored: StoredSetup, objective: Objective) -> Prior:
    return Prior(*zip(*config_losses(database, stored.id, objective), strict=True))


def _is_other_shape(setup: Setup, stored: StoredSetup) -> bool:
    shape, other = setup.problem.shape, stored.setup
    if other.variant == setup.variant:
        is_alike = other.problem.shape != shape
    else:
        is_alike = load_backend(setup.backend).variants_rank_alike
    return (
        is_alike
        and not stored.stale
        and len(other.problem.shape) == len(shape)
        and replace(other.problem, shape=shape) == setup.problem
        and (other.backend, other.device) == (setup.backend, setup.device)
    )


def _is_same_data(setup: Setup, other: Setup) -> bool:
    """Whether both hold the same recording. A warm start from it would give the answers away."""
    if setup.device_kind != "replayed":
        return setup.key == other.key
    if other.device_kind in _RECORDED:
        return setup.source_hash == other.source_hash
    return (setup.problem, setup.device) == (other.problem, other.device)


def _is_same_kernel(setup: Setup, other: Setup) -> bool:
    ours, theirs = set(setup.parameters), set(other.parameters)
    if setup.problem.workload == other.problem.workload:
        return 2 * len(ours & theirs) > len(ours)
    # Another tuner's file seldom names the kernel as we do, so it is matched by its parameters.
    is_recorded = setup.device_kind in _RECORDED or other.device_kind in _RECORDED
    return is_recorded and bool(ours) and ours <= theirs


def _distance(setup: Setup, other: Setup) -> float:
    """The unit is one doubling of a dimension. A different GPU adds two units."""
    ours, theirs = setup.problem, other.problem
    shapes = 8.0
    if len(ours.shape) == len(theirs.shape):
        shapes = sum(abs(math.log2(a / b)) for a, b in zip(ours.shape, theirs.shape, strict=True))
    return (
        shapes
        + 2 * (setup.device != other.device)
        + 2 * (ours.dtype != theirs.dtype)
        + 2 * (ours.options != theirs.options)
        + 2 * (setup.variant != other.variant)
        + 4 * (setup.backend != other.backend)
        + 8 * ((setup.device_kind == "cpu") != (other.device_kind == "cpu"))
    )


def _describe(source: Setup, setup: Setup) -> str:
    is_older = source.lineage == setup.lineage and source.variant in ("", setup.variant)
    older = ", with an older source, compiler or driver" if is_older else ""
    return f"{source.title} on {source.device} ({source.backend}{older})"
