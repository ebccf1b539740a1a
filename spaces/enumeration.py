"""Lists the legal configs of a space, applying each rule as soon as its parameters are bound."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tiletune.spaces.codes import CodeIndex
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import Array
from tiletune.spaces.errors import NoResultError
from tiletune.spaces.space import Space


@dataclass(frozen=True)
class LegalSet:
    """`codes[row, i]` is the position of a config's value among parameter i's values.

    `refused` counts each illegal config once, under the first rule that was found to refuse it.
    """

    space: Space
    codes: Array
    refused: dict[str, int]
    exact: bool = True

    @cached_property
    def index(self) -> CodeIndex:
        return CodeIndex(self.codes)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def count(self) -> int:
        return len(self.codes)

    def config(self, row: int) -> Config:
        pairs = zip(self.space.parameters, self.codes[row], strict=True)
        return self.space.complete({each.name: each.values[code] for each, code in pairs})

    def sample(self, count: int, *, seed: int = 0) -> list[Config]:
        rows = np.random.default_rng(seed).choice(len(self), min(count, len(self)), replace=False)
        return [self.config(row) for row in rows]

    def require_any(self) -> None:
        if not len(self):
            culprits = ", ".join(f"{rule} ({n:,})" for rule, n in self.refused.items() if n)
            raise NoResultError(f"No config is legal. Refused by: {culprits}.")


def enumerate_legal(space: Space) -> LegalSet:
    refused = {rule.name: 0 for rule in space.rules}
    waiting = list(space.rules)
    codes = np.zeros((1, 0), dtype=np.int32)
    for position, parameter in enumerate(space.parameters, start=1):
        choices = np.arange(len(parameter.values), dtype=np.int32)
        codes = np.column_stack([codes.repeat(len(choices), axis=0), np.tile(choices, len(codes))])
        bound = space.parameters[:position]
        completions = math.prod(len(each.values) for each in space.parameters[position:])
        for rule in list(waiting):
            if space.parameters_behind(rule.reads) <= set(space.names[:position]):
                waiting.remove(rule)
                columns = {each.name: each.column[codes[:, i]] for i, each in enumerate(bound)}
                keep = space.satisfied(rule, columns)
                refused[rule.name] += int((~keep).sum()) * completions
                codes = codes[keep]
    return LegalSet(space, codes, refused)
