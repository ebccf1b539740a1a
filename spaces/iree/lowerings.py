"""The pipelines and intrinsics that a space has, to compare with the compiler's own."""

import re
from dataclasses import dataclass

import numpy as np

from tiletune.spaces.dtypes import Array
from tiletune.spaces.enumeration import LegalSet
from tiletune.spaces.iree.attributes import Tuning


@dataclass(frozen=True)
class LoweringKind:
    """A config without its sizes. Attention may have two intrinsics."""

    pipeline: str
    intrinsics: tuple[str, ...] = ()

    @classmethod
    def read(cls, attributes: str) -> "LoweringKind":
        """`pipeline` is empty if the text has none."""
        pipeline = re.search(r"pipeline = #iree_\w+\.pipeline<(\w+)>", attributes)
        name = re.sub(r"\B([A-Z])", r"_\1", pipeline[1]).lower() if pipeline else ""
        return cls(name, tuple(dict.fromkeys(re.findall(r"mma_layout<(\w+)", attributes))))

    def __str__(self) -> str:
        return " with ".join(filter(None, [self.pipeline, " and ".join(self.intrinsics)]))


def rows_by_kind(tuning: Tuning, legal: LegalSet) -> dict[LoweringKind, Array]:
    """Read from the attributes themselves, for each combination of the values that are names."""
    parameters = enumerate(legal.space.parameters)
    named = [place for place, each in parameters if isinstance(each.values[0], str)]
    keys = legal.codes[:, named] @ (1 << 8 * np.arange(len(named)))
    found: dict[LoweringKind, Array] = {}
    for key in np.unique(keys):
        rows = np.flatnonzero(keys == key)
        info = tuning.compilation_info(legal.space.complete(legal.config(rows[0]), hidden=True))
        kind = LoweringKind.read(" ".join(filter(None, vars(info).values())))
        found[kind] = np.concatenate([found.get(kind, rows[:0]), rows])
    return found
