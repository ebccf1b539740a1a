"""Lists the legal configs of a space, or samples them where there are too many to list."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from tiletune.common.errors import InputError, NoResultError
from tiletune.spaces.binding import BindingStep, plan_steps
from tiletune.spaces.codes import Codec, CodeIndex, code_dtype, distinct_rows
from tiletune.spaces.config import Config
from tiletune.spaces.deadline import WARM_UP_SHARE, Deadline, OutOfTimeError
from tiletune.spaces.dtypes import Array
from tiletune.spaces.space import Space

# The enumeration limit. Past any of these figures a space is sampled.
MAX_LISTED = 4_000_000
MAX_LISTED_BYTES = 256 << 20
MAX_LISTING_SECONDS = 30.0
SAMPLE_SIZE = 1 << 16
# Each attempt at sampling has this long. Slow rules get further attempts with smaller samples.
MAX_SAMPLING_SECONDS = 6.0
_SMALLER_SAMPLES = (2048, 64)

# Small enough for a rule's columns to stay in the processor's cache.
_CHUNK_ROWS = 1 << 16
# A space with more parameters is worked on in fewer rows at a time, to bound the memory.
_MAX_WIDTH = 32
_MAX_DRAWS = 256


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
    def codec(self) -> Codec:
        return Codec(self.space)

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
    with contextlib.suppress(OutOfTimeError):
        if (codes := _list(space, refused)) is not None:
            return LegalSet(space, codes, refused)
    return sample_legal(space)


def _list(space: Space, refused: dict[str, int]) -> Array | None:
    """None past the enumeration limit."""
    deadline = Deadline(MAX_LISTING_SECONDS)
    steps = plan_steps(space, deadline)
    checked, free = _split_free(steps)
    completions = math.prod(step.size for step in free)
    most = min(MAX_LISTED, MAX_LISTED_BYTES // (code_dtype(space).itemsize * len(steps) or 1))
    parts, listed, progress = [np.zeros((len(checked), 0), code_dtype(space))], 0, 0.0
    chunk_rows = _narrowed(_CHUNK_ROWS, space)
    for codes, share in _descend(checked, _unbound(space), 1.0, refused, chunk_rows):
        if codes.shape[1]:
            parts.append(codes)
        listed += codes.shape[1] * completions
        progress += share
        if listed > most or deadline.has_spent(deadline.seconds * max(progress, WARM_UP_SHARE)):
            return None
    codes = np.hstack(parts)
    for step in free:
        codes = step.extend(codes, refused)
    rows = _as_rows(codes, steps)
    return np.ascontiguousarray(rows[np.lexsort(rows.T[::-1])] if steps else rows)


def _split_free(steps: list[BindingStep]) -> tuple[list[BindingStep], list[BindingStep]]:
    """The steps up to the last rule, and those after it, whose every value is legal."""
    end = max((place + 1 for place, step in enumerate(steps) if step.checks), default=0)
    return steps[:end], steps[end:]


def _narrowed(rows: int, space: Space) -> int:
    return max(1, rows * _MAX_WIDTH // max(len(space.parameters), _MAX_WIDTH))


def _descend(
    steps: list[BindingStep], codes: Array, share: float, refused: dict[str, int], chunk_rows: int
) -> Iterator[tuple[Array, float]]:
    """Yields legal configs, each chunk with the share of the whole listing that it ends."""
    count = codes.shape[1]
    if not steps or not count:
        yield codes, share
        return
    stride = max(1, chunk_rows // steps[0].size)
    for start in range(0, count, stride):
        chunk = codes[:, start : start + stride]
        extended, part = steps[0].extend(chunk, refused), share * chunk.shape[1] / count
        yield from _descend(steps[1:], extended, part, refused, chunk_rows)


def sample_legal(space: Space, *, seed: int = 0) -> LegalSet:
    """About `SAMPLE_SIZE` legal configs, close to uniformly where they are not too rare for that.

    Each step extends survivors of the step before, so the rules' pass rates do not multiply: a
    space of which one part in 10^20 is legal is sampled as readily as any.
    """
    rng = np.random.default_rng(seed)
    for size in (_narrowed(SAMPLE_SIZE, space), *_SMALLER_SAMPLES):
        try:
            codes, refused = _Sampling(space, size, rng, favours_first=False).run()
        except OutOfTimeError as error:
            (slowest,) = error.args
            continue
        if not len(codes):
            # Most rules bound a sum or a product, so rare legal configs tend to have the small
            # values that are listed first. Such a sample says nothing about the counts.
            with contextlib.suppress(OutOfTimeError):
                codes, _ = _Sampling(space, size, rng, favours_first=True).run()
        return LegalSet(space, codes, refused, exact=False)
    raise InputError(
        f"The rule {slowest} is too slow: in {MAX_SAMPLING_SECONDS:g} s it could not judge a "
        f"sample of {size} configs."
    )


@dataclass(frozen=True)
class _Sampling:
    space: Space
    size: int
    rng: np.random.Generator
    favours_first: bool

    def run(self) -> tuple[Array, dict[str, int]]:
        """Distinct legal rows, and an estimate of how many configs each rule refuses."""
        deadline = Deadline(MAX_SAMPLING_SECONDS)
        steps = plan_steps(self.space, deadline)
        checked, free = _split_free(steps)
        refused = {rule.name: 0 for rule in self.space.rules}
        codes, prefixes = _unbound(self.space), Fraction(1)
        for step in checked:
            tally = dict.fromkeys(refused, 0)
            codes, tested = self._draw(step, codes, tally, deadline)
            weight = prefixes * step.size / tested
            prefixes = weight * codes.shape[1]
            for name, count in tally.items():
                refused[name] += round(count * weight) if count else 0
            if not codes.shape[1]:
                return np.zeros((0, len(steps)), codes.dtype), refused
        return distinct_rows(_as_rows(self._complete(codes, free), steps)), refused

    def _complete(self, codes: Array, free: list[BindingStep]) -> Array:
        while free and codes.shape[1] * free[0].size <= self.size:
            codes, free = free[0].extend(codes, {}), free[1:]
        if not free:
            return codes
        return np.vstack([self._parents(codes), *(self._values(step, codes) for step in free)])

    def _draw(
        self, step: BindingStep, codes: Array, refused: dict[str, int], deadline: Deadline
    ) -> tuple[Array, int]:
        """Extensions that pass, and how many were tested to find them."""
        count = codes.shape[1]
        if count * step.size <= self.size and not self.favours_first:
            return step.extend(codes, refused), count * step.size
        parts: list[Array] = []
        found = 0
        while found < self.size // 2 and len(parts) < _MAX_DRAWS:
            drawn = np.vstack([self._parents(codes), self._values(step, codes)])
            parts.append(step.filter(drawn, refused))
            found += parts[-1].shape[1]
            if deadline.has_spent(deadline.seconds / 2):
                break
        return np.hstack(parts), len(parts) * self.size

    def _parents(self, codes: Array) -> Array:
        return codes.take(np.resize(self.rng.permutation(codes.shape[1]), self.size), axis=1)

    def _values(self, step: BindingStep, like: Array) -> Array:
        if self.favours_first:
            # The logarithm of a value's position is uniform.
            positions = (step.size + 1.0) ** self.rng.random(self.size) - 1
            return np.asarray(positions.clip(max=step.size - 1).astype(like.dtype))
        return np.asarray(self.rng.integers(step.size, size=self.size, dtype=like.dtype))


def _unbound(space: Space) -> Array:
    return np.zeros((0, 1), dtype=code_dtype(space))


def _as_rows(codes: Array, steps: list[BindingStep]) -> Array:
    return codes[np.argsort([step.position for step in steps])].T
