"""Finds earlier results that are likely to rank configs as this problem does."""

import math

from tiletune.db.database import Database
from tiletune.db.queries import Selection, config_times, find_setups
from tiletune.db.records import Setup
from tiletune.sampling.prior import Prior

MAX_SOURCES = 4
_MIN_PASSED_TRIALS = 5
_RECORDED = ("replayed", "imported")


def find_priors(database: Database, setup: Setup) -> dict[str, Prior]:
    """The most similar earlier results, keyed by a description for the user."""
    related = [
        stored
        for stored in find_setups(database, Selection(include_stale=True))
        if not _is_same_data(setup, stored.setup) and _is_same_kernel(setup, stored.setup)
    ]
    related.sort(key=lambda stored: (_distance(setup, stored.setup), -stored.id))
    priors: dict[str, Prior] = {}
    for stored in related:
        results = config_times(database, stored.id)
        if sum(time_ms is not None for _, time_ms in results) >= _MIN_PASSED_TRIALS:
            configs, times_ms = zip(*results, strict=True)
            description = f"{len(results)} trials of {_describe(stored.setup, setup)}"
            priors.setdefault(description, Prior(configs, times_ms))
        if len(priors) == MAX_SOURCES:
            break
    return priors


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
