"""Judges the default build by the user's expected outputs, and so sets the bar for other builds."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree.calls import FunctionCall
from tiletune.common.errors import NoResultError
from tiletune.iree.builds import ModelBuilder
from tiletune.iree.runs import ModelRun
from tiletune.iree.tolerances import ModelTolerance
from tiletune.spaces.deviations import Deviation
from tiletune.spaces.outcomes import Status
from tiletune.spaces.verification import Case

log = logging.getLogger("tiletune")


def judge_default(
    builder: ModelBuilder, runs: Sequence[ModelRun], tolerance: ModelTolerance
) -> list[ModelRun]:
    """No config mends a model that the compiler gets wrong, so this comes before any tuning.

    Returns the runs with the default build's errors. Where that is itself a little off, they hold
    other builds to those errors.
    """
    if not _given(runs):
        return list(runs)
    failure = builder.failure(_given(runs), builder.default)
    if failure and failure.status is not Status.WRONG_RESULT:
        raise NoResultError(f"IREE's default build of the model fails. {failure}")
    runs = [replace(run, default_errors=builder.errors(run, builder.default)) for run in runs]
    errors = _largest_errors(runs)
    outputs = {each.name: each for each in _given(runs)[0].calls[0].signature.results}
    found = [(outputs[name], each) for name, each in errors.items()]
    if failure:
        is_off = tolerance.share is None and all(tolerance.is_a_little_off(*e) for e in found)
    else:
        # A wide tolerance that lets the default build pass must not let worse builds pass too.
        is_wide = tolerance.share is not None or tolerance.quantizes
        is_off = is_wide and not all(tolerance.is_float_rounding(*each) for each in found)
    if is_off:
        runs = [_held_to(run, errors, tolerance) for run in runs]
        failure = builder.failure(_given(runs), builder.default)
    if failure:
        raise _refusal(failure, errors)
    if is_off:
        log.warning(
            "IREE's default build is itself a little off the expected outputs (%s). A tuned build "
            "must be no further off.",
            Deviation.largest(errors.values()),
        )
    return runs


def _given(runs: Sequence[ModelRun]) -> list[ModelRun]:
    return [replace(run, calls=run.calls[:1]) for run in runs if run.has_expected_outputs]


def _largest_errors(runs: Sequence[ModelRun]) -> dict[str, Deviation]:
    """Over all sets of inputs, since it is chance on which of them a value rounds the other way."""
    by_output = defaultdict(list)
    for run in runs:
        for name, each in run.default_errors.items():
            by_output[name].append(each)
    return {name: Deviation.largest(each) for name, each in by_output.items()}


def _held_to(run: ModelRun, errors: Mapping[str, Deviation], tolerance: ModelTolerance) -> ModelRun:
    def held(call: FunctionCall) -> FunctionCall:
        expected, compared = dict(call.case.expected), dict(call.case.compared)
        for output in (each for each in call.signature.results if each.name in errors):
            name = output.name
            limits = tolerance.no_further_off(output, errors[name], against_default=not expected)
            if expected:
                expected[name] = limits.around(expected[name].values)
            else:
                compared[name] = limits
        return replace(call, case=Case(call.case.inputs, expected, compared))

    return replace(run, calls=tuple(map(held, run.calls))) if run.has_expected_outputs else run


def _refusal(failure: CandidateError, errors: Mapping[str, Deviation]) -> NoResultError:
    lines = [f"IREE's default build does not give the expected outputs. {failure.log}"]
    lines += [f"  {name}: {each}" for name, each in errors.items()]
    mismatch = failure.mismatch
    if mismatch and mismatch.kind == "values" and mismatch.output in errors:
        passing = Deviation.largest(errors.values()).passing_tolerance
        lines.append(f"If that is rounding, --tolerance {passing} would pass.")
    else:
        lines.append("No --tolerance would pass: it allows only for the rounding of floats.")
    lines.append("Without --expected-output, builds are compared with the default one.")
    return NoResultError("\n".join(lines))
