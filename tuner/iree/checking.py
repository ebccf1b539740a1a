"""Finds out which entries of a spec still apply to a model, and whether it still builds."""

import logging
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree import compiler
from tiletune.backends.iree.flags import read_flags
from tiletune.backends.iree.kept_spec import MAX_SPEC_MIB
from tiletune.backends.iree.model.reading import Lowered, compiler_message, model_source
from tiletune.backends.iree.readback import Dispatch, read_dispatches, why_not_applied
from tiletune.backends.iree.spec import (
    FLAGS_LABEL,
    KEPT_ENTRY_POINT,
    TARGET_LABEL,
    read_entries,
    render_spec,
)
from tiletune.common.errors import InputError, NoResultError
from tiletune.common.user_files import read_text
from tiletune.iree.listing import target_or_this_machines
from tiletune.spaces.iree.targets import compiled_target
from tiletune.spaces.targets import Target

log = logging.getLogger("tiletune")

_PAIR = re.compile(r"@([\w$.]+)\s*->\s*@([\w$.]+)")
_PAIRS = re.compile(rf"{_PAIR.pattern}(\s*,\s*{_PAIR.pattern})*")
_SHOWN_ERRORS = 3
_NO_CHANGE = "It changes no dispatch."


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

    @property
    def is_for_another_compiler(self) -> bool:
        return self.written_for not in (None, f"iree-compile {compiler.compiler_version()}")


@dataclass(frozen=True)
class _Builds:
    model: Path
    spec: Path
    target: Target
    flags: Sequence[str]

    def configured(self, spec: str | None, *, in_full: bool = False) -> list[Dispatch]:
        """A config that the compiler accepts can still fail in code generation."""
        try:
            result = compiler.compile_module(
                model_source(self.model),
                self.target,
                spec=spec,
                flags=self.flags,
                configure_only=not in_full,
                threads=True,
            )
        except CandidateError as error:
            if spec is None:
                raise compiler_message(error, self.model) from None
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
    model: str | os.PathLike[str],
    *,
    target: str | None = None,
    iree_flags: Sequence[str] | None = None,
) -> SpecCheck:
    """Compiles a model with an IREE tuning spec, and reads back from the IR what each entry did.

    It takes other tools' specs too. `target` defaults to the one that the spec names, or else to
    this machine's, and `iree_flags` to those that it names. Raises NoResultError if the spec breaks
    the build.
    """
    text = read_text(Path(spec), max_mib=MAX_SPEC_MIB)
    code = re.sub(r"//.*", "", text)
    if "transform.named_sequence" not in code:
        raise InputError(f"{spec} is no tuning spec: it has no `transform.named_sequence`.")
    chosen = target_or_this_machines(target or _labelled(text, TARGET_LABEL))
    if not target and chosen.family == "cpu" and "#iree_gpu." in code and "#iree_cpu." not in code:
        raise InputError(f"{spec} is for a GPU. Name it with --target, such as gfx942 or sm_80.")
    if _labelled(text, TARGET_LABEL) not in ("", compiled_target(chosen).name):
        log.warning("%s was tuned for %s.", spec, _labelled(text, TARGET_LABEL))
    written_under = read_flags([_labelled(text, FLAGS_LABEL)], chosen)
    checked = written_under if iree_flags is None else read_flags(iree_flags, chosen)
    builds = _Builds(Path(model), Path(spec), chosen, checked)
    dispatches = builds.configured(text, in_full=True)
    ours = {each.name: each for each in read_entries(text).values()}
    checks = [
        EntryCheck(
            name,
            tuple(d.name for d in dispatches if d.is_matched_by(entry)),
            why_not_applied(entry, dispatches),
        )
        for name, entry in ours.items()
    ]
    marked = {name for each in checks for name in each.dispatches}
    unmarked = [each for each in dispatches if each.name not in marked]
    written_for = re.search(r"Written by tiletune for (iree-compile \S+?)\.?\s", text)
    return SpecCheck(
        entries=(*_by_difference(code, builds, unmarked), *checks),
        target=chosen.name,
        compiler=compiler.describe_compiler(),
        written_for=written_for and written_for[1],
        flag=compiler.spec_flag(chosen, os.fspath(spec)),
        flags=checked,
        written_under=written_under,
    )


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
