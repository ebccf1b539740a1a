"""Holds a device and a problem's data, and learns the right answer where there is no reference."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import cast
from weakref import WeakValueDictionary

import numpy as np

from tiletune.backends.answers import judge_again, settle_by_draws
from tiletune.backends.interface import (
    POISON_REHEARSAL,
    Artifact,
    CacheMode,
    Candidate,
    CandidateError,
    Device,
    LoadedKernel,
    LoadedProblem,
    PlainCheckError,
    Rehearsal,
)
from tiletune.backends.native.baseline_answer import (
    BaselineAnswer,
    no_baseline,
    other_contents,
    untouched,
)
from tiletune.backends.native.control import run_control
from tiletune.backends.native.copy_bandwidth import measure_copy_bandwidth
from tiletune.backends.native.loaded_kernel import NativeKernel
from tiletune.backends.native.recipe import KernelRecipe
from tiletune.backends.native.shared_poison import load_shared_poison
from tiletune.backends.native.storage import BufferContents, OwnStorage, Storage
from tiletune.backends.native.toolchain import Toolchain
from tiletune.spaces.blind_checks import only_nan, why_unchecked
from tiletune.spaces.config_data import ConfigData, Judge, OwnArrays
from tiletune.spaces.dtypes import Array
from tiletune.spaces.other_inputs import (
    HIGH_POISON,
    LOW_POISON,
    SIGNED,
    WIDE,
    OtherInputs,
    extreme_poison,
    leaves_the_domain,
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
        self._toolchain, self._buffers, self._device = toolchain, buffers, device
        self._case, self._others, self._baseline_recipe = case, others, baseline
        self.queue = toolchain.open(device, cache)
        self._storage = Storage(buffers, toolchain, self.queue, device)
        self._judge = judge
        # Each lasts for as long as a loaded candidate uses it.
        self._own_storages: WeakValueDictionary[str, OwnStorage] = WeakValueDictionary()
        poison = lru_cache(partial(load_shared_poison, toolchain, self.queue, device.target))
        self._shared_poison = poison if poisons_shared_memory else None
        # The key None stands for the timing inputs. A set of inputs that is skipped has no
        # contents.
        self._contents: dict[str | None, BufferContents | None] = {}
        self._skipped: dict[str, str] = {}
        # The sets that have an answer of their own, and that no config has passed so far.
        self._unproven: set[str] = set()
        self._is_probed = False
        # Flat masks of what is poisoned in the outputs that the baseline may write in part.
        self._overwritten: dict[str, Array] = {}
        # Flat masks of the elements of those outputs that it leaves alone.
        self._unwritten: dict[str, Array] = {}
        self._keep_for_timing(BufferContents(buffers, case.inputs, case.expected))

    def _keep_for_timing(self, contents: BufferContents) -> None:
        self._contents[None] = contents
        self._storage.use(contents)

    @cached_property
    def _baseline_artifact(self) -> Artifact:
        return self._baseline_recipe.build()

    @cached_property
    def _baseline(self) -> NativeKernel:
        return self.load(Candidate(self._baseline_recipe, self._baseline_artifact))

    def _baseline_outputs(
        self, given: Mapping[str, Array], names: Iterable[str], kernel: NativeKernel | None = None
    ) -> dict[str, Array]:
        self._storage.use(BufferContents(self._buffers, given, {}))
        (kernel or self._baseline).run_unjudged()
        buffers = self._storage.buffers
        return {name: buffers[name].read().reshape(buffers[name].buffer.shape) for name in names}

    def _baseline_fault(self, contents: BufferContents) -> str | None:
        self._storage.use(contents)
        try:
            while True:
                try:
                    self._baseline.verify()
                    return None
                except PlainCheckError:
                    self.draw()
                    self.judge_again()
        except CandidateError as error:
            if error.corrupts or error.status is not Status.WRONG_RESULT:
                raise
            return error.log

    def draw(self) -> bool:
        contents = self._storage.contents
        # Poison and the contents of pure outputs decide nothing, and would only be moved in vain.
        is_read = (e.name for e in self._buffers if e.role != "output")
        read = {name: contents.before[name] for name in is_read if name not in self._overwritten}
        settle_by_draws(
            contents.answers,
            lambda moved: self._baseline_outputs({**contents.before, **moved}, contents.answers),
            read,
        )
        self._storage.use(contents)
        return True

    def judge_again(self) -> None:
        storages = [self._storage, *self._own_storages.values()]
        judge_again([answer for each in storages for answer in each.contents.answers.values()])

    def _contents_with(
        self,
        given: Mapping[str, Array],
        expected: Mapping[str, Expected],
        poisoned: Mapping[str, Array] | None = None,
    ) -> BufferContents:
        """With no reference, what differs from the default's output is weighed as evidence."""
        start = {**given, **(poisoned or {})}
        contents = BufferContents(self._buffers, start, expected)
        read = [array for name, array in given.items() if name not in self._case.outputs]
        for name in self._case.compared:
            contents.answers[name] = BaselineAnswer(
                name,
                expected[name],
                given=given[name],
                start=start[name],
                unwritten=self._unwritten.get(name) if poisoned else None,
                read=read,
            )
        return contents

    def prepare(self) -> None:
        case = self._case
        if not case.compared:
            return
        outputs = self._baseline_outputs(case.inputs, case.compared)
        if name := only_nan(outputs):
            raise no_baseline(f"fills its output {name!r} with NaN")
        if not case.outputs and all(same_bytes(outputs[n], case.inputs[n]) for n in outputs):
            raise no_baseline(f"does not change {', '.join(map(repr, outputs))}")
        scratch = self._intermediates(outputs)
        compared = {name: each for name, each in case.compared.items() if name not in scratch}
        self._case = replace(case, compared=compared).with_baseline(outputs)
        self._keep_for_timing(self._contents_with(case.inputs, self._case.expected))

    def _intermediates(self, outputs: Mapping[str, Array]) -> set[str]:
        """The outputs of earlier steps from which the last step computes another. They are scratch.

        Each config may lay them out in its own way, and a mistake in them shows in that other.
        """
        recipe, inputs = self._baseline_recipe, self._case.inputs
        if len(recipe.plan.launches) < 2 or len(outputs) < 2:
            return set()
        last_only = replace(recipe, plan=replace(recipe.plan, launches=recipe.plan.launches[-1:]))
        last = self.load(Candidate(last_only, self._baseline_artifact))
        found = set()
        for name, written in outputs.items():
            with_it, without = (
                self._baseline_outputs({**inputs, **outputs, name: each}, outputs, last)
                for each in (written, np.zeros_like(written))
            )
            is_only_read = same_bytes(with_it[name], written) and not without[name].any()
            others = ((n, e) for n, e in self._case.compared.items() if n != name)
            if is_only_read and any(e.around(with_it[n]).compare(n, without[n]) for n, e in others):
                found.add(name)
        return found

    def rehearse(self, fatal: Collection[str]) -> Iterator[Rehearsal]:
        if POISON_REHEARSAL.name not in fatal:
            yield POISON_REHEARSAL
            self._poison_what_is_overwritten()

    def _poison_what_is_overwritten(self) -> None:
        case = self._case
        names = [name for name in case.outputs if name in case.expected]
        if self._is_probed or not names:
            return
        self._is_probed = True
        given = {name: case.inputs[name] for name in case.expected if name in case.inputs}
        other = {name: other_contents(given[name]) for name in names}
        onto_given = self._baseline_outputs(case.inputs, [*given])
        onto_other = self._baseline_outputs({**case.inputs, **other}, names)
        poisoned, masks, unwritten = {}, {}, []
        for name in names:
            kept = untouched(given[name], onto_given[name])
            kept &= untouched(other[name], onto_other[name])
            masks[name] = ~kept & ~case.expected[name].wrong_elements(onto_other[name])
            poison = case.expected[name].poison(given[name].dtype).reshape(-1)
            poisoned[name] = np.where(masks[name], poison, given[name].reshape(-1))
            self._unwritten[name] = kept
            if kept.all():
                unwritten.append(name)
        unchanged = [n for n in given if n not in names and same_bytes(given[n], onto_given[n])]
        if case.compared:
            writes_nothing = len(unwritten) + len(unchanged) == len(given)
            for name in unwritten:
                if writes_nothing or name not in case.optional_outputs:
                    raise no_baseline(f"never writes its output {name!r}")
        # An element may be read before it is overwritten, and then the poison spoils another.
        contents = self._contents_with(case.inputs, case.expected, poisoned)
        if self._baseline_fault(contents) is None:
            self._contents[None], self._overwritten = contents, masks
        self.use_inputs(None)

    def other_inputs(self) -> dict[str, bool]:
        return {name: each.conditional for name, each in self._others.items()}

    def use_inputs(self, name: str | None) -> bool:
        # The wide range has both signs and zeros too.
        if name == SIGNED and self._contents.get(WIDE) and WIDE not in self._unproven:
            return False
        if name is not None and name not in self._contents:
            self._contents[name] = self._contents_of(name)
        if contents := self._contents[name]:
            self._storage.use(contents)
            for storage in list(self._own_storages.values()):
                storage.use_inputs(name)
        return contents is not None

    def needs_witness(self, name: str) -> bool:
        return name in self._unproven

    def witness(self, name: str, kernel: LoadedKernel | None) -> None:
        tried = cast(NativeKernel, kernel or self._baseline)
        self.use_inputs(name)
        tried.verify()
        if unread := self._unread(name, cast(BufferContents, self._contents[name]), tried):
            whose = "A right" if kernel else "The default"
            self._skipped[name] = f"{whose} config's answer does not depend on {unread!r}."
            self._contents[name] = None
        self._unproven.remove(name)

    def _onto_extreme_poison(self, kind: str) -> BufferContents | None:
        timing = cast(BufferContents, self._contents[None])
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

    def _contents_of(self, kind: str) -> BufferContents | None:
        if kind in (HIGH_POISON, LOW_POISON):
            return self._onto_extreme_poison(kind)
        other = self._others[kind]
        if other.unusable:
            self._skipped[kind] = other.unusable
            return None
        given = {**self._case.inputs, **{name: make() for name, make in other.inputs.items()}}
        expected, case = dict(other.expected), self._case
        if other.compared and not case.compared and not self._is_baseline_right:
            self._skipped[kind] = (
                "Only the default config could give their answer, and it is wrong."
            )
            return None
        names = [name for name in other.compared if name in case.expected]
        for name, output in self._baseline_outputs(given, names).items() if names else ():
            usual = case.expected[name].values
            if leaves_the_domain(output, usual, output.dtype):
                self._skipped[kind] = f"The default config's {name!r} is not finite on them."
                return None
            expected[name] = other.compared[name].for_other_inputs(usual).around(output)
        contents = self._contents_with(given, expected)
        if other.conditional and not other.compared:
            self._unproven.add(kind)
            return contents
        if other.conditional and (fault := self._baseline_fault(contents)):
            self._skipped[kind] = f"The default config is wrong on them. {fault}"
            return None
        if unread := self._unread(kind, contents):
            self._skipped[kind] = f"The default config's answer does not depend on {unread!r}."
            return None
        return contents

    @cached_property
    def _is_baseline_right(self) -> bool:
        return self._baseline_fault(cast(BufferContents, self._contents[None])) is None

    def _unread(
        self, kind: str, contents: BufferContents, kernel: NativeKernel | None = None
    ) -> str | None:
        """A supplied array whose usual contents give the very same outputs as these."""
        other = self._others[kind]
        written = [each.name for each in self._buffers if each.role in ("output", "inout")]
        outputs = self._baseline_outputs(contents.before, written, kernel) if other.supplied else {}
        for name in other.supplied:
            mixed = {**contents.before, name: self._case.inputs[name]}
            found = self._baseline_outputs(mixed, written, kernel)
            if all(same_bytes(outputs[each], found[each]) for each in written):
                return name
        return None

    def unchecked(self) -> str:
        if self._judge:
            return ""
        left_out = (HIGH_POISON, LOW_POISON, *self._unproven)
        kinds = (kind for kind in self._contents if kind not in left_out)
        sets = filter(None, (self._contents[kind] for kind in kinds))
        return why_unchecked((each.expected, each.before) for each in sets)

    def skipped_inputs(self) -> dict[str, str]:
        return dict(self._skipped)

    def copy_bandwidth(self, device: Device) -> float | None:
        return measure_copy_bandwidth(self.queue, device)

    def check_device(self) -> None:
        run_control(self._toolchain, self.queue)

    def _storage_of(self, own: OwnArrays) -> OwnStorage:
        if (storage := self._own_storages.get(own.key)) is None:
            storage = OwnStorage(own, self._toolchain, self.queue, self._device)
            self._own_storages[own.key] = storage
        return storage

    def load(self, candidate: Candidate) -> NativeKernel:
        recipe = cast(KernelRecipe, candidate.recipe)
        if recipe.key == self._baseline_recipe.key:
            # The default is measured first, which saves this process a build of its own.
            self._baseline_artifact = candidate.artifact
        data = recipe.data or ConfigData()
        return NativeKernel(
            self.queue,
            [self._storage, *([self._storage_of(data.own)] if data.own else ())],
            recipe.plan,
            candidate.artifact,
            self._device.target,
            self._shared_poison,
            partial(self._judge, data=data) if self._judge else None,
        )
