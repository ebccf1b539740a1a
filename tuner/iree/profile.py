"""Finds each dispatch's share of a model's time, by timing all of them in turn in one module."""

import contextlib
import logging
from collections.abc import Sequence
from functools import partial

from tiletune.backends.interface import Candidate, CandidateError
from tiletune.backends.iree.calls import FunctionCall
from tiletune.backends.iree.compiler import describe_build
from tiletune.backends.iree.loaded import IreeProblem
from tiletune.backends.iree.model.isolated import (
    compared_case,
    module_flags,
    module_text,
    signature_of,
)
from tiletune.backends.iree.model.reading import Model
from tiletune.backends.iree.model.sizes import ASSUMED_SIZES
from tiletune.backends.iree.recipe import IreeRecipe
from tiletune.backends.memory import require_fit
from tiletune.common.errors import InputError
from tiletune.execution.executor import DeviceGroup
from tiletune.iree.builds import SO_SHORT_MS
from tiletune.spaces.verification import Case

log = logging.getLogger("tiletune")

# A call costs tens of microseconds, which would make short dispatches look longer than they are.
_CPU_REPEATS, _GPU_REPEATS = 4, 32


def time_shares(model: Model, devices: DeviceGroup, timeout: float | None) -> dict[str, float]:
    """By name, under the compiler's own choices, at the first sizes that were given.

    It leaves out dispatches that cannot run by themselves, and is empty if any other fails.
    """
    timed = [e for e in model.executables if e.sites and ASSUMED_SIZES not in e.sites]
    if len(timed) < 2:
        return {each.name: 1.0 for each in timed}
    plan = {f"dispatch{n}": {n: next(iter(each.sites.values()))} for n, each in enumerate(timed)}
    signatures = [signature_of(name, sites) for name, sites in plan.items()]
    target, flags = devices.device.target, module_flags(model.lowered.flags)
    recipe = IreeRecipe(
        module=module_text(timed, plan),
        target=target,
        compiler=describe_build(target, flags),
        flags=flags,
        repeats=_CPU_REPEATS if target.family == "cpu" else _GPU_REPEATS,
    )
    try:
        require_fit([each for found in signatures for each in found.buffers], devices.device)
        calls = [
            FunctionCall(
                e, Case(compared_case(e, timed, model.lowered.precision).inputs, {}), e.function
            )
            for e in signatures
        ]
        times = _measure(recipe, calls, devices, timeout)
    except (CandidateError, InputError) as error:
        log.warning("The dispatches cannot be timed together. %s", error)
        return {}
    totals = {each.name: each.calls * ms for each, ms in zip(timed, times, strict=True)}
    return {name: ms / sum(totals.values()) for name, ms in totals.items()}


def _measure(
    recipe: IreeRecipe, calls: Sequence[FunctionCall], devices: DeviceGroup, timeout: float | None
) -> list[float]:
    with contextlib.closing(
        devices.open_executor(partial(IreeProblem, calls), timeout)
    ) as executor:
        artifact = executor.build(recipe).result().outcome
        if isinstance(artifact, CandidateError):
            raise artifact
        measured = executor.measure(Candidate(recipe, artifact), SO_SHORT_MS).result()
    if isinstance(measured.outcome, CandidateError):
        raise measured.outcome
    return [measured.metrics[f"{each.name}_ms"] for each in calls]
