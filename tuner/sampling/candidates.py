"""Chooses the configs that the model scores, where a space has too many to score them all."""

import numpy as np

from tiletune.spaces.codes import distinct_rows
from tiletune.spaces.dtypes import Array
from tiletune.spaces.enumeration import LegalSet

# A legal set up to this size is scored whole.
MAX_CANDIDATES = 16_384
_RANDOM = 2048
_MUTATIONS = 8192
_MAX_NEIGHBOURS = 3072


def random_candidates(legal: LegalSet, rng: np.random.Generator, count: int = _RANDOM) -> Array:
    if len(legal) <= count:
        return legal.codes
    return np.asarray(legal.codes[rng.choice(len(legal), count, replace=False)])


def neighbours(legal: LegalSet, parents: Array, rng: np.random.Generator) -> Array:
    """Legal configs that differ from a parent in a few parameters. The first parents get most."""
    sizes = np.array([len(parameter.values) for parameter in legal.space.parameters])
    children = parents[(len(parents) * rng.random(_MUTATIONS) ** 3).astype(int)]
    # Rules often tie parameters together, so that no change of a single one is legal.
    for share in (1.0, 0.6, 0.3):
        rows = np.flatnonzero(rng.random(_MUTATIONS) < share)
        changed = rng.choice(np.flatnonzero(sizes > 1), len(rows))
        # Steps of every scale, since a parameter may have three values or a thousand.
        steps = (sizes[changed] ** rng.random(len(rows))).astype(int)
        steps *= rng.choice([-1, 1], len(rows))
        children[rows, changed] = (children[rows, changed] + steps) % sizes[changed]
    children = distinct_rows(children)
    return np.asarray(children[legal.allows(children)][:_MAX_NEIGHBOURS])
