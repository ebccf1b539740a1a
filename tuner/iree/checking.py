"""Finds out which entries of a spec still apply, whether it builds, and whether it still gains."""

import logging
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree import compiler
from tiletune.backends.iree.flags import read_flags
from tiletune.backends.iree.kept_spec import MAX_SPEC_MIB
from tiletune.backends.iree.model.arguments import TensorLike
from tiletune.backends.iree.model.reading import Lowered, compiler_message, model_source
from tiletune.backends.iree.readback import Dispatch, read_dispatches, why_not_applied
from tiletune.backends.iree.spec import (
    FLAGS_LABEL,
    KEPT_ENTRY_POINT,
    RANGE_PREFIX,
    TARGET_LABEL,
    SpecEntry,
    read_entries,
    render_spec,
)
from tiletune.common.display import Shown
from tiletune.common.errors import InputError, NoResultError, UnavailableError
from tiletune.common.user_files import read_text
from tiletune.execution.devices import DeviceRequest, discover, select_devices
from tiletune.execution.executor import DeviceGroup
from tiletune.execution.groups import local_group
from tiletune.execution.kept_processes import end_kept_processes
from tiletune.iree.entry_times import EntryTime, EntryTimer
from tiletune.iree.examples import Example, read_examples
from tiletune.iree.listing import target_or_this_machines
from tiletune.iree.runs import read_for_target
from tiletune.spaces.iree.targets import compiled_target
from tiletune.spaces.targets import Target

log = logging.getLogger("tiletune")

_PAIR = re.compile(r"@([\w$.]+)\s*->\s*@([\w$.]+)")
_PAIRS = re.compile(rf"{_PAIR.pattern}(\s*,\s*{_PAIR.pattern})*")
_SHOWN_ERRORS = 3
_OUTSIDE = "No dispatch has its target, its form and a shape in its range."
_NO_CHANGE = "It changes no dispatch."


@dataclass(frozen=True)
class EntryCheck:
    """`reason` says why it does not apply. A range `may_miss` a model that has no such shape."""

    name: str
    dispatches: tuple[str, ...]
    reason: str | None
    may_miss: bool = False
    times: tuple[EntryTime, ...] = ()

    @property
    def applies(self) -> bool:
        return self.reason is None

    @property
    def ok(self) -> bool:
        return (self.applies or self.may_miss) and all(each.ok for each in self.times)


@dataclass(frozen=True, kw_only=True)
class SpecCheck(Shown):
    """`written_for` is the compiler that the spec names. `flag` makes `iree-compile` use it.

    `flags` are those that it was checked under, and `written_under` those that it names.
    """

    entries: tuple[EntryCheck, ...]
    target: str
    compiler: str
    written_for: str | None
    flag: str
    flags: tuple[str, ...] = ()
    written_under: tuple[str, ...] = ()
    timed_on: str | None = None

    @property
    def ok(self) -> bool:
        """A spec of ranges that all miss does nothing, which is a failure too."""
        is_idle = self.entries and not any(each.applies for each in self.entries)
        return not is_idle and all(each.ok for each in self.entries)

    @property
    def is_for_another_compiler(self) -> bool:
        return self.written_for not in (None, f"iree-compile {compiler.compiler_version()}")


@dataclass(frozen=True)
class _Builds:
    model: Path | Example
    spec: Path
    target: Target
    flags: Sequence[str]

    @cached_property
    def _source(self) -> str | bytes:
        model = self.model
        return model_source(model) if isinstance(model, Path) else model.program(self.target).module

    def configured(self, spec: str | None, *, in_full: bool = False) -> list[Dispatch]:
        """A config that the compiler accepts can still fail in code generation."""
        try:
            result = compiler.compile_module(
                self._source,
                self.target,
                spec=spec,
                flags=self.flags,
                configure_only=not in_full,
                threads=True,
            )
        except CandidateError as error:
            if spec is None:
                raise compiler_message(error, Path(str(self.model))) from None
            # The model may not build without the spec either.
            self.configured(None, in_full=in_full)
            output = error.log.replace(compiler.SPEC_NAME, str(self.spec))
            under = f"the flags {shlex.join(self.flags)}" if self.flags else "the default flags"
            errors = [line for line in output.splitlines() if "error: " in line][:_SHOWN_ERRORS]
            cause = "\n".join(errors or [output]).replace(compiler.INPUT_NAME, str(self.model))
            raise NoResultError(
                f"The compiler rejects {self.spec}: it breaks the build of {self.model} for "
                f"{self.target.name}, under {under}.\n{cause.strip()}"
            ) from None
        return read_dispatches(result.configured)


def dispatches_configured_by(kept: str, spec: Path | None, model: Lowered) -> frozenset[str]:
    """`kept` is what `kept_sequences` has made of the user's `spec`."""
    if not spec:
        return frozenset()
    builds, text = _Builds(model.path, spec, model.target, model.flags), render_spec((), kept=kept)
    found = _changed(builds.configured(None), builds.configured(text, in_full=True))
    if not found:
        log.warning("%s changes no dispatch of this model, under these flags.", spec)
    return frozenset(found)


def _changed(before: Sequence[Dispatch], after: Sequence[Dispatch]) -> tuple[str, ...]:
    plain = {each.configs for each in before}
    return tuple(each.name for each in after if each.configs not in plain)


def check_spec(
    spec: str | os.PathLike[str],
    model: str | os.PathLike[str] | None = None,
    *,
    target: str | None = None,
    iree_flags: Sequence[str] | None = None,
    time: bool = False,
    device: DeviceRequest = None,
    inputs: Sequence[TensorLike] = (),
) -> SpecCheck:
    """Compiles a model with an IREE tuning spec, and reads back from the IR what each entry did.

    It takes other tools' specs too. With no model, tiletune's entries for operations are checked
    at the examples that they name. `target` defaults to the one that the spec names, or else to
    this machine's, and `iree_flags` to those that it names. Raises NoResultError if the spec breaks
    the build.

    With `time`, each entry is also raced against no spec on `device`, and its outputs are checked.
    `inputs` then give a dynamic model's sizes, as for `tune_model`.
    """
    if not time and (device is not None or inputs):
        raise InputError("A device and inputs are only for timing. Add --time.")
    text = read_text(Path(spec), max_mib=MAX_SPEC_MIB)
    code = re.sub(r"//.*", "", text)
    if "transform.named_sequence" not in code:
        raise InputError(f"{spec} is no tuning spec: it has no `transform.named_sequence`.")
    chosen = target_or_this_machines(target or _labelled(text, TARGET_LABEL))
    if not target and chosen.family == "cpu" and "#iree_gpu." in code and "#iree_cpu." not in code:
        raise InputError(f"{spec} is for a GPU. Name it with --target, such as gfx942 or sm_80.")
    if _labelled(text, TARGET_LABEL) not in ("", compiled_target(chosen).name):
        tuned_for = _labelled(text, TARGET_LABEL)
        log.warning("%s was tuned for %s, and not for %s.", spec, tuned_for, chosen.name)
    written_under = read_flags([_labelled(text, FLAGS_LABEL)], chosen)
    checked = written_under if iree_flags is None else read_flags(iree_flags, chosen)
    devices = _devices_for(chosen, device) if time else None
    timer = EntryTimer(text, compiled_target(devices.device.target), devices) if devices else None
    ours = {each.name: each for each in read_entries(text).values()}
    try:
        if model is None:
            entries = list(_at_examples(text, ours, Path(spec), chosen, checked, timer))
        else:
            entries = _in_model(text, code, ours, _Builds(Path(model), Path(spec), chosen, checked))
            if timer:
                read, _ = read_for_target(Path(model), timer.target, checked, inputs=inputs)
                entries = [
                    replace(e, times=(*timer.in_model(read, e.dispatches),)) for e in entries
                ]
    finally:
        end_kept_processes()
    written_for = re.search(r"Written by tiletune for (iree-compile \S+?)\.?\s", text)
    return SpecCheck(
        entries=tuple(entries),
        target=chosen.name,
        compiler=compiler.describe_compiler(),
        written_for=written_for and written_for[1],
        flag=compiler.spec_flag(chosen, os.fspath(spec)),
        flags=checked,
        written_under=written_under,
        timed_on=timer.device_label if timer else None,
    )


def _devices_for(target: Target, request: DeviceRequest) -> DeviceGroup:
    name, found = compiled_target(target).name, discover(["iree"]).devices
    if not (able := [each for each in found if compiled_target(each.target).name == name]):
        raise UnavailableError(
            f"Timing needs a device of the target {name}, and `tiletune devices` lists none."
        )
    return local_group(select_devices(able, request, None)[:1])


def _in_model(
    text: str, code: str, ours: Mapping[str, SpecEntry], builds: _Builds
) -> list[EntryCheck]:
    dispatches = builds.configured(text, in_full=True)
    checks = []
    for name, entry in ours.items():
        matched = tuple(each.name for each in dispatches if each.is_matched_by(entry))
        may_miss = name.startswith(RANGE_PREFIX) and not matched
        reason = _OUTSIDE if may_miss else why_not_applied(entry, dispatches)
        checks.append(EntryCheck(name, matched, reason, may_miss))
    marked = {name for each in checks for name in each.dispatches}
    unmarked = [each for each in dispatches if each.name not in marked]
    return [*_by_difference(code, builds, unmarked), *checks]


def _at_examples(
    text: str,
    ours: Mapping[str, SpecEntry],
    spec: Path,
    target: Target,
    flags: Sequence[str],
    timer: EntryTimer | None,
) -> Iterator[EntryCheck]:
    examples = read_examples(text)
    if KEPT_ENTRY_POINT in text or not (ours and all(map(examples.get, ours))):
        raise InputError(f"Not every entry of {spec} names an example. Give the model after it.")
    for name, entry in ours.items():
        reasons = (
            f"At {each}: {reason}"
            for each in examples[name]
            if (
                reason := why_not_applied(
                    entry, _Builds(each, spec, target, flags).configured(text, in_full=not timer)
                )
            )
        )
        check = EntryCheck(name, tuple(map(str, examples[name])), next(reasons, None))
        if timer and check.applies:
            check = replace(check, times=(*timer.at_examples(examples[name], flags),))
        yield check


def _labelled(spec: str, label: str) -> str:
    found = re.search(rf"^// {label}(.*)", spec, re.MULTILINE)
    return found[1].strip() if found else ""


def _by_difference(
    code: str, builds: _Builds, unmarked: Sequence[Dispatch]
) -> Iterator[EntryCheck]:
    """Another tool's entries leave no mark, so they are added one by one to see what changes."""
    ours = read_entries(code)
    lists = list(_PAIRS.finditer(code))
    foreign = [e for e in lists if any(action not in ours for _, action in _PAIR.findall(e[0]))]
    has_kept_part = KEPT_ENTRY_POINT in code and len(lists) <= bool(ours)
    is_empty = not lists and "tiletune_spec" in code
    if len(foreign) == 1:
        (pairs,) = foreign
        before, names = builds.configured(None), {each.name for each in unmarked}
        for pair in (each for each in _PAIR.finditer(pairs[0]) if each[2] not in ours):
            after = builds.configured(code[: pairs.start() + pair.end()] + code[pairs.end() :])
            changed = tuple(name for name in _changed(before, after) if name in names)
            yield EntryCheck(pair[1], changed, None if changed else _NO_CHANGE)
            before = after
    elif foreign or has_kept_part or not (ours or is_empty):
        # Without one list of entries, the spec counts as a whole.
        changed = _changed(builds.configured(None), unmarked)
        yield EntryCheck("__kernel_config", changed, None if changed else _NO_CHANGE)
