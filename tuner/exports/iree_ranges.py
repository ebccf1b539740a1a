"""Turns the selectors of operations into ranges, and keeps those for later exports."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tiletune.backends.iree.limits import ask_compiler
from tiletune.backends.iree.operations import is_builtin
from tiletune.backends.iree.spec import SpecEntry
from tiletune.common.errors import InputError, NoResultError
from tiletune.common.hashing import fingerprint
from tiletune.db.queries import config_losses
from tiletune.db.selectors import find_selector, store_selector
from tiletune.execution.kept_processes import end_kept_processes
from tiletune.exports.request import ExportRequest
from tiletune.exports.selectors import fitter_for
from tiletune.iree.examples import Example
from tiletune.iree.listing import target_or_this_machines
from tiletune.iree.ranges.finding import race_ranges, recorded_ranges
from tiletune.iree.ranges.forms import Forms, forms_of
from tiletune.iree.ranges.results import FittedRanges
from tiletune.selectors.families import Family
from tiletune.selectors.fitting import Fitter
from tiletune.selectors.record import TrackRecord
from tiletune.spaces.config import Config, format_config, is_compilers_choice
from tiletune.spaces.objective import LEAST_TIME
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Problem

log = logging.getLogger("tiletune")

_NEEDS_A_SWEEP = (
    "Ranges need a sweep of an operation, or a table with the columns workload, dtype and shape. "
    "Try: tiletune tune matmul --backend iree --shape '64..512*8x256..2048*8x256..2048*8'"
)


def ranged_entries(
    request: ExportRequest, notes: list[str]
) -> tuple[list[tuple[SpecEntry, Example]], Target]:
    """In the order in which they must match. Notes give each range, and the spec's score."""
    fitter = fitter_for(request)
    families, target = _sweeps(request, fitter, notes)
    entries: list[tuple[SpecEntry, Example]] = []
    all_forms = forms_of([_problem(each) for each in families], target)
    for family, forms in zip(families, all_forms, strict=True):
        if not forms:
            notes.append(f"Left out {family}: another sweep is of the same op. Filters pick one.")
            continue
        configs = _sound_configs(fitter, family, forms[0], notes)
        # A recording says nothing of any form but its own.
        for each in forms[:1] if family.setup.is_recorded else forms:
            fitted = _fitted(fitter, family, each, configs)
            entries += fitted.entries(each, _source(family))
            notes += _described(fitted, each, family, is_borrowed=each is not forms[0])
    return entries, target


def _sound_configs(fitter: Fitter, family: Family, forms: Forms, notes: list[str]) -> list[Config]:
    """Those of the selector that are legal at some swept shape, and have failed at none."""
    selector, _ = fitter.exportable(family)
    configs = [each.config for each in selector.configs if not is_compilers_choice(each.config)]
    record, sound = TrackRecord(fitter.database, family, configs), []
    for config in configs:
        reasons = [forms.why_illegal(config, each.setup.problem.shape) for each in family.winners]
        if failures := record.failures(config):
            setup, status = failures[0]
            notes.append(
                f"Gave up {format_config(config)}. It ended in {status} at {setup.problem}."
            )
        elif all(reasons):
            notes.append(f"Gave up {format_config(config)}. {reasons[-1]}")
        else:
            sound.append(config)
    return sound


def _problem(family: Family) -> Problem:
    """Raises InputError unless it is one of the backend's operations."""
    problem = family.setup.problem
    if not problem.dtype:
        raise InputError("its table has no column `dtype`.")
    operation = make_operation(problem.workload, problem.shape, problem.dtype, problem.options)
    if not is_builtin(operation):
        raise InputError("it is no operation of the iree backend.")
    return operation.problem


def _sweeps(
    request: ExportRequest, fitter: Fitter, notes: list[str]
) -> tuple[list[Family], Target]:
    """Those that were measured; or else recordings, whose target only the user can name."""
    selection = request.selection
    for backend, target in (("iree", selection.target), ("replay", None)):
        if (selection.backend or backend).lower() != backend:
            continue
        found, left_out = fitter.families(replace(selection, backend=backend, target=target))
        notes += left_out
        if families := list(_usable(found, notes)):
            break
    else:
        raise NoResultError("\n".join([_NEEDS_A_SWEEP, *notes]))
    if families[0].setup.is_recorded:
        if not selection.target:
            raise InputError(
                f"{families[0]} is a recording. Name its target, as in --target gfx942."
            )
        return families, ask_compiler(target_or_this_machines(selection.target))
    if len(targets := {each.setup.target.name for each in families}) > 1:
        raise InputError(
            f"A spec is for one target. Choose --target from: {', '.join(sorted(targets))}."
        )
    return families, ask_compiler(families[0].setup.target)


def _usable(families: Sequence[Family], notes: list[str]) -> Iterator[Family]:
    models = {each.setup.origin for each in families if not each.setup.is_recorded} - {""}
    notes += [f"Left out {each}: ranges come from sweeps of operations." for each in sorted(models)]
    for family in (each for each in families if each.setup.origin not in models):
        try:
            _problem(family)
            if family.objective != LEAST_TIME:
                raise InputError(f"it was tuned for {family.objective}, and ranges go by time.")
            if len(family.winners) == 1:
                raise InputError("a range lies between tuned shapes, and it has only one.")
        except InputError as error:
            notes.append(f"Left out {family}: {error}")
        else:
            yield family


def _fitted(fitter: Fitter, family: Family, forms: Forms, configs: list[Config]) -> FittedRanges:
    basis = fingerprint(
        "ranges", family.basis, configs, str(forms), forms.adds_batch, forms.target.name
    )
    if (stored := find_selector(fitter.database, basis)) is not None:
        return FittedRanges.model_validate(stored)
    by_shape = {each.setup.problem.shape: each.setup_id for each in family.winners}
    if family.setup.is_recorded:
        times = {
            shape: config_losses(fitter.database, e, LEAST_TIME) for shape, e in by_shape.items()
        }
        fitted = recorded_ranges(forms, configs, times)
    else:
        log.info(
            "Racing ranges of %s on %s. Later exports need no device.", forms, family.setup.device
        )
        try:
            with fitter.devices(
                forms.example(forms.problem.shape, 0, False).operation, family
            ) as devices:
                fitted = race_ranges(forms, configs, list(by_shape), devices)
        finally:
            end_kept_processes()
    if not fitted.is_noisy:
        store_selector(fitter.database, basis, fitted.model_dump(mode="json"))
    return fitted


def _source(family: Family) -> str:
    setup, count = family.setup, len(family.winners)
    if setup.is_recorded:
        return f"From times recorded at {count} shapes on {setup.device}; built, but never run"
    return f"From a sweep of {count} shapes; raced on {setup.device} ({setup.device_kind} times)"


def _described(
    fitted: FittedRanges, forms: Forms, family: Family, *, is_borrowed: bool
) -> Iterator[str]:
    yield from (f"Gave up a config: {each}" for each in fitted.failures)
    if fitted.is_noisy:
        yield (
            f"The times of {forms} were too noisy to show many gains, so its ranges are narrower "
            "than they could be. The next export races them again: run it on a quiet machine."
        )
    if not fitted.ranges:
        advice = " Sweep this form itself." if is_borrowed else " Sweep with a larger --budget."
        advice *= not family.setup.is_recorded
        yield f"No range for {forms}: no config passes and gains across one.{advice}"
        return
    batches = f", also in batches of {forms.batches[-1]}" * forms.adds_batch
    yield f"Ranges of {forms}{batches}. {_source(family)}."
    yield from (f"  {each}" for each in fitted.ranges)
    yield from filter(None, [fitted.score])
