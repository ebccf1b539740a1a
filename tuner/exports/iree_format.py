"""Wins of the iree backend as one tuning spec, proved to apply before it is written."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree import compiler
from tiletune.backends.iree.backend import BACKEND
from tiletune.backends.iree.model import read_model
from tiletune.backends.iree.program import IreeProgram
from tiletune.backends.iree.readback import read_dispatches, why_not_applied
from tiletune.backends.iree.spec import SpecEntry, render_spec
from tiletune.common.errors import InputError, NoResultError
from tiletune.db.queries import find_best
from tiletune.db.records import Setup
from tiletune.exports.request import Export, ExportRequest, exportable_winners
from tiletune.exports.selectors import fitter_for
from tiletune.selectors.record import TrackRecord
from tiletune.selectors.tree import leaf_of
from tiletune.spaces.config import format_config, is_compilers_choice
from tiletune.spaces.iree.targets import compiled_target
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.targets import Target
from tiletune.workloads.loading import rebuild_workload


@dataclass(frozen=True)
class _Planned:
    """`module` is what the entry must apply to."""

    entry: SpecEntry
    module: str


def render(request: ExportRequest) -> Export:
    request, target = _narrowed(request)
    notes: list[str] = []
    planned: dict[str, _Planned] = {}
    for each in (_fitted if request.apply_to else _winners)(request, notes):
        if planned.setdefault(each.entry.name, each) is not each:
            notes.append(f"Left out {each.entry.comments[0]}: another entry matches the same op.")
    if not planned:
        raise NoResultError("\n".join(["Nothing beats the compiler's own choice.", *notes]))
    entries = [planned[name].entry for name in sorted(planned)]
    flags = [
        *compiler.target_flags(target),
        compiler.spec_flag(target, request.output or "spec.mlir"),
    ]
    text = render_spec(entries, [f"Target: {target.name}"])
    _prove(text, list(planned.values()), target)
    usage = (
        f"Each entry was proved to apply. Use: iree-compile MODEL {shlex.join(flags)} -o OUT.vmfb"
    )
    if not compiler.is_tested(compiler.compiler_version()):
        notes.append(f"The compiler is {compiler.describe_compiler()}.")
    return Export(text, len(entries), (*notes, usage))


def _narrowed(request: ExportRequest) -> tuple[ExportRequest, Target]:
    wanted = request.selection.backend
    selection = replace(request.selection, backend="iree")
    found = find_best(request.database, selection)
    if not found or (wanted and wanted.lower() != "iree"):
        raise NoResultError(
            "No result of the iree backend matches, and another backend's times say nothing of "
            "an IREE config. Run `tiletune tune` with --backend iree."
        )
    targets = {each.setup.target.name for each in found}
    if len(targets) > 1:
        raise InputError(
            f"A spec is for one target. Choose --target from: {', '.join(sorted(targets))}."
        )
    return replace(request, selection=selection), compiled_target(found[0].setup.target)


def _program(setup: Setup, shape: Shape | None = None) -> IreeProgram:
    workload = rebuild_workload(setup, shape=shape)
    return cast(IreeProgram, BACKEND.program(workload, setup.target, None))


def _winners(request: ExportRequest, notes: list[str]) -> Iterator[_Planned]:
    winners, objections = exportable_winners(request)
    notes += objections
    # A model's dispatch was timed with what is fused to it, and so has the better evidence.
    for best in sorted(
        winners, key=lambda each: (not each.setup.origin, each.stale, -each.setup_id)
    ):
        setup, verdict = best.setup, best.verdict
        if is_compilers_choice(verdict.best_config):
            notes.append(f"Left out {setup.problem}: nothing beats the compiler's own choice.")
            continue
        try:
            program = _program(setup)
            entry = program.spec_entry(verdict.best_config)
            module = read_model(Path(setup.origin)).text if setup.origin else program.module
        except InputError as error:
            notes.append(f"Left out {setup.problem}: {error}")
            continue
        gain = "the compiler's own choice fails"
        if verdict.speedup and verdict.interval:
            low, high = verdict.interval
            gain = f"{verdict.speedup:.2f}x the default (95% interval {low:.2f} to {high:.2f})"
        comments = (
            str(setup),
            f"{verdict.best_ms:.4g} ms, {gain}, with {setup.compiler.partition(' --')[0]}",
            format_config(verdict.best_config),
        )
        yield _Planned(replace(entry, comments=comments), module)


def _fitted(request: ExportRequest, notes: list[str]) -> Iterator[_Planned]:
    fitter = fitter_for(request)
    served = set()
    families, left_out = fitter.families(request.selection)
    notes += left_out
    for family in families:
        setup = family.setup
        shapes = [each for each in request.apply_to if len(each) == len(setup.problem.shape)]
        if setup.origin or not shapes:
            continue
        selector, objections = fitter.exportable(family)
        notes += objections
        record = TrackRecord(request.database, family, [each.config for each in selector.configs])
        served.update(shapes)
        for shape in shapes:
            program, problem = _program(setup, shape), replace(setup.problem, shape=shape)
            order = (selector.configs[each].config for each in leaf_of(selector.tree, shape).order)
            trusted = (each for each in order if record.allows(each, shape))
            config = next(
                (c for c in trusted if is_compilers_choice(c) or c in program.space), None
            )
            if config is None or is_compilers_choice(config):
                notes.append(f"Left out {problem}: the defaults keep the compiler's own choice.")
                continue
            timed = "timed" if list(shape) in selector.shapes else "not timed"
            source = f"Chosen by the defaults of {len(selector.shapes)} shapes; {timed} at this one"
            comments = (str(replace(setup, problem=problem)), source, format_config(config))
            yield _Planned(replace(program.spec_entry(config), comments=comments), program.module)
    for shape in (each for each in request.apply_to if each not in served):
        raise InputError(f"No operation with results takes the shape {format_shape(shape)}.")


def _prove(spec: str, planned: Sequence[_Planned], target: Target) -> None:
    """Compiles with the whole spec, as it is written, since one entry could shadow another."""
    for module in dict.fromkeys(each.module for each in planned):
        try:
            dispatches = read_dispatches(
                compiler.compile_module(module, target, spec=spec).configured
            )
        except CandidateError as error:
            raise NoResultError(
                f"The spec does not compile, and was not written.\n{error.log}"
            ) from None
        for each in (each for each in planned if each.module == module):
            if reason := why_not_applied(each.entry, dispatches):
                raise NoResultError(f"The spec was not written. {reason}")
