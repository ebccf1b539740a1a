"""Finds earlier results that are likely to rank configs as this problem does."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tiletune.db.database import Database
from tiletune.db.queries import Selection, config_losses, count_passes, find_setups
from tiletune.db.records import Setup, StoredSetup
from tiletune.sampling.prior import OtherShape, Prior
from tiletune.spaces.config import Config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.objective import LEAST_TIME, Objective
from tiletune.spaces.space import Space

MAX_SOURCES = 4
_MIN_PASSED_TRIALS = 5
_NEAREST, _MOST_SEARCHED, _MAX_OTHER_SHAPES = 8, 16, 64
_LIKELY_CONFIGS = 8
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
    others = [each for each in related if _is_other_shape(setup, each)]
    return (
        _priors(database, setup, rich, objective),
        _other_shapes(database, others, passes, objective),
    )


def same_kernel(database: Database, setup: Setup) -> list[StoredSetup]:
    """The current setups of a JIT kernel's source on this device, at any size and dtype."""
    found = find_setups(database, Selection(workload=setup.problem.workload, backend=setup.backend))
    return [
        each
        for each in found
        if (each.setup.device, each.setup.kernel_hash) == (setup.device, setup.kernel_hash)
    ]


def likely_configs(
    database: Database, setup: Setup, space: Space, among: Sequence[StoredSetup]
) -> list[Config]:
    """What a search would try first: configs that passed at other shapes, or else other dtypes."""
    from tiletune.sampling.across_shapes import likely_winners
    from tiletune.sampling.candidates import random_candidates
    from tiletune.sampling.features import Features

    shape = setup.problem.shape
    alike = [each for each in among if each.setup.problem.family == setup.problem.family]
    alike = alike or [each for each in among if len(each.setup.problem.shape) == len(shape)]
    alike.sort(key=lambda stored: _distance(setup, stored.setup))
    passes = count_passes(database, [each.id for each in alike])
    if not (others := _other_shapes(database, alike, passes, LEAST_TIME)):
        return []
    legal, random = enumerate_legal(space), np.random.default_rng(0)
    features = Features(space, random_candidates(legal, random))
    codes = likely_winners(legal, features, shape, others, _LIKELY_CONFIGS, random)
    return [space.complete(legal.codec.decode(each)) for each in codes]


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
    setups: Sequence[StoredSetup],
    passes: Mapping[int, int],
    objective: Objective,
) -> list[OtherShape]:
    """Of `setups`, nearest first: the very nearest, those searched most, and the next nearest."""
    nearest_first = [each for each in setups if each.id in passes]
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
    """Another specialisation of the same source counts as one, even at this shape."""
    other = stored.setup
    if other.variant == setup.variant:
        is_alike = other.problem.shape != setup.problem.shape
    else:
        is_alike = bool(setup.kernel_hash) and other.kernel_hash == setup.kernel_hash
    return (
        is_alike
        and not stored.stale
        and other.problem.family == setup.problem.family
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
