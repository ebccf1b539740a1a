"""A Triton call as a workload."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from tiletune.backends.triton.packing import PackedCall
from tiletune.common.hashing import fingerprint
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import Array
from tiletune.spaces.space import Space
from tiletune.spaces.workload import Problem, Workload

# These words among what a run was offered tell an export what its configs cannot do without.
HOOKS, PRUNING = "hooks", "pruning"


class _HasSource(Protocol):
    @property
    def source_hash(self) -> str: ...


def kernel_hash(setup: _HasSource) -> str:
    """The part of a setup's hash that all specialisations share."""
    return setup.source_hash.partition(":")[0]


@dataclass(frozen=True, kw_only=True)
class Signature:
    """What a call's results are stored under, besides the device and Triton's version.

    `variant` is Triton's specialisation. `precisions` are the float types that it rounds in.
    """

    problem: Problem
    variant: str
    source_hash: str
    has_reference: bool
    precisions: Sequence[str]
    uses_atomics: bool = False

    @property
    def uses_bf16(self) -> bool:
        return "bfloat16" in self.precisions


@dataclass(frozen=True, kw_only=True)
class Choices:
    """`listed` are the legal configs of the user's list, in its order.

    `budget` is the most configs to try for one call. `reach` changes with it, and with the part of
    the space that lies beyond the list.
    """

    space: Space
    listed: Sequence[Config]
    budget: int
    reach: str
    needs: Sequence[str] = ()


@dataclass(kw_only=True)
class TritonWorkload(Workload):
    """The two functions are not called while stored results will do.

    `contents` gives the bytes of each region, or a sample of its elements. The first of
    `baselines` that runs is what the others are compared with. `overruling` is the config that the
    user has put in place of a disputed baseline, which starts the results afresh.
    """

    signature: Signature
    choices: Choices
    pack: Callable[[], PackedCall]
    contents: Callable[[], Sequence[Array]]
    baselines: Sequence[Config] = ()
    starts: Sequence[Config] = ()
    overruling: Config | None = None

    @cached_property
    def problem(self) -> Problem:
        return self.signature.problem

    @cached_property
    def variant(self) -> str:
        return self.signature.variant

    @cached_property
    def checked_against(self) -> str:
        return "reference" if self.signature.has_reference else "default"

    @property
    def offered(self) -> list[str]:
        return [*map(fingerprint, self.choices.listed), self.choices.reach, *self.choices.needs]

    @cached_property
    def packed(self) -> PackedCall:
        return self.pack()

    def standalone_space(self) -> tuple[Space, Config | None]:
        return self.choices.space, next(iter(self.choices.listed), None)
