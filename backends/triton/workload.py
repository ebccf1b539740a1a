"""A Triton call as a workload."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tiletune.backends.triton.contents import Contents
from tiletune.backends.triton.evidence import weigh
from tiletune.backends.triton.packing import PackedCall
from tiletune.common.hashing import fingerprint
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import Judged, Status
from tiletune.spaces.space import Space
from tiletune.spaces.workload import Problem, Workload

# These words among what a run was offered tell an export what its configs cannot do without.
HOOKS, PRUNING = "hooks", "pruning"
# This one marks a run for a key that has its config already, from another specialisation.
FOLLOWS = "follows"
# And this one a run whose configs disagreed, with nothing to decide between them.
DISPUTED = "disputed"
# Why a set of inputs is skipped, where that may well be a bug that all configs share.
ALL_DIFFER = "No finalist agrees with the reference on them."
# After this many changes of the baseline, the evidence is taken to contradict itself.
_MAX_OVERRULINGS = 3


@dataclass(frozen=True, kw_only=True)
class CallSignature:
    """What a call's results are stored under, besides the device and Triton's version.

    `variant` is Triton's specialisation.
    """

    problem: Problem
    variant: str
    source_hash: str
    has_reference: bool
    tensor_count: int = 0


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

    @property
    def offered(self) -> set[str]:
        return {self.reach, *map(fingerprint, self.listed)}


@dataclass(kw_only=True)
class TritonWorkload(Workload):
    """The two functions are not called while stored results will do.

    The first of `baselines` that runs is what the others are compared with. `marks` are stored with
    what a run was offered. `alone` narrows the choices to the config that the call's Triton key has
    already, and the others are searched only if that one fails.

    `overruling` are the configs that evidence has put in the baseline's place, and `dispute` says
    that none could settle it. `circumstances` name what is unusual about the copies, and keep the
    results apart.
    """

    signature: CallSignature
    choices: Choices
    pack: Callable[[], PackedCall]
    contents: Callable[[], Sequence[Contents]]
    baselines: Sequence[Config] = ()
    starts: Sequence[Config] = ()
    marks: Sequence[str] = ()
    alone: Choices | None = None
    overruling: Sequence[Config] = ()
    dispute: str = ""
    has_new_answer: bool = False
    circumstances: Sequence[str] = ()

    @property
    def source_hash(self) -> str:
        # A setup's key leaves the variant out, and each specialisation has results of its own.
        own = fingerprint(self.variant, self.circumstances or None)
        return f"{self.signature.source_hash}:{own}"

    def reconsidered(self, trials: Sequence[Judged]) -> "TritonWorkload | None":
        tried = [each.config for each in trials]
        untried = [each for each in self.choices.listed if each not in tried]
        has_failed = bool(trials) and all(each.status is not Status.OK for each in trials)
        rest = [each for each in self.baselines if each not in tried]
        # A config that is checked alone is no evidence against the others.
        if self.alone:
            return replace(self, alone=None, baselines=rest) if has_failed else None
        if other := self._with_another_answer(trials, untried):
            return other
        # A call is given up only when every config of the list has failed.
        if has_failed and not all(each in self.starts for each in untried):
            return replace(self, starts=untried, baselines=untried, has_new_answer=False)
        return None

    def _with_another_answer(
        self, trials: Sequence[Judged], untried: Sequence[Config]
    ) -> "TritonWorkload | None":
        if self.signature.has_reference or self.dispute or (doubt := weigh(trials)) is None:
            return None
        choices, tried = self.choices, [each.config for each in trials]
        everything = [*tried, *untried[: max(choices.budget - len(tried), 0)]]
        if not doubt.is_proven and len(everything) > len(tried):
            is_planned = all(each in self.starts for each in everything[len(tried) :])
            return None if is_planned else replace(self, starts=everything, has_new_answer=False)
        # A record with only a count is too little to go by.
        if any(e.mismatch and e.mismatch.count and e.mismatch.found is None for e in trials):
            return replace(self, starts=everything, has_new_answer=True)
        baselines = self.baselines or choices.listed
        rival = doubt.rival
        if rival is None or rival in self.overruling or len(self.overruling) >= _MAX_OVERRULINGS:
            return replace(self, starts=everything, dispute=doubt.summary, has_new_answer=True)
        return replace(
            self,
            starts=everything,
            baselines=[rival, *(each for each in baselines if each != rival)],
            overruling=[*self.overruling, rival],
            has_new_answer=True,
        )

    @cached_property
    def problem(self) -> Problem:
        return self.signature.problem

    @cached_property
    def variant(self) -> str:
        return self.signature.variant

    @cached_property
    def kernel_hash(self) -> str:
        return self.signature.source_hash

    @cached_property
    def checked_against(self) -> str:
        return "reference" if self.signature.has_reference else "default"

    @property
    def key_mark(self) -> str:
        """Triton's key has each tensor's dtype, and a problem only one where they are all alike."""
        return f"{self.signature.tensor_count} tensors"

    @property
    def dispute_mark(self) -> str:
        """Another list of configs may well agree."""
        return fingerprint(DISPUTED, sorted(map(fingerprint, self.choices.listed)))

    @property
    def offered(self) -> list[str]:
        choices, marks = self.alone or self.choices, [self.key_mark, *self.marks]
        marks += [DISPUTED, self.dispute_mark] if self.dispute else []
        return [*sorted(choices.offered), *choices.needs, *marks]

    @cached_property
    def packed(self) -> PackedCall:
        return self.pack()

    def standalone_space(self) -> tuple[Space, Config | None]:
        return self.choices.space, next(iter(self.choices.listed), None)
