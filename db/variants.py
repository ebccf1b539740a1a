"""Picks among the variants of users' kernels, by the words of their names."""

from collections.abc import Sequence

from tiletune.db.records import StoredSetup


def pick_variant(found: Sequence[StoredSetup], wanted: str) -> list[StoredSetup]:
    """Those whose variant has all of these words.

    A variant with no other words is the only match for its kernel, since nothing else could tell
    `f32` from `FAST=1 f32`.
    """
    words = set(wanted.split())
    having = [(each, set(each.setup.variant.split())) for each in found]
    named = {each.setup.problem.workload for each, own in having if own == words}
    return [
        each
        for each, own in having
        if (own == words if each.setup.problem.workload in named else own >= words)
    ]
