"""Races builds of one module under several specs against its build with none."""

import contextlib
from collections.abc import Sequence

from tiletune.backends.interface import Candidate, CandidateError
from tiletune.backends.iree.program import IreeProgram
from tiletune.backends.iree.recipe import IreeRecipe
from tiletune.common.errors import BaselineError, InputError
from tiletune.execution.estimates import Estimate
from tiletune.execution.executor import DeviceGroup
from tiletune.execution.runner import Disqualified
from tiletune.spaces.config import COMPILERS_CHOICE


class NoBaselineError(InputError):
    """With no spec, the module does not build, run or fit. So no spec is to blame."""


def race_against_compiler(
    program: IreeProgram, recipes: Sequence[IreeRecipe], devices: DeviceGroup
) -> list[Estimate | CandidateError]:
    """For each recipe, its speed-up or else its failure. Outputs are checked as in the finals."""
    everyone = [program.recipe(COMPILERS_CHOICE), *recipes]
    try:
        program.require_fit(devices.device)
        load = program.problem_loader("warm")
    except (InputError, CandidateError) as error:
        raise NoBaselineError(str(error)) from None
    start = devices.borrow_executor or devices.open_executor
    with contextlib.closing(start(load, None)) as executor:
        builds = [each.result().outcome for each in list(map(executor.build, everyone))]
        outcomes: dict[int, Estimate | CandidateError] = {}
        left: dict[int, Candidate] = {}
        for number, (recipe, built) in enumerate(zip(everyone, builds, strict=True)):
            if isinstance(built, CandidateError):
                outcomes[number] = built
            else:
                left[number] = Candidate(recipe, built)
        while 0 in left and len(left) > 1:
            try:
                found = executor.compare(list(left.values())).result()
            except BaselineError as error:
                raise NoBaselineError(f"The compiler's own choice fails. {error.cause}") from None
            if not isinstance(found, Disqualified):
                outcomes |= dict(zip(list(left)[1:], found, strict=True))
                break
            number = list(left)[found.number]
            outcomes[number] = found.error
            del left[number]
    if 0 in outcomes:
        raise NoBaselineError(f"The compiler's own choice fails. {outcomes[0]}")
    return [outcomes[number] for number in range(1, len(everyone))]
