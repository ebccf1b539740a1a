"""Times a whole model with and without a spec, and compares the outputs."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from tiletune.backends.interface import Candidate, CandidateError
from tiletune.backends.iree.compiler import describe_compiler
from tiletune.backends.iree.loaded import IreeProblem
from tiletune.backends.iree.model import Model
from tiletune.backends.iree.model_dispatches import compared_case
from tiletune.backends.iree.recipe import IreeRecipe
from tiletune.backends.iree.spec import SpecEntry
from tiletune.backends.memory import require_fit
from tiletune.common.errors import InputError
from tiletune.execution.estimates import typical_time
from tiletune.execution.executor import DeviceGroup
from tiletune.execution.runner import Disqualified


@dataclass(frozen=True, kw_only=True)
class WholeModel:
    """`interval` is the 95% interval of the speed-up. Without a gain, the times are equal.

    `not_run` says why the model could not be timed, and `failure` how the spec broke it.
    """

    entries: int
    default_ms: float | None = None
    tuned_ms: float | None = None
    interval: tuple[float, float] | None = None
    not_run: str | None = None
    failure: str | None = None

    @property
    def speedup(self) -> float | None:
        return self.default_ms / self.tuned_ms if self.default_ms and self.tuned_ms else None


def time_whole_model(
    model: Model, entries: Sequence[SpecEntry], devices: DeviceGroup, timeout: float | None
) -> WholeModel:
    result = WholeModel(entries=len(entries))
    if isinstance(model.signature, str):
        return replace(result, not_run=model.signature)
    plain = IreeRecipe(
        module=model.text, target=devices.device.target, compiler=describe_compiler()
    )
    candidates = []
    try:
        for recipe in [plain, replace(plain, entries=tuple(entries))][: 1 + bool(entries)]:
            candidates.append(Candidate(recipe, recipe.build()))
        require_fit(model.signature.buffers, devices.device)
        case = compared_case(model.signature, model.precision)
        baseline = candidates[0].artifact.binary
        load_problem = partial(IreeProblem, model.signature, case, baseline=baseline)
        with contextlib.closing(devices.open_executor(load_problem, timeout)) as executor:
            race = executor.race(candidates, 0).result()
    except CandidateError as error:
        race = Disqualified(len(candidates), error)
    except InputError as error:
        return replace(result, not_run=str(error))
    if isinstance(race, Disqualified):
        return replace(result, **{"failure" if race.number else "not_run": str(race.error)})  # type: ignore[arg-type]
    return replace(
        result,
        default_ms=typical_time(race.baseline_samples or race.winner_samples),
        tuned_ms=typical_time(race.winner_samples),
        interval=race.interval,
    )
