"""Scaled dot-product attention without a mask: softmax(scale Q K') V."""

import math
from functools import cached_property

import numpy as np

from tiletune.spaces.dtypes import DTYPES, unit_roundoff
from tiletune.spaces.operations.base import Operation, arithmetic_rate
from tiletune.spaces.verification import Case, Expected, summation_tolerance
from tiletune.spaces.workload import Buffer

_CHUNK_SCORES = 1 << 22
# The weight of a query's own key beside that of all others together, as a logarithm.
_FOCUS = 1.0


class Attention(Operation):
    name = "attention"
    shape_help = "BATCHxQUERIESxKEYSxHEAD_DIMENSION, where the batch counts heads too"
    default_shape = "8x1024x1024x64"
    case_hash = "1"
    ranks = (4,)
    dtypes = ("f16", "bf16", "f32")

    @property
    def scale(self) -> float:
        """One over the root of the head dimension, as the element type holds it."""
        return float(self.element.type(self.shape[3] ** -0.5))

    @cached_property
    def metrics(self) -> dict[str, str]:
        """The two matrix products count, and the softmax does not."""
        return arithmetic_rate(2 * math.prod(self.shape), self.dtype)

    def buffers(self) -> tuple[Buffer, ...]:
        batch, queries, keys, depth = self.shape
        return (
            Buffer("query", (batch, queries, depth), self.element, "input"),
            Buffer("key", (batch, keys, depth), self.element, "input"),
            Buffer("value", (batch, keys, depth), self.element, "input"),
            Buffer("output", (batch, queries, depth), self.element, "output"),
        )

    def case(self) -> Case:
        """Each query leans towards one key, so that a lost tile shows however many remain."""
        batch, queries, keys, depth = self.shape
        rng = np.random.default_rng(0)
        key = rng.choice(np.array([-1, 1], dtype=np.float32), (batch, keys, depth))
        value = rng.uniform(-1, 1, key.shape).astype(self.element)
        own_score = np.log(keys) + _FOCUS
        own_keys = np.resize(rng.permutation(keys), (batch, queries, 1))
        query = np.take_along_axis(key, own_keys, axis=1) * own_score / (depth * self.scale)
        query = query.astype(self.element)
        output = np.empty(query.shape)
        rows = max(_CHUNK_SCORES // keys, 1)
        for head, first in np.ndindex(batch, -(-queries // rows)):
            part = head, slice(first * rows, (first + 1) * rows)
            scores = self.scale * query[part].astype(np.float64) @ key[head].T.astype(np.float64)
            weights = np.exp(scores - scores.max(axis=1, keepdims=True))
            weights /= weights.sum(axis=1, keepdims=True)
            output[part] = weights @ value[head].astype(np.float64)
        inputs = {"query": query, "key": key.astype(self.element), "value": value}
        return Case(inputs, {"output": Expected(output, self._tolerance(own_score))})

    def _tolerance(self, own_score: float) -> float:
        """The scale, the scaled queries, the weights and the output are each rounded once.

        An error in a score moves its weight by a quarter as much, and values differ by at most 2.
        """
        _, _, keys, depth = self.shape
        sums = summation_tolerance(keys + depth, own_score, DTYPES["f32"])
        return float(unit_roundoff(self.element) * (own_score + 2) + sums)
