"""Holds a device and a problem's data, and learns the right answer where there is no reference."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import cast

import numpy as np

from tiletune.backends.interface import CacheMode, Candidate, CandidateError, Device, LoadedProblem
from tiletune.backends.native.control import run_control
from tiletune.backends.native.copy_bandwidth import measure_copy_bandwidth
from tiletune.backends.native.loaded_kernel import NativeKernel
from tiletune.backends.native.own_storage import OwnStorages
from tiletune.backends.native.recipe import KernelRecipe
from tiletune.backends.native.shared_poison import SharedPoison
from tiletune.backends.native.storage import Contents, Storage
from tiletune.backends.native.toolchain import Toolchain
from tiletune.spaces import baselines
from tiletune.spaces.config_data import ConfigData, Judge
from tiletune.spaces.dtypes import Array
from tiletune.spaces.other_inputs import (
    HIGH_POISON,
    LOW_POISON,
    SIGNED,
    WIDE,
    OtherInputs,
    extreme_poison,
    loosely_around,
)
from tiletune.spaces.outcomes import Status
from tiletune.spaces.verification import Case, Expected, same_bytes
from tiletune.spaces.workload import Buffer


class NativeProblem(LoadedProblem):
    def __init__(
        self,
        toolchain: Toolchain,
        buffers: Sequence[Buffer],
        case: Case,
        others: Mapping[str, OtherInputs],
        baseline: KernelRecipe,
        cache: CacheMode,
        device: Device,
        *,
        poisons_shared_memory: bool,
        judge: Judge | None = None,
    ) -> None:
        self._toolchain, self._buffers, self._target = toolchain, buffers, device.target
        self._case, self._others, self._baseline_recipe = case, others, baseline
        self.queue = toolchain.open(device, cache)
        self._storage = Storage(buffers, toolchain, self.queue, device)
        self._own_storages, self._judge = OwnStorages(toolchain, self.queue, device), judge
        poison = SharedPoison(toolchain, self.queue, device.target)
        self._shared_poison = poison if poisons_shared_memory else None
        # The key None stands for the timing inputs. A set of inputs that is skipped has no
        # contents.
        self._contents: dict[str | None, Contents | None] = {}
        self._skipped: dict[str, str] = {}
        self._is_probed = False
        # Flat masks of what is poisoned in the outputs that the baseline may write in part.
        self._overwritten: dict[str, Array] = {}
        self._keep_for_timing(Contents(buffers, case.inputs, case.expected))

    def _keep_for_timing(self, contents: Contents) -> None:
        self._contents[None] = contents
        self._storage.use(contents)

    @cached_property
    def _baseline(self) -> NativeKernel:
        return self.load(Candidate(self._baseline_recipe, self._baseline_recipe.build()))

    def _baseline_outputs(
        self, given: Mapping[str, Array], names: Sequence[str]
    ) -> dict[str, Array]:
        self._storage.use(Contents(self._buffers, given, {}))
        self._baseline.verify()
        return {name: self._storage.buffers[name].read() for name in names}

    def _baseline_fault(self, contents: Contents) -> str | None:
        self._storage.use(contents)
        try:
            self._baseline.verify()
        except CandidateError as error:
            if error.corrupts or error.status is not Status.WRONG_RESULT:
                raise
            return error.log
        return None

    def prepare(self) -> None:
        case = self._case
        if not case.compared:
            return
        outputs = self._baseline_outputs(case.inputs, [*case.compared])
        if name := baselines.only_nan(outputs):
            raise baselines.no_baseline(f"fills its output {name!r} with NaN")
        if not case.outputs and all(same_bytes(outputs[n], case.inputs[n]) for n in outputs):
            raise baselines.no_baseline(f"does not change {', '.join(map(repr, outputs))}")
        self._case = case.with_baseline(outputs)
        self._keep_for_timing(Contents(self._buffers, case.inputs, self._case.expected))

    def poison_what_is_overwritten(self) -> bool:
        case = self._case
        names = [name for name in case.outputs if name in case.expected]
        if self._is_probed or not names:
            return True
        self._is_probed = True
        given = {name: case.inputs[name] for name in case.expected if name in case.inputs}
        other = {name: baselines.other_contents(given[name]) for name in names}
        onto_given = self._baseline_outputs(case.inputs, [*given])
        onto_other = self._baseline_outputs({**case.inputs, **other}, names)
        poisoned, masks, unwritten = {}, {}, []
        for name in names:
            kept = baselines.untouched(given[name], onto_given[name])
            kept &= baselines.untouched(other[name], onto_other[name])
            masks[name] = ~kept & ~case.expected[name].wrong_elements(onto_other[name])
            poisoned[name] = baselines.poisoned_where(masks[name], given[name], case.expected[name])
            if kept.all():
                unwritten.append(name)
        unchanged = [n for n in given if n not in names and same_bytes(given[n], onto_given[n])]
        if case.compared:
            writes_nothing = len(unwritten) + len(unchanged) == len(given)
            for name in unwritten:
                if writes_nothing or name not in case.optional_outputs:
                    raise baselines.no_baseline(f"never writes its output {name!r}")
        # An element may be read before it is overwritten, and then the poison spoils another.
        contents = Contents(self._buffers, {**case.inputs, **poisoned}, case.expected)
        if self._baseline_fault(contents) is None:
            self._contents[None], self._overwritten = contents, masks
        return self.use_inputs(None)

    def other_inputs(self) -> dict[str, bool]:
        return {name: each.conditional for name, each in self._others.items()}

    def use_inputs(self, name: str | None) -> bool:
        if name is not None and name not in self._contents:
            # The wide range has both signs and zeros too.
            is_covered = name == SIGNED and self._contents.get(WIDE)
            self._contents[name] = None if is_covered else self._contents_of(name)
        if contents := self._contents[name]:
            self._storage.use(contents)
            self._own_storages.use_inputs(name)
        return contents is not None

    def _onto_extreme_poison(self, kind: str) -> Contents | None:
        timing = cast(Contents, self._contents[None])
        poisoned = {}
        for each in self._buffers:
            mask = self._overwritten.get(each.name, each.role == "output")
            if each.name in timing.before and np.any(mask):
                usual = timing.before[each.name].reshape(-1)
                poisoned[each.name] = np.where(mask, extreme_poison(kind, each.dtype), usual)
        contents = timing.with_poison(kind, poisoned)
        # The default config may itself start a maximum from the output's old contents. Then the
        # kernel needs the contents that the user gave, and this poison cannot be used.
        is_fair = not self._overwritten or self._baseline_fault(contents) is None
        return contents if is_fair else None

    def _contents_of(self, kind: str) -> Contents | None:
        if kind in (HIGH_POISON, LOW_POISON):
            return self._onto_extreme_poison(kind)
        other = self._others[kind]
        if other.unusable:
            self._skipped[kind] = other.unusable
            return None
        given = {**self._case.inputs, **{name: make() for name, make in other.inputs.items()}}
        expected: dict[str, Expected] = dict(other.expected)
        if other.compared:
            for name, output in self._baseline_outputs(given, [*other.compared]).items():
                learnt = loosely_around(output, other.compared[name])
                if learnt is None:
                    self._skipped[kind] = f"The default config's {name!r} is not finite on them."
                    return None
                expected[name] = learnt
        contents = Contents(self._buffers, given, expected)
        if other.conditional and (fault := self._baseline_fault(contents)):
            self._skipped[kind] = f"The default config is wrong on them. {fault}"
            return None
        return contents

    def skipped_inputs(self) -> dict[str, str]:
        return dict(self._skipped)

    def copy_bandwidth(self, device: Device) -> float | None:
        return measure_copy_bandwidth(self.queue, device)

    def check_device(self) -> None:
        run_control(self._toolchain, self.queue)

    def load(self, candidate: Candidate) -> NativeKernel:
        recipe = cast(KernelRecipe, candidate.recipe)
        data = recipe.data or ConfigData()
        return NativeKernel(
            self.queue,
            [self._storage, *([self._own_storages.of(data.own)] if data.own else ())],
            recipe.plan,
            candidate.artifact,
            self._target,
            self._shared_poison,
            partial(self._judge, data=data) if self._judge else None,
        )
