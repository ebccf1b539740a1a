"""The further sets of arguments on which a config must be right."""

from collections.abc import Callable, Mapping
from functools import partial

from tiletune.backends.interface import CandidateError
from tiletune.backends.python.arrays import library
from tiletune.backends.python.cases import FunctionCase
from tiletune.backends.python.inputs import ArgumentSet, make_arguments
from tiletune.common.errors import InputError, MachineError
from tiletune.spaces.config import Config
from tiletune.spaces.dtypes import Array
from tiletune.spaces.other_inputs import NEGATIVE, SIGNED, WIDE, Structure, draw, leaves_the_domain
from tiletune.spaces.verification import same_bytes

SECOND_SEED = "second-seed"
OTHER_CASES = (SECOND_SEED, WIDE, SIGNED, NEGATIVE)


class UnfitError(Exception):
    """Says why a set cannot be used. It has no message where there is nothing to vary."""


def second_seed(timing: FunctionCase, device: str) -> FunctionCase:
    examiner, usual = timing.examiner, timing.arguments
    if not callable(examiner.subject.arguments):
        raise UnfitError
    usual.restore()
    try:
        arguments = ArgumentSet(make_arguments(examiner.subject, device, seed=1))
        if arguments.arrays.keys() != usual.arrays.keys():
            raise UnfitError("Another seed gives other arrays.")
        arguments.expect_writes(examiner.outputs.restored)
    except (InputError, MachineError) as error:
        raise UnfitError(str(error).splitlines()[0]) from None
    if all(library(e).are_equal(e, arguments.arrays[name]) for name, e in usual.arrays.items()):
        raise UnfitError
    return FunctionCase(examiner, arguments)


def made_up(
    kind: str, timing: FunctionCase, trusted: Config, fault: Callable[[FunctionCase], str]
) -> FunctionCase:
    """Other numbers in the user's arrays. They count only if a `trusted` config has no `fault`."""
    examiner, subject = timing.examiner, timing.examiner.subject
    floats = timing.varied_floats()
    # A `verify`, or a bound on the error, was written for the user's own data.
    if not floats or (subject.judge and (subject.verifies or subject.judge.bounds_error)):
        raise UnfitError
    if examiner.reference and examiner.reference.deciding:
        raise UnfitError("The reference reads a parameter.")
    contents = {
        name: Structure.of(each.reshape(each.shape or 1)).imposed_on(
            partial(draw, kind, str(place), each.shape or (1,), each.dtype)
        )
        for place, (name, each) in enumerate(floats.items())
    }
    case = FunctionCase(examiner, timing.arguments.varied(contents), timing)
    try:
        _require_usual_answer(case, timing, trusted)
        if log := fault(case):
            raise UnfitError(f"A config that is otherwise right is wrong on them. {log}")
        _require_all_read(case, floats, trusted)
    except InputError as error:
        raise UnfitError(str(error).splitlines()[0]) from None
    except CandidateError as error:
        if error.corrupts:
            raise
        raise UnfitError(f"The function fails on them. {error.log.splitlines()[0]}") from None
    return case


def _require_usual_answer(case: FunctionCase, timing: FunctionCase, config: Config) -> None:
    usual, right = timing.answer(config).right, case.answer(config).right
    if right.keys() != usual.keys() or any(right[e].shape != usual[e].shape for e in usual):
        raise UnfitError("The answer has another shape on them.")
    for name in (each for each in usual if usual[each].size):
        if leaves_the_domain(right[name], usual[name], case.examiner.first[name].dtype):
            raise UnfitError(f"The answer for {name} is not finite on them.")


def _require_all_read(case: FunctionCase, usual: Mapping[str, Array], config: Config) -> None:
    """An array that this config does not read may follow from the others, for one that does."""
    outputs = case.examiner.run(config, case.arguments) if len(usual) > 1 else {}
    for name in usual if outputs else ():
        found = case.examiner.run(config, case.arguments.varied({name: usual[name]}))
        if all(each in found and same_bytes(outputs[each], found[each]) for each in outputs):
            raise UnfitError(f"The answer does not depend on {name}.")
