"""Dispatches that share a root op, as one workload."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tiletune.backends.interface import Device, Program
from tiletune.backends.iree.calls import FunctionCall, FunctionSignature
from tiletune.backends.iree.guards import Form
from tiletune.backends.iree.model.isolated import (
    Executable,
    SitesByFunction,
    compared_case,
    dequantizes,
    module_flags,
    module_text,
    signature_of,
)
from tiletune.backends.iree.model.sizes import ASSUMED_SIZES, SizeSet
from tiletune.backends.iree.program import IreeProgram
from tiletune.backends.iree.timing import timing_repeats
from tiletune.common.hashing import fingerprint
from tiletune.spaces.config import Value
from tiletune.spaces.iree.root_ops import ReductionRoot, RootOp
from tiletune.spaces.targets import Target
from tiletune.spaces.verification import Case
from tiletune.spaces.workload import Problem, Workload

# Increment it whenever a dispatch gets other inputs or tolerances, so that results go stale.
_CASE_VERSION = "1"


class ModelWorkload(Workload):
    """Something to tune in a model. By itself, it stands for the model while a device is chosen."""

    def iree_program(self, target: Target, device: Device | None) -> Program:
        raise NotImplementedError


def model_options(function: str | None, flags: Sequence[str]) -> dict[str, Value]:
    """How a problem's model was read. An option has one value, so the flags are joined."""
    options = {"function": function, "flags": shlex.join(flags)}
    return {name: value for name, value in options.items() if value}


def flags_of(problem: Problem) -> list[str]:
    return shlex.split(str(problem.options.get("flags", "")))


@dataclass(frozen=True, kw_only=True)
class DispatchGroup(ModelWorkload):
    """One spec entry matches all of these dispatches, so they are tuned together.

    `precision` is the narrowest type in which the root rounds. `flags` and `function` are those
    that the model was read with.
    """

    origin: str
    flags: tuple[str, ...]
    function: str | None
    root: RootOp
    matcher: str
    forms: tuple[Form, ...]
    precision: np.dtype[np.generic]
    executables: tuple[Executable, ...]
    checked_against: str = "default"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.executables)

    @property
    def calls(self) -> int:
        return sum(each.calls for each in self.executables)

    @property
    def lacks_sizes(self) -> bool:
        return any(ASSUMED_SIZES in each.sites for each in self.executables)

    @cached_property
    def problem(self) -> Problem:
        """A dynamic dispatch is one problem at any sizes, so tuning at new ones supersedes."""
        root, texts = self.root, [each.text for each in self.executables]
        sites = [site for each in self.executables for site in each.sites.values()]
        is_static = not any(site.workload for site in sites) and len(self._plan) == 1
        digest = fingerprint(self._module if is_static else texts)
        options: dict[str, Value] = {"dispatch": f"{root.kind}_{digest[:6]}"}
        options |= {"loops": root.extents_text} if root.dynamic else {}
        options |= model_options(self.function, self.flags)
        shape = () if root.dynamic else root.sizes[self.executables[0].gains_batch_loop :]
        return Problem(Path(self.origin).name, shape, root.input_dtype, options)

    @cached_property
    def _sizes(self) -> list[SizeSet]:
        """The sets of sizes at which the dispatches are called in different ways."""
        distinct: dict[object, SizeSet] = {}
        for sizes in (sizes for each in self.executables for sizes in each.sites):
            distinct.setdefault(tuple(each.sites.get(sizes) for each in self.executables), sizes)
        return list(distinct.values())

    @cached_property
    def _plan(self) -> SitesByFunction:
        return {
            sizes.name if place else "main": {
                number: each.sites[sizes]
                for number, each in enumerate(self.executables)
                if sizes in each.sites
            }
            for place, sizes in enumerate(self._sizes)
        }

    @cached_property
    def _module(self) -> str:
        return module_text(self.executables, self._plan)

    @cached_property
    def _signatures(self) -> list[FunctionSignature]:
        return [signature_of(function, sites) for function, sites in self._plan.items()]

    def _case(self, signature: FunctionSignature | None = None) -> Case:
        # Small values would make every row of a softmax nearly flat, and hide mistakes.
        normalises = isinstance(self.root, ReductionRoot) and self.root.shares_rows
        return compared_case(
            signature or self._signatures[0],
            self.executables,
            self.precision,
            as_weights=not normalises,
        )

    def _other_calls(self) -> Sequence[FunctionCall]:
        return [
            FunctionCall(signature, self._case(signature), sizes.name, timed=sizes.is_given)
            for sizes, signature in [*zip(self._sizes, self._signatures, strict=True)][1:]
        ]

    def _repeats(self, target: Target) -> int:
        """One count serves all sizes, so the largest decides."""
        root = self.root
        sites = [s for e in self.executables for n, s in e.sites.items() if n.is_given]
        longest = max((count for site in sites for count in site.workload), default=1)
        static = math.prod(root.sizes[loop] for loop in root.other_loops(root.dynamic))
        iterations = static * longest if root.dynamic else root.iterations
        pairs = zip(self._sizes, self._signatures, strict=True)
        timed = [each for sizes, each in pairs if sizes.is_given]
        return min(timing_repeats(iterations, each, target) for each in timed or self._signatures)

    def iree_program(self, target: Target, device: Device | None) -> IreeProgram:
        return IreeProgram(
            module=self._module,
            root=self.root,
            matcher=self.matcher,
            forms=self.forms,
            gains_batch_loop=self.executables[0].gains_batch_loop,
            signature=self._signatures[0],
            case=self._case,
            other_calls=self._other_calls,
            case_hash=_CASE_VERSION + " wide bytes" * dequantizes(self._signatures[0]),
            target=target,
            flags=module_flags(self.flags),
            repeats=self._repeats(target) if device else 1,
        )
