"""Lists the legal configs of a space, or samples them where there are too many to list."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from tiletune.spaces.binding import Step, plan_steps
from tiletune.spaces.codes import CodeIndex, code_dtype, distinct_rows
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import Array
from tiletune.spaces.errors import NoResultError
from tiletune.spaces.space import Space

# The enumeration limit. Past either figure a space is sampled.
MAX_LISTED = 4_000_000
MAX_LISTING_SECONDS = 60.0
SAMPLE_SIZE = 1 << 16

# Small enough for a rule's columns to stay in the processor's cache.
_CHUNK_ROWS = 1 << 16
_MAX_DRAWS = 256
# The first moments of a listing say too little about how long it will take.
_WARM_UP_SHARE = 1 / 30


@dataclass(frozen=True)
class LegalSet:
    """`codes[row, i]` is the position of a config's value among parameter i's values.

    `refused` counts each illegal config once, under the first rule that was found to refuse it.
    Unless `exact`, `codes` is a sample of the legal configs, and `count` and `refused` are
    estimates.
    """

    space: Space
    codes: Array
    refused: dict[str, int]
    exact: bool = True

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def count(self) -> int:
        if self.exact or not len(self):
            return len(self)
        return max(len(self), self.space.total - sum(self.refused.values()))

    @cached_property
    def index(self) -> CodeIndex:
        return CodeIndex(self.codes)

    def allows(self, codes: Array) -> Array:
        """Which of these rows are legal, whether or not they were sampled."""
        if self.exact:
            return self.index.rows(codes) >= 0
        allowed = np.ones(len(codes), dtype=bool)
        for rule in self.space.rules:
            if allowed.any():
                pairs = zip(self.space.parameters, codes[allowed].T, strict=True)
                columns = {each.name: each.column[code] for each, code in pairs}
                allowed[np.flatnonzero(allowed)] = self.space.satisfied(rule, columns)
        return allowed

    def config(self, row: int) -> Config:
        pairs = zip(self.space.parameters, self.codes[row], strict=True)
        return self.space.complete({each.name: each.values[code] for each, code in pairs})

    def sample(self, count: int, *, seed: int = 0) -> list[Config]:
        rows = np.random.default_rng(seed).choice(len(self), min(count, len(self)), replace=False)
        return [self.config(row) for row in rows]

    def require_any(self) -> None:
        if not len(self):
            raise NoResultError(explain_emptiness(self.refused, exact=self.exact))


def explain_emptiness(refused: Mapping[str, int], *, exact: bool) -> str:
    """Sampling cannot show that no config is legal, so it does not say so."""
    about = "" if exact else "about "
    culprits = ", ".join(f"{rule} ({about}{count:,})" for rule, count in refused.items() if count)
    verdict = (
        "No config is legal"
        if exact
        else "The space is too large to list, and no legal config was found by sampling. "
        "There may be some: give the parameters fewer values"
    )
    return f"{verdict}. Refused by: {culprits}."


def enumerate_legal(space: Space) -> LegalSet:
    """All legal configs in the order of their codes, or a sample past the enumeration limit."""
    refused = {rule.name: 0 for rule in space.rules}
    empty = np.zeros((0, len(space.parameters)), dtype=code_dtype(space))
    if space.listed is not None:
        rows = space.listed[np.lexsort(space.listed.T[::-1])].astype(empty.dtype)
        return LegalSet(space, rows, dict.fromkeys(refused, space.total - len(rows)))
    if not space.total:
        return LegalSet(space, empty, refused)
    for rule in space.rules:
        if not space.parameters_behind(rule.reads) and not space.satisfied(rule, {}).all():
            return LegalSet(space, empty, refused | {rule.name: space.total})
    steps = plan_steps(space)
    parts, listed, progress, start = [empty], 0, 0.0, time.thread_time()
    for codes, share in _descend(steps, _unbound(space), 1.0, refused):
        if codes.shape[1]:
            parts.append(_as_rows(codes, steps))
        listed += codes.shape[1]
        progress += share
        allowed_seconds = MAX_LISTING_SECONDS * max(progress, _WARM_UP_SHARE)
        if listed > MAX_LISTED or time.thread_time() - start > allowed_seconds:
            return sample_legal(space)
    rows = np.concatenate(parts)
    return LegalSet(space, rows[np.lexsort(rows.T[::-1])] if steps else rows, refused)


def _descend(
    steps: list[Step], codes: Array, share: float, refused: dict[str, int]
) -> Iterator[tuple[Array, float]]:
    """Yields legal configs, each chunk with the share of the whole listing that it ends."""
    count = codes.shape[1]
    if not steps or not count:
        yield codes, share
        return
    stride = max(1, _CHUNK_ROWS // steps[0].size)
    for start in range(0, count, stride):
        chunk = codes[:, start : start + stride]
        extended = steps[0].extend(chunk, refused)
        yield from _descend(steps[1:], extended, share * chunk.shape[1] / count, refused)


def sample_legal(space: Space, *, seed: int = 0) -> LegalSet:
    """About `SAMPLE_SIZE` legal configs, close to uniformly.

    Each step extends survivors of the step before, so the rules' pass rates do not multiply: a
    space of which one part in 10^20 is legal is sampled as readily as any.
    """
    rng = np.random.default_rng(seed)
    steps = plan_steps(space)
    refused = {rule.name: 0 for rule in space.rules}
    codes, prefixes = _unbound(space), Fraction(1)
    for step in steps:
        tally = dict.fromkeys(refused, 0)
        codes, tested = _draw(step, codes, rng, tally)
        weight = prefixes * step.size / tested
        prefixes = weight * codes.shape[1]
        for name, count in tally.items():
            refused[name] += round(count * weight)
        if not codes.shape[1]:
            return LegalSet(space, np.zeros((0, len(steps)), codes.dtype), refused, exact=False)
    return LegalSet(space, distinct_rows(_as_rows(codes, steps)), refused, exact=False)


def _draw(
    step: Step, codes: Array, rng: np.random.Generator, refused: dict[str, int]
) -> tuple[Array, int]:
    """Extensions that pass, and how many were tested to find them."""
    count = codes.shape[1]
    if count * step.size <= SAMPLE_SIZE:
        return step.extend(codes, refused), count * step.size
    parts: list[Array] = []
    found = 0
    while found < SAMPLE_SIZE // 2 and len(parts) < _MAX_DRAWS:
        parents = codes.take(np.resize(rng.permutation(count), SAMPLE_SIZE), axis=1)
        values = rng.integers(step.size, size=SAMPLE_SIZE, dtype=codes.dtype)
        parts.append(step.filter(np.vstack([parents, values]), refused))
        found += parts[-1].shape[1]
    return np.hstack(parts), len(parts) * SAMPLE_SIZE


def _unbound(space: Space) -> Array:
    return np.zeros((0, 1), dtype=code_dtype(space))


def _as_rows(codes: Array, steps: list[Step]) -> Array:
    return codes[np.argsort([step.position for step in steps])].T
