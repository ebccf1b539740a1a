"""Wins of the iree backend as one tuning spec, proved to apply before it is written."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree import compiler
from tiletune.backends.iree.backend import BACKEND
from tiletune.backends.iree.flags import names_a_spec, read_flags
from tiletune.backends.iree.model.files import ONNX_OPSET, is_onnx
from tiletune.backends.iree.model.reading import model_source
from tiletune.backends.iree.program import IreeProgram
from tiletune.backends.iree.readback import read_dispatches, require_applied
from tiletune.backends.iree.spec import FLAGS_LABEL, TARGET_LABEL, SpecEntry, render_spec
from tiletune.backends.iree.target_check import target_check
from tiletune.common.errors import InputError, NoResultError
from tiletune.common.user_files import MODEL_SUFFIXES, read_bytes
from tiletune.db.queries import Selection, find_best
from tiletune.db.records import Setup
from tiletune.exports.iree_builds import SpecBasis, chosen_build
from tiletune.exports.iree_ranges import ranged_entries
from tiletune.exports.request import Export, ExportRequest, exportable_winners
from tiletune.exports.selectors import fitter_for
from tiletune.iree.examples import Example
from tiletune.selectors.changes import State
from tiletune.selectors.record import TrackRecord
from tiletune.selectors.tree import leaf_of
from tiletune.spaces.config import format_config, is_compilers_choice
from tiletune.spaces.iree.targets import compiled_target
from tiletune.spaces.objective import LEAST_TIME
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.targets import Target
from tiletune.workloads.loading import rebuild_workload

_LISTING = "`tiletune best` lists what was tuned."
_NONE_FASTER = "nothing beats the compiler's own choice."
_NONE_TRIED = "no config was timed against the compiler's own choice. Tune with a larger --budget."


@dataclass(frozen=True)
class _Planned:
    """`module` is what the entry must apply to: a model's file, or an operation's text."""

    entry: SpecEntry
    module: Path | str


def render(request: ExportRequest) -> Export:
    notes: list[str] = []
    planned, build, target = (_ranged if request.ranges else _exact)(request, notes)
    if not (planned or build.kept or build.has_searched_flags):
        raise NoResultError("\n".join(["There is no winner to put in a spec.", *notes]))
    header = [TARGET_LABEL + target.name]
    header += [FLAGS_LABEL + shlex.join(build.flags)] if build.flags else []
    try:
        on_target = target_check(target, build.flags)
        text = render_spec([each.entry for each in planned], header, build.kept, on_target)
        _prove(text, planned, build, target)
    except CandidateError as error:
        raise NoResultError(f"The spec was not written. {error}") from None
    if not compiler.is_tested(compiler.compiler_version()):
        notes.append(f"The compiler is {compiler.describe_compiler()}.")
    flags = [*compiler.target_flags(target, build.flags), *build.flags, compiler.ONE_THREAD]
    for path in filter(is_onnx, build.models):
        notes.append(
            f"Make MODEL with: iree-import-onnx {shlex.quote(str(path))} --opset-version "
            f"{ONNX_OPSET} -o model.mlir"
        )
    files = {}
    if request.output:
        flag_file = f"{request.output.removesuffix('.mlir')}.flags"
        files[flag_file] = _flag_file(Path(flag_file), flags, Path(request.output), target)
        notes.append(
            f"Wrote {flag_file}, for: iree-compile MODEL {shlex.quote(f'@{flag_file}')} -o OUT.vmfb"
        )
    if build.kept:
        notes.append("It also holds your own spec, whose entries `tiletune check-spec` lists.")
    line = shlex.join([*flags, compiler.spec_flag(target, request.output or "spec.mlir")])
    proof = "Each tuned entry was proved to apply. " if planned else ""
    usage = f"{proof}Use: iree-compile MODEL {line} -o OUT.vmfb"
    return Export(text, len(planned), (*notes, usage), files)


def _exact(request: ExportRequest, notes: list[str]) -> tuple[list[_Planned], SpecBasis, Target]:
    request, target = _narrowed(request)
    build = chosen_build(request, target)
    notes += build.notes
    offered = _fitted(request, notes) if request.apply_to else _winners(request, build, notes)
    return _without_overlaps(offered, notes), build, target


def _ranged(request: ExportRequest, notes: list[str]) -> tuple[list[_Planned], SpecBasis, Target]:
    entries, target = ranged_entries(request, notes)
    planned = [_Planned(entry, example.program(target).module) for entry, example in entries]
    return planned, SpecBasis(flags=read_flags(request.iree_flags or (), target)), target


def _flag_file(path: Path, flags: Sequence[str], spec: Path, target: Target) -> str:
    """The compiler looks for a relative path in its own folder, and might find another spec."""
    if path.is_file() and not names_a_spec(read_bytes(path, max_mib=1)):
        raise InputError(
            f"The spec's flags would replace {path}, which no export wrote. Give the spec another "
            "name, or move that file."
        )
    applying = compiler.spec_flag(target, str(spec.resolve()))
    return "".join(f"{shlex.quote(each)}\n" for each in (*flags, applying))


def _without_overlaps(offered: Iterable[_Planned], notes: list[str]) -> list[_Planned]:
    """The first entry to match a dispatch configures it. An operation's entry takes any form."""
    planned: list[_Planned] = []
    for each in offered:
        entry = each.entry
        alike = (other.entry for other in planned if other.entry.matcher == entry.matcher)
        taken = {placement.guard for other in alike for placement in other.placements}
        free = tuple(place for place in entry.placements if place.guard not in taken)
        if not free or (taken and isinstance(each.module, str)):
            notes.append(f"Left out {entry.comments[0]}: another entry matches the same op.")
        else:
            planned.append(replace(each, entry=replace(entry, placements=free)))
    return sorted(planned, key=lambda each: (isinstance(each.module, str), each.entry.name))


def _narrowed(request: ExportRequest) -> tuple[ExportRequest, Target]:
    wanted = request.selection.backend
    selection = replace(request.selection, backend="iree")
    found = find_best(request.database, selection)
    if not found and Path(selection.workload or "").suffix.lower() in MODEL_SUFFIXES:
        raise _untuned_model(request)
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


def _untuned_model(request: ExportRequest) -> NoResultError:
    path = Path(request.selection.workload or "")
    namesakes = find_best(request.database, Selection(workload=path.name, backend="iree"))
    others = sorted({each.setup.origin for each in namesakes} - {str(path.resolve())})
    advice = f"It was tuned as {others[0]}: put it back there, or tune it again." if others else ""
    return NoResultError(f"No tuned dispatch of {path} matches. {advice or _LISTING}")


def _program(setup: Setup, shape: Shape | None = None) -> IreeProgram:
    workload = rebuild_workload(setup, shape=shape)
    return cast(IreeProgram, BACKEND.program(workload, setup.target, None))


def _winners(request: ExportRequest, build: SpecBasis, notes: list[str]) -> Iterator[_Planned]:
    if not build.results and build.has_searched_flags:
        return
    winners, objections = exportable_winners(request, build.results)
    notes += objections
    # A model's dispatch was timed with what is fused to it, and so has the better evidence.
    for best in sorted(
        winners, key=lambda each: (not each.setup.origin, each.stale, -each.setup_id)
    ):
        setup, verdict = best.setup, best.verdict
        if is_compilers_choice(verdict.best_config):
            why = _NONE_FASTER if verdict.objective_interval else _NONE_TRIED
            notes.append(f"Left out {setup.problem}: {why}")
            continue
        # An entry is written from today's code, so its trial must show that it built the same.
        if (finding := request.detector.check(best)).state is State.UNCERTAIN:
            notes.append(f"Left out {setup.problem}: {finding.reason}")
            continue
        try:
            program = _program(setup)
            entry = program.spec_entry(verdict.best_config)
        except InputError as error:
            notes.append(f"Left out {setup.problem}: {error}")
            continue
        module = Path(setup.origin) if setup.origin else program.module
        gain = "the compiler's own choice fails"
        if verdict.speedup and verdict.interval:
            low, high = verdict.interval
            gain = f"{verdict.speedup:.2f}x the default (95% interval {low:.2f} to {high:.2f})"
        if not verdict.is_by_time:
            gain = f"the best by {verdict.objective}"
        comments = (
            str(setup),
            f"{verdict.best_ms:.4g} ms, {gain}, with {setup.compiler}",
            format_config(verdict.best_config),
            *([] if setup.origin else [Example.of(setup.problem).comment]),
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
            if family.objective != LEAST_TIME:
                source += f"; for {family.objective}"
            title, example = str(replace(setup, problem=problem)), Example.of(problem)
            comments = (title, source, format_config(config), example.comment)
            yield _Planned(replace(program.spec_entry(config), comments=comments), program.module)
    for shape in (each for each in request.apply_to if each not in served):
        raise InputError(f"No operation with results takes the shape {format_shape(shape)}.")


def _prove(spec: str, planned: Sequence[_Planned], build: SpecBasis, target: Target) -> None:
    """Compiles with the whole spec, as it is written, since one entry could shadow another."""
    modules = [each.module for each in planned] or list(build.models)
    for module in dict.fromkeys(modules):
        source = model_source(module) if isinstance(module, Path) else module
        result = compiler.compile_module(source, target, spec=spec, flags=build.flags)
        entries = (each.entry for each in planned if each.module == module)
        require_applied(entries, read_dispatches(result.configured))
