"""Works out the right answer to a set of arguments, from the reference or the default config."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tiletune.backends.answers import ExpectedOutput
from tiletune.backends.native.baseline_answer import BaselineAnswer, other_contents, untouched
from tiletune.backends.python import trees
from tiletune.backends.python.answers import FunctionAnswer
from tiletune.backends.python.arrays import library, spoilt
from tiletune.backends.python.calling import Caller
from tiletune.backends.python.inputs import ArgumentSet
from tiletune.backends.python.outputs import Outputs
from tiletune.backends.python.references import FunctionReference
from tiletune.backends.python.workload import Subject
from tiletune.spaces import tolerance
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.verification import Tolerance, as_numbers

# Larger arrays are a model's weights, which never go to the host.
_MOVABLE_ELEMENTS = 1 << 23
# Of a reference that names parameters.
_KEPT_ANSWERS = 12


def _form(array: Any) -> tuple[object, ...]:
    return type(array), np.shape(array), str(getattr(array, "dtype", ""))


@dataclass(kw_only=True)
class Examiner:
    """What all sets of arguments share. `baseline` is the config that has shown the `outputs`."""

    subject: Subject
    caller: Caller
    reference: FunctionReference | None
    outputs: Outputs
    baseline: Config
    # The baseline's first outputs, which no poison has touched.
    first: Mapping[str, Array]

    def run(self, config: Config, arguments: ArgumentSet) -> dict[str, Array]:
        return self.outputs.read(self.caller.call(config, arguments), arguments)

    def run_on_poison(self, config: Config, arguments: ArgumentSet) -> dict[str, Array]:
        return self.outputs.read(self.caller.call_on_poison(config, arguments), arguments)

    def stated(self, config: Config, arguments: ArgumentSet) -> dict[str, Array]:
        found = self.reference.answer(config, arguments, self.outputs) if self.reference else {}
        for name in (each for each in self.outputs.written if each in found):
            # A transposed answer has the right size too, so only a flat one is reshaped.
            if found[name].shape == (self.first[name].size,):
                found[name] = found[name].reshape(self.first[name].shape)
        return found

    def unstated(self, stated: Mapping[str, Array]) -> list[str]:
        """The outputs for which the baseline gives the answer."""
        return [] if self.subject.verifies else [e for e in self.outputs.names if e not in stated]

    def right_outputs(self, config: Config, arguments: ArgumentSet) -> dict[str, Array]:
        stated = self.stated(config, arguments)
        return self.run(self.baseline, arguments) | stated if self.unstated(stated) else stated


@dataclass(eq=False)
class FunctionCase:
    """One set of arguments. `timing` is the usual one, where this one's numbers are made up."""

    examiner: Examiner
    arguments: ArgumentSet
    timing: "FunctionCase | None" = None
    is_first: bool = False
    answers: dict[tuple[object, ...], FunctionAnswer] = field(default_factory=dict)
    # Flat masks of the elements of written arguments that the baseline leaves alone.
    _unwritten: dict[str, Array] = field(default_factory=dict)

    @cached_property
    def _floats(self) -> list[str]:
        """The arrays of floats that the function may read."""
        subject, types = self.examiner.subject, self.examiner.outputs.types
        unread = self.arguments.within([*subject.outputs, *subject.scratch])
        return [name for name in self.arguments.arrays if types.get(name) and name not in unread]

    def movable_names(self) -> list[str]:
        arguments, types = self.arguments, self.examiner.outputs.types
        return [
            name
            for name in self._floats
            if not (self._is_fixed(name) or arguments.is_poisoned(name) or types[name] == "f8")
        ]

    def movable(self) -> dict[str, Array]:
        return {name: self.arguments.start_on_host(name) for name in self.movable_names()}

    def _is_fixed(self, name: str) -> bool:
        size = math.prod(self.arguments.start(name).shape)
        is_named = trees.root(name) in self.examiner.subject.fixed_inputs
        return is_named or not 0 < size <= _MOVABLE_ELEMENTS

    def varied_floats(self) -> dict[str, Array]:
        """Whole numbers may be a mask or indices, and a module's buffer a variance."""
        movable = ((n, e) for n, e in self.movable().items() if n not in self.arguments.in_modules)
        return {name: e for name, e in movable if not tolerance.are_labels(as_numbers(e))}

    def refillable(self, timing: ArgumentSet) -> list[str]:
        """The inputs whose contents the timing arguments' own buffers can take."""
        if timing.may_hold_a_graph:
            return []
        own, restored = self.arguments, self.examiner.outputs.restored
        fixed = [*own.within(self.examiner.subject.fixed_inputs), *own.in_modules]
        written = [*own.sharing_memory(restored), *timing.sharing_memory(restored)]
        return [
            name
            for name, each in own.arrays.items()
            if name not in fixed and name not in written and library(each).is_mutable
            if _form(each) == _form(theirs := timing.arrays[name]) and not own.holds(theirs)
            if 0 < math.prod(np.shape(each)) <= _MOVABLE_ELEMENTS
        ]

    def _tolerance(self, name: str, dtype: np.dtype[np.generic], size: int) -> Tolerance:
        subject, types = self.examiner.subject, self.examiner.outputs.types
        read = [types[each] for each in self._floats]
        precision = tolerance.precision_of([*read, subject.precision or ""], types[name] or None)
        if not any((*read, types[name], subject.precision)) and is_float(dtype):
            precision = tolerance.precision_of(["f64"])
        atol, rtol = (
            tolerance.limit_for(
                e, name if isinstance(e, Mapping) and name in e else trees.root(name)
            )
            for e in (subject.atol, subject.rtol)
        )
        is_deep = bool(subject.precision or "f8" in read or any(map(self._is_fixed, self._floats)))
        sizes = [math.prod(self.arguments.start(each).shape) for each in self._floats]
        return Tolerance(dtype, precision, atol, rtol, is_deep=is_deep).reading(sizes, size)

    def answer(self, config: Config) -> FunctionAnswer:
        reference = self.examiner.reference
        key = tuple(config[name] for name in (reference.deciding if reference else ()))
        if key not in self.answers:
            self.answers = dict(list(self.answers.items())[-_KEPT_ANSWERS:])
            self.answers[key] = self._answer(config)
        return self.answers[key]

    def _answer(self, config: Config) -> FunctionAnswer:
        examiner, subject = self.examiner, self.examiner.subject
        stated = examiner.stated(config, self.arguments)
        unstated = examiner.unstated(stated)
        own = examiner.run_on_poison(examiner.baseline, self.arguments) if unstated else {}
        right = {name: own[name] for name in unstated if name in own} | stated
        is_bounded = subject.judge and subject.judge.bounds_error
        is_bounded = is_bounded and (subject.atol, subject.rtol) == (None, None)
        expected: dict[str, ExpectedOutput] = {}
        for name, values in right.items():
            dtype = examiner.first[name].dtype
            limits = self._tolerance(name, dtype, values.size)
            if self.timing:
                limits = limits.for_other_inputs(self.timing.answer(config).right[name])
            if name not in stated:
                expected[name] = self._of_baseline(name, limits, values)
            elif not (is_bounded and is_float(dtype)):
                expected[name] = ExpectedOutput(name, limits.around(values), dtype)
        first = {name: examiner.first[name] for name in right if name not in stated}
        gaps = {
            name: gap
            for name, each in (first.items() if self.is_first else ())
            if each.shape == right[name].shape
            if (gap := (right[name] != right[name]) & (each == each)).any()
        }
        return FunctionAnswer(right=right, stated=stated, expected=expected, gaps=gaps)

    def _of_baseline(self, name: str, limits: Tolerance, values: Array) -> BaselineAnswer:
        """A result that begins as zeros keeps them wherever it is left alone."""
        is_result = name in self.examiner.outputs.results and not values.dtype.names
        unwritten = values.reshape(-1) == 0 if is_result else self._unwritten.get(name)
        expected = limits.around(values)
        return BaselineAnswer(
            name, expected, given=values, start=values, unwritten=unwritten, read=()
        )

    def draw(self, config: Config, trusted: Config) -> None:
        examiner, arguments = self.examiner, self.arguments
        self.answer(config).draw(
            lambda moved: examiner.right_outputs(config, arguments.varied(moved)),
            self.movable(),
            lambda: examiner.run(trusted, arguments),
        )

    def poison_outputs(self) -> None:
        """Two calls of the baseline, onto different contents, show what it simply overwrites."""
        examiner, arguments, subject = self.examiner, self.arguments, self.examiner.subject
        names = [e for e in examiner.outputs.written if trees.root(e) not in subject.in_place]
        given = {name: arguments.start_on_host(name) for name in names}
        given = {name: each for name, each in given.items() if not each.dtype.names}
        if not given:
            return
        usual, poisons = examiner.run(examiner.baseline, arguments), {}
        for name, contents in given.items():
            if usual[name].shape != contents.shape:
                continue
            if subject.has_answer and trees.root(name) in subject.outputs:
                poisons[name] = spoilt(usual[name])
                continue
            other = other_contents(contents)
            found = examiner.run(examiner.baseline, arguments.varied({name: other}))
            kept = untouched(contents, usual[name]) & untouched(other, found[name])
            self._unwritten[name] = kept
            if self._agree(usual, found, name, kept):
                poisons[name] = np.where(kept.reshape(other.shape), contents, spoilt(usual[name]))
        arguments.start_from(poisons)

    def _agree(
        self, usual: Mapping[str, Array], found: Mapping[str, Array], name: str, kept: Array
    ) -> bool:
        """In all outputs, apart from the elements of this one that were left alone."""
        aliases = self.examiner.outputs.aliases
        for each, values in usual.items():
            if each not in found or found[each].shape != values.shape:
                return False
            limits = self._tolerance(each, values.dtype, values.size).around(values)
            differs = limits.wrong_elements(found[each]) if values.size else np.zeros(0, bool)
            if (differs & ~kept if aliases.get(each, each) == name else differs).any():
                return False
        return True
