"""Holds each config to the right answer, on the timing arguments and on others."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tiletune.backends.answers import checksum
from tiletune.backends.interface import CandidateError, PlainCheckError
from tiletune.backends.python import trees
from tiletune.backends.python.arrays import library_of, on_host, spoilt
from tiletune.backends.python.calling import Caller
from tiletune.backends.python.cases import Examiner, FunctionCase
from tiletune.backends.python.inputs import ArgumentSet, make_arguments
from tiletune.backends.python.other_cases import SECOND_SEED, UnfitError, made_up, second_seed
from tiletune.backends.python.outputs import find_outputs, stray_write, wrong
from tiletune.backends.python.references import FunctionReference
from tiletune.backends.python.switches import switches_restored
from tiletune.backends.python.workload import RESULT, Subject
from tiletune.common.errors import InputError
from tiletune.common.hashing import canonical_json
from tiletune.spaces.blind_checks import only_nan, why_unchecked
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.other_inputs import SIGNED, WIDE
from tiletune.spaces.tolerance import require_valid_limits

_REFILLED = (
    "It is wrong once its arguments' buffers are refilled in place, as a cache that goes by id() "
    "or data_ptr() would be. Name an argument that never changes in `fixed_inputs`."
)


class FunctionChecker:
    """The first config whose outputs are of the right kind is adopted as the baseline."""

    def __init__(self, subject: Subject, device: str) -> None:
        self._subject, self._device = subject, device
        self._arguments = ArgumentSet(make_arguments(subject, device, seed=0))
        self.caller = Caller(subject, self._arguments)
        self._reference = subject.reference and FunctionReference(subject, self._arguments)
        # The key None stands for the timing arguments.
        self._cases: dict[str | None, FunctionCase | None] = {}
        self._in_use: str | None = None
        self._trusted: Config | None = None
        self._latest: Config = {}
        self._was_refilled = False
        self._judged: dict[object, Mapping[str, float]] = {}
        self.skipped: dict[str, str] = {}
        self.metrics: Mapping[str, float] = {}

    @property
    def has_baseline(self) -> bool:
        return None in self._cases

    @property
    def case(self) -> FunctionCase:
        case = self._cases[self._in_use]
        assert case
        return case

    def adopt(self, config: Config) -> None:
        subject = self._subject
        outputs, first = find_outputs(subject, self.caller, config, self._arguments)
        examiner = Examiner(
            subject=subject,
            caller=self.caller,
            reference=self._reference,
            outputs=outputs,
            baseline=config,
            first=first,
        )
        self._cases[None] = FunctionCase(examiner, self._arguments, is_first=True)

    def learn_answer(self) -> None:
        """Raises CandidateError if the baseline is unfit, and then another must be adopted."""
        if not self._subject.is_checked:
            return
        try:
            self._require_a_check(self.case)
        except CandidateError:
            self._cases.clear()
            raise

    def _require_a_check(self, case: FunctionCase) -> None:
        subject, outputs, baseline = self._subject, case.examiner.outputs, case.examiner.baseline
        if not (outputs.names or subject.has_answer):
            raise wrong("It returns nothing, and writes no argument.")
        answer = case.answer(baseline)
        declared = [*subject.outputs, *subject.in_place]
        for name in outputs.written if subject.reference and not subject.verifies else ():
            if name not in answer.stated and trees.root(name) not in declared:
                raise stray_write(name, corrupts=False)
        names = dict.fromkeys([*outputs.names, *map(trees.root, outputs.names)])
        require_valid_limits(subject.atol, subject.rtol, names)
        if blank := only_nan({name: each for name, each in answer.right.items() if each.size}):
            if blank in answer.stated:
                raise InputError(f"The expected {blank} is only NaN, which would check nothing.")
            raise wrong(f"It fills {blank} with NaN.")
        if subject.verifies and not subject.reference:
            self._try_verify(case)

    def _try_verify(self, case: FunctionCase) -> None:
        """On outputs that nothing has written, which it must refuse."""
        assert self._subject.judge
        baseline, arguments = case.examiner.baseline, case.arguments
        result = trees.mapped(self.caller.call(baseline, arguments), RESULT, _spoilt_leaf)
        arguments.restore()
        with switches_restored():
            judgement = self._subject.judge(self._named(baseline, result), {}, {})
        if judgement.fault is None and case.examiner.outputs.names:
            raise InputError(
                "verify accepts a result of NaN, and arguments as they are before the call. It "
                "must return False, or raise, for a wrong result."
            )

    def start_poisoning(self) -> None:
        if not self._subject.is_checked:
            return
        case, caller = self.case, self.caller
        baseline = case.examiner.baseline
        caller.find_constant_results(baseline, case.arguments)
        self._poison_outputs(case)
        caller.poisons = True
        # If the baseline cannot bear poison, this is where its process ends.
        caller.call_on_poison(baseline, case.arguments)
        case.answers = {k: e for k, e in case.answers.items() if e.stated.keys() == e.right.keys()}
        case.answer(baseline)

    def _poison_outputs(self, case: FunctionCase) -> None:
        # A function may well refuse an output that holds NaN.
        with suppress(CandidateError):
            case.poison_outputs()

    def _named(self, config: Config, result: Any) -> dict[str, Any]:
        subject, values = self._subject, self.case.arguments.values
        parameters = {name: config.get(name) for name in subject.parameters}
        return {RESULT: result, **subject.constants, **parameters, **values}

    def read(self, result: Any) -> dict[str, Array]:
        return self.case.examiner.outputs.read(result, self.case.arguments)

    def compare(self, config: Config, outputs: Mapping[str, Array]) -> tuple[int, ...]:
        """The part of `check` that needs only copies of the outputs."""
        if not self._subject.is_checked:
            return tuple(map(checksum, outputs.values()))
        self._was_refilled = False
        self._latest, names = config, self.case.examiner.outputs.names
        for name in () if self._subject.verifies else outputs.keys() - {*names}:
            raise wrong(f"It gives {name}, where the outputs are {', '.join(names)}.")
        return self.case.answer(config).check(outputs)

    def check(self, config: Config, result: Any) -> tuple[int, ...]:
        """Of the call that has just been made. Returns the outputs' checksums."""
        outputs = self.read(result)
        checksums = self.compare(config, outputs)
        if judge := self._subject.judge:
            key = self._in_use, canonical_json(config), checksums
            if key not in self._judged or not checksums:
                stated = self.case.answer(config).stated
                exact = {name: e for name, e in stated.items() if is_float(outputs[name].dtype)}
                with switches_restored():
                    judgement = judge(self._named(config, result), outputs, exact)
                if judgement.fault:
                    raise wrong(judgement.fault)
                self._judged[key] = judgement.metrics
            self.metrics = self._judged[key]
        return checksums

    def check_inputs(self) -> None:
        for name in self.case.arguments.changed_inputs():
            raise stray_write(name, corrupts=True)

    def verify(self, config: Config) -> None:
        if self._subject.is_checked:
            # The reference must not run between the call and its check, since both write outputs.
            self.case.answer(config)
        result = self.caller.call_on_poison(config, self.case.arguments)
        self.check_inputs()
        self.check(config, result)
        self._trusted = self._trusted or config

    def verify_refilled(self, config: Config, done: set[str]) -> None:
        """With the inputs in use in the timing arguments' buffers, unless all those are `done`."""
        caller, arguments = self.caller, self.case.arguments
        names = self.case.refillable(self._arguments) if self._in_use else []
        if done.issuperset(names):
            return
        # A cache may hold only the latest call's.
        caller.call(config, self._arguments)
        with arguments.moved_into(self._arguments, names):
            try:
                self.check(config, caller.call_on_poison(config, arguments))
            except PlainCheckError:
                self._was_refilled = True
                raise
            except CandidateError as error:
                raise error.after(_REFILLED) from None
            finally:
                # Afterwards, a result that is a view of those buffers would not be known for one.
                caller.spoil_latest()
                caller.latest = None
        done.update(names)

    def draw(self) -> None:
        case = self.case
        # The reference may refuse data that is off by a rounding, as a check of symmetry would.
        with suppress(InputError, CandidateError):
            if case.answer(self._latest).needs_draws:
                is_own = self._reference and self._reference.deciding
                case.draw(self._latest, self._latest if is_own else self._baseline)

    @property
    def _baseline(self) -> Config:
        return self._trusted or self.case.examiner.baseline

    def judge_again(self) -> None:
        try:
            self.case.answer(self._latest).judge_again()
        except CandidateError as error:
            raise (error.after(_REFILLED) if self._was_refilled else error) from None

    def use_inputs(self, name: str | None) -> bool:
        if not self.has_baseline:
            return name is None
        if name is not None and name not in self._cases:
            try:
                self._cases[name] = self._other_case(name)
            except UnfitError as reason:
                self._cases[name] = None
                self.skipped |= {name: str(reason)} if str(reason) else {}
        is_fit = self._cases[name] is not None
        self._in_use = name if is_fit else None
        return is_fit

    def _other_case(self, name: str) -> FunctionCase:
        self._in_use = None
        timing, trusted = self.case, self._baseline
        # The wide range has both signs and zeros too.
        if name == SIGNED and self._cases.get(WIDE):
            raise UnfitError
        if name != SECOND_SEED:
            case = made_up(name, timing, trusted, lambda each: self._fault(name, each, trusted))
        else:
            case = second_seed(timing, self._device)
            try:
                case.answer(trusted)
            except (InputError, CandidateError) as error:
                raise UnfitError(str(error).splitlines()[0]) from None
        if self.caller.poisons:
            self._poison_outputs(case)
        return case

    def _fault(self, name: str, case: FunctionCase, config: Config) -> str:
        self._cases[name], self._in_use = case, name
        try:
            while True:
                try:
                    self.verify(config)
                    return ""
                except PlainCheckError:
                    self.draw()
                    self.judge_again()
        except CandidateError as error:
            if error.corrupts:
                raise
            return error.log

    @property
    def unchecked(self) -> str:
        if self._subject.judge and (self._subject.verifies or self._subject.judge.bounds_error):
            return ""
        sets = [
            (answer.limits, _first_contents(case))
            for case in filter(None, self._cases.values())
            for answer in case.answers.values()
        ]
        return why_unchecked(sets) if sets else ""


def _first_contents(case: FunctionCase) -> dict[str, Array]:
    arguments, outputs = case.arguments, case.examiner.outputs
    named = {**{name: name for name in outputs.written}, **outputs.aliases}
    return {n: arguments.start_on_host(e) for n, e in named.items() if not arguments.is_poisoned(e)}


def _spoilt_leaf(name: str, value: Any) -> Any:
    if library := library_of(value):
        return library.spoil(library.copy(value))
    numbers = on_host(value)
    return value if numbers is None else spoilt(numbers)[()]
