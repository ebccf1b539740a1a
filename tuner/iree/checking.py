"""Finds out which entries of a spec still apply to a model."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree import compiler
from tiletune.backends.iree.model import MAX_FILE_MIB, compiler_message
from tiletune.backends.iree.readback import Dispatch, read_dispatches, why_not_applied
from tiletune.backends.iree.spec import read_entries
from tiletune.common.errors import InputError, NoResultError
from tiletune.common.user_files import read_text
from tiletune.execution.devices import discover, select_devices
from tiletune.spaces.targets import Target, find_target

_MAX_SPEC_MIB = 64
_PAIR = r"@([\w$.]+)\s*->\s*@[\w$.]+"
_PAIRS = re.compile(rf"{_PAIR}(\s*,\s*{_PAIR})*")


@dataclass(frozen=True)
class EntryCheck:
    """`reason` says why it does not apply."""

    name: str
    dispatches: tuple[str, ...]
    reason: str | None

    @property
    def applies(self) -> bool:
        return self.reason is None


@dataclass(frozen=True, kw_only=True)
class SpecCheck:
    """`written_for` is the compiler that the spec names. `flag` makes `iree-compile` use it."""

    entries: tuple[EntryCheck, ...]
    target: str
    compiler: str
    written_for: str | None
    flag: str


def check_spec_file(
    spec: str | os.PathLike[str], model: str | os.PathLike[str], target: str | None
) -> SpecCheck:
    text = read_text(Path(spec), max_mib=_MAX_SPEC_MIB)
    module = read_text(Path(model), max_mib=MAX_FILE_MIB)
    chosen = _target(text, target)

    def configured(spec_text: str | None) -> list[Dispatch]:
        try:
            result = compiler.compile_module(module, chosen, spec=spec_text, configure_only=True)
        except CandidateError as error:
            if spec_text is None:
                raise compiler_message(error, Path(model)) from None
            log = error.log.replace(compiler.SPEC_NAME, str(spec)).replace(
                compiler.INPUT_NAME, str(model)
            )
            raise NoResultError(f"The compiler rejects {spec}.\n{log.strip()}") from None
        return read_dispatches(result.configured)

    code = re.sub(r"//.*", "", text)
    pairs = _PAIRS.search(code)
    if not pairs:
        raise InputError(f"{spec} is no tuning spec: it has no `@matcher -> @action` entries.")
    plain = configured(None)
    entries = read_entries(text)
    if [f"match_{each.name}" for each in entries] == re.findall(_PAIR, pairs[0]):
        dispatches = configured(text)
        checks = [
            EntryCheck(
                each.name,
                tuple(d.name for d in dispatches if d.is_matched_by(each)),
                why_not_applied(each, dispatches),
            )
            for each in entries
        ]
    else:
        checks = _by_difference(code, pairs, plain, configured)
    written_for = re.search(r"Written by tiletune for (iree-compile \S+?)\.?\s", text)
    return SpecCheck(
        entries=tuple(checks),
        target=chosen.name,
        compiler=compiler.describe_compiler(),
        written_for=written_for and written_for[1],
        flag=compiler.spec_flag(chosen, os.fspath(spec)),
    )


def _target(spec: str, given: str | None) -> Target:
    named = re.search(r"^// Target: (\w+)", spec, re.MULTILINE)
    if name := given or (named and named[1]):
        return find_target(name)
    compiler.find_tool()
    return select_devices(discover(["iree"]).devices, None, None)[0].target


def _by_difference(
    code: str,
    pairs: re.Match[str],
    before: Sequence[Dispatch],
    configured: Callable[[str], list[Dispatch]],
) -> list[EntryCheck]:
    """Another tool's entries leave no mark, so they are added one by one to see what changes."""
    checks = []
    for pair in re.finditer(_PAIR, pairs[0]):
        after = configured(code[: pairs.start() + pair.end()] + code[pairs.end() :])
        changed = tuple(each.name for each in after if each not in before)
        checks.append(EntryCheck(pair[1], changed, None if changed else "It changes no dispatch."))
        before = after
    return checks
