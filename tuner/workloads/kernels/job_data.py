"""A job's arrays and right answers at one size: what all configs share, and each one's own."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from tiletune.common.errors import InputError
from tiletune.common.hashing import fingerprint
from tiletune.spaces.blind_checks import only_nan
from tiletune.spaces.buffers import Buffer
from tiletune.spaces.case_hash import hash_case
from tiletune.spaces.config import Config
from tiletune.spaces.config_data import ConfigData, OwnArrays
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.other_inputs import OtherInputs
from tiletune.spaces.tolerance import Limit
from tiletune.spaces.verification import Case, Expected, Tolerance, as_bytes
from tiletune.workloads.kernels.arguments import (
    Argument,
    Arguments,
    ArrayArgument,
    NullArgument,
    ScalarArgument,
    VaryingArgument,
)
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.judging import ERROR, JobJudge
from tiletune.workloads.kernels.other_cases import other_cases
from tiletune.workloads.kernels.references import also_named, tolerance_of

# As an integer of any width, this is far from what a kernel is likely to write.
_POISON_BYTE = 0xA5
_MADE_FOR_ONE_SET = "The reference or an argument reads a parameter, or a rule reads the error."


@dataclass(eq=False)
class JobData:
    """`error_rules` take the place of the comparison of floats, unless `tolerance` is given."""

    arguments: Arguments
    parameters: Sequence[str]
    constants: Mapping[str, Any]
    _: KW_ONLY
    tolerance: tuple[Limit, Limit]
    error_rules: Mapping[str, Formula]
    wants_error: bool
    hashes_outputs: bool

    def __post_init__(self) -> None:
        arguments = self.arguments
        # In Python an output is usually made by np.empty, and differs from run to run.
        self._unread = () if self.hashes_outputs else arguments.outputs
        self._varying = [e for e in arguments.passed.values() if isinstance(e, VaryingArgument)]
        self._own_arrays = lru_cache(maxsize=4)(self._make_own_arrays)

    @cached_property
    def arrays(self) -> list[ArrayArgument]:
        """Those that are not functions of the config."""
        every = (*self.arguments.passed.values(), *self.arguments.symbols.values())
        return list({a.buffer.name: a for a in every if isinstance(a, ArrayArgument)}.values())

    @cached_property
    def _reference_reads(self) -> list[str]:
        """Besides arrays, and scalars that are the same for all configs."""
        arguments = self.arguments
        if arguments.reference is None:
            return []
        passed = arguments.passed.items()
        moving = [n for n, each in passed if isinstance(each, ScalarArgument) and self._reads(each)]
        others = [*self.parameters, *self.constants, *moving]
        return also_named(arguments.reference(), [*arguments.passed, *arguments.symbols], others)

    def _reads(self, argument: Argument) -> list[str]:
        """The parameters that its contents depend on."""
        source = argument.value if isinstance(argument, ScalarArgument) else argument
        reads = source.reads if isinstance(source, Formula | VaryingArgument) else ()
        return [name for name in reads if name in self.parameters]

    @cached_property
    def _deciding(self) -> list[str]:
        """The parameters that decide a config's own arrays."""
        passed = self.arguments.passed
        sources = [*self._varying, *(passed[n] for n in self._reference_reads if n in passed)]
        found = {*self._reference_reads, *(name for each in sources for name in self._reads(each))}
        return [name for name in self.parameters if name in found]

    @cached_property
    def _answer_varies(self) -> bool:
        arguments = self.arguments
        if not arguments.expected:
            return False
        is_written = any(each.role != "input" for each in self._varying)
        return is_written or bool(arguments.reference and (self._deciding or self._varying))

    @cached_property
    def _measures_error(self) -> bool:
        is_wanted = self.error_rules or self.wants_error or self._varying
        return bool(is_wanted and self.arguments.expected) and ERROR not in self.parameters

    @cached_property
    def shared(self) -> list[ArrayArgument]:
        return [e for e in self.arrays if e.buffer.role == "input" or not self._answer_varies]

    def resolved(self, config: Config) -> dict[str, Argument]:
        values = {**self.constants, **config}
        return {
            name: each.resolve(values) if isinstance(each, VaryingArgument) else each
            for name, each in self.arguments.passed.items()
        }

    # One search runs its reference once, and a sweep does not hold all its sizes' data.
    @lru_cache(maxsize=1)  # noqa: B019
    def case(self) -> tuple[Case, dict[str, Array]]:
        """Also returns the reference's values of the outputs whose error is measured."""
        arguments = self.arguments
        inputs = {each.buffer.name: each.make() for each in self.shared}
        case = Case(inputs, {}, {}, arguments.outputs, arguments.optional_outputs)
        buffers = [each.buffer for each in self.shared]
        if arguments.expected is None and not arguments.verifier:
            tolerances = self._tolerances(inputs)
            return replace(case, compared={n: tolerances[n] for n in arguments.compared}), {}
        is_shared = arguments.expected and not self._answer_varies
        return self._with_answer(case, buffers, self._reference(inputs) if is_shared else {})

    def _tolerances(self, inputs: Mapping[str, Array]) -> dict[str, Tolerance]:
        """Of each shared array, since a T1 file may expect something of any."""
        sizes = [each.size for each in inputs.values()]
        buffers = (each.buffer for each in self.shared)
        return {
            each.name: tolerance_of(each, *self.tolerance).reading(sizes, inputs[each.name].size)
            for each in buffers
        }

    def _with_answer(
        self, case: Case, buffers: Sequence[Buffer], expected: Mapping[str, Expected]
    ) -> tuple[Case, dict[str, Array]]:
        if name := only_nan({name: each.values for name, each in expected.items()}):
            raise InputError(f"The expected {name!r} is only NaN, which would check nothing.")
        floats = [each.name for each in buffers if is_float(each.dtype) and self._measures_error]
        exact = {name: expected[name].values for name in floats if name in expected}
        if self.error_rules and self.tolerance == (None, None):
            expected = {name: each for name, each in expected.items() if name not in exact}
        unexpected = (e for e in buffers if e.role == "output" and e.name not in expected)
        poisoned = {each.name: _poison(each) for each in unexpected} if self._is_judged else {}
        return replace(case, inputs={**case.inputs, **poisoned}, expected=expected), exact

    @property
    def _is_judged(self) -> bool:
        return bool(self.arguments.verifier or self._measures_error)

    def _reference(
        self, inputs: Mapping[str, Array], config: Config | None = None
    ) -> Mapping[str, Expected]:
        arguments, values = self.arguments, {**self.constants, **(config or {})}
        passed = self.resolved(config) if config is not None else arguments.passed
        arrays = (*passed.values(), *arguments.symbols.values())
        buffers = {e.buffer.name: e.buffer for e in arrays if isinstance(e, ArrayArgument)}
        # The reference may work in place, so it gets copies.
        given: dict[str, Any] = {n: buffers[n].as_given(e.copy()) for n, e in inputs.items()}
        for name, each in passed.items():
            is_wanted = name in self._reference_reads or not self._reads(each)
            if isinstance(each, ScalarArgument) and is_wanted:
                given[name] = each.at(values)
            elif isinstance(each, NullArgument):
                given[name] = None
        given |= {name: values[name] for name in self._reference_reads if name not in passed}
        written = [buffers[name] for name in arguments.compared if name in buffers]
        found = arguments.expected(given, written) if arguments.expected else {}
        sizes = [each.size for each in inputs.values()]
        return {
            name: e.tolerance.reading(sizes, e.values.size).around(e.values) if e.tolerance else e
            for name, e in found.items()
        }

    def _make_own_arrays(self, deciding: tuple[Any, ...]) -> OwnArrays:
        config = dict(zip(self._deciding, deciding, strict=True))
        shared = {each.buffer.name for each in self.shared}
        arrays = (
            each for each in self.resolved(config).values() if isinstance(each, ArrayArgument)
        )
        own = [each for each in arrays if each.buffer.name not in shared]
        buffers, inputs = [e.buffer for e in own], {e.buffer.name: e.make() for e in own}
        expected: Mapping[str, Expected] = {}
        if self._answer_varies:
            expected = self._reference({**self.case()[0].inputs, **inputs}, config)
        case, exact = self._with_answer(Case(inputs, {}), buffers, expected)
        key = fingerprint(hash_case(buffers, case, {}, self._unread), *_bytes_of(exact))
        return OwnArrays(key=key, buffers=tuple(buffers), case=case, exact=exact)

    def config_data(self, config: Config) -> ConfigData | None:
        own = None
        if self._varying or self._answer_varies:
            own = self._own_arrays(tuple(config[name] for name in self._deciding))
        verifier, passed = self.arguments.verifier, self.resolved(config)
        values = {**self.constants, **config}
        reads = [n for rule in self.error_rules.values() for n in rule.reads if n != ERROR]
        known = {name: values[name] for name in reads}
        for name in verifier.reads if verifier else ():
            if isinstance(argument := passed.get(name), ScalarArgument):
                known[name] = argument.at(values)
            elif argument is None and name in values:
                known[name] = values[name]
            elif argument is not None and not isinstance(argument, ArrayArgument):
                known[name] = None
        has_own = own is not None and bool(own.buffers)
        return ConfigData(own=own if has_own else None, values=known) if has_own or known else None

    def judge(self, default: Config) -> JobJudge | None:
        """Tries `verify` on outputs that no kernel has written, which it must refuse."""
        if not self._is_judged:
            return None
        (case, exact), verifier = self.case(), self.arguments.verifier
        data = self.config_data(default) or ConfigData()
        if self.error_rules and not (exact or (data.own and data.own.exact)):
            raise InputError("A rule reads `error`, and the reference gives no output of floats.")
        if verifier:
            buffers = [
                *(each.buffer for each in self.shared),
                *(data.own.buffers if data.own else ()),
            ]
            inputs = {**case.inputs, **(data.own.case.inputs if data.own else {})}
            arrays = {
                e.name: e.as_given(_poison(e) if e.role == "output" else inputs[e.name].copy())
                for e in buffers
                if e.name in verifier.reads
            }
            if verifier.fault({**data.values, **arrays}) is None:
                raise InputError(
                    "verify accepts the arrays as they are before the launch, so it would pass a "
                    "kernel that does nothing. It must return False, or raise, for a wrong result."
                )
        return JobJudge(verifier=verifier, exact=exact, error_rules=self.error_rules)

    @lru_cache(maxsize=1)  # noqa: B019
    def other_inputs(self) -> Mapping[str, OtherInputs]:
        arguments = self.arguments
        if arguments.is_unchecked:
            return {}
        is_fixed = self._varying or self._answer_varies or self.error_rules
        unusable = _MADE_FOR_ONE_SET if is_fixed else ""
        case = self.case()[0]
        return other_cases(
            arguments, case, self._reference, self._tolerances(case.inputs), unusable
        )

    def hash(self) -> str:
        (case, exact), verifier = self.case(), self.arguments.verifier
        buffers = [each.buffer for each in self.shared]
        plain = hash_case(buffers, case, self.other_inputs(), self._unread)
        if not (self._is_judged or self.arguments.is_unchecked):
            return plain
        rules = [each.hash for each in self.error_rules.values()]
        return fingerprint(plain, verifier and verifier.hash, rules, *_bytes_of(exact))


def _bytes_of(arrays: Mapping[str, Array]) -> list[memoryview]:
    return [as_bytes(each).data for each in arrays.values()]


def _poison(buffer: Buffer) -> Array:
    """For an output whose right values are not known."""
    if is_float(buffer.dtype):
        return np.full(buffer.shape, np.nan, buffer.dtype)
    return np.full(buffer.nbytes, _POISON_BYTE, np.uint8).view(buffer.dtype).reshape(buffer.shape)
