"""Writes tuning specs, and reads their entries back."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from textwrap import indent

from tiletune.backends.iree.compiler import describe_compiler
from tiletune.backends.iree.guards import LONE_ROOT_HELPERS, OP
from tiletune.spaces.iree.attributes import CompilationInfo

# Each entry leaves its name on the ops that it matched, under this attribute.
MARKER = "tiletune.entry"
INSERT_BATCH_PASS = "iree-codegen-insert-batch-dim-for-batchless-conv"
# The comments that name what a spec was made for begin with these.
TARGET_LABEL, FLAGS_LABEL = "Target: ", "Flags: "
# A comment that says at which problem an entry can be checked without a model.
EXAMPLE_LABEL = "Example: "
# The names of entries that take a range of shapes begin with this.
RANGE_PREFIX = "range_"
# The entry point of a user's spec, once it is part of ours.
KEPT_ENTRY_POINT = "kept_kernel_config"

_READ_OP = f"%op: {OP} {{transform.readonly}}"
_FUNCTION = f'%function = transform.get_parent_op %op <op_name = "func.func"> : ({OP}) -> {OP}'
_ON_TARGET, _EARLY_PASSES = "tiletune_on_target", "tiletune_early_passes"


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where an entry's configs go in the dispatches that pass `guard`.

    `handles` defines the handle `root`, and those that `fused` pairs with their lowering configs.
    """

    guard: str = ""
    handles: str = ""
    root: str = "%op"
    fused: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, kw_only=True)
class SpecEntry:
    """`matcher` is transform ops that succeed only if the handle `%op` is the op to configure.

    `name` is an MLIR identifier. With no `info`, the entry only marks the ops that it matches.
    `early_passes` must run on a dispatch before the entry can match it.
    """

    name: str
    matcher: str
    info: CompilationInfo | None
    placements: tuple[Placement, ...] = (Placement(),)
    comments: tuple[str, ...] = ()
    early_passes: tuple[str, ...] = ()

    @property
    def sequence_names(self) -> list[str]:
        return [f"{self.name}_form{n + 1}" if n else self.name for n in range(len(self.placements))]


def render_spec(
    entries: Sequence[SpecEntry], comments: Iterable[str] = (), kept: str = "", on_target: str = ""
) -> str:
    """One spec, headed by the compiler's version. The first match wins.

    `kept` is the named sequences of a user's spec, as `kept_sequences` gives them. They run first.
    `on_target` is transform ops that fail unless `%op` is being built for the spec's target.
    """
    passes = sorted({name for entry in entries for name in entry.early_passes})
    names = [name for entry in entries for name in entry.sequence_names]
    preludes = [name for name, runs in ((KEPT_ENTRY_POINT, kept), (_EARLY_PASSES, passes)) if runs]
    # This attribute lets the compiler merge specs, but allows only one foreach_match as the body.
    is_mergeable = entries and not preludes
    mergeable = ", iree_codegen.tuning_spec_with_default_entrypoint" if is_mergeable else ""
    check = f"transform.include @{_ON_TARGET} failures(propagate) (%op) : ({OP}) -> ()"
    check = check if on_target and entries else ""
    sequences = "".join(_render_entry(entry, check) for entry in entries)
    helpers = LONE_ROOT_HELPERS if "@tiletune_parallel" in sequences else ""
    helpers += _sequence(_ON_TARGET, _READ_OP, on_target) + "\n" if check else ""
    helpers += _early_passes(passes, check) if passes else ""
    return f"""\
{_comment([f"Written by tiletune for {describe_compiler()}.", *comments])}\
module @tiletune_spec attributes {{
  transform.with_named_sequence{mergeable}
}} {{
{indent(kept + helpers + sequences + _entry_point(preludes, names), "  ")}\
}}
"""


def _sequence(name: str, argument: str, body: str) -> str:
    lines = indent(f"{body}\ntransform.yield", "  ")
    return f"transform.named_sequence @{name}({argument}) {{\n{lines}\n}}\n"


def _early_passes(passes: Sequence[str], check: str) -> str:
    handles = ["%op", *(f"%after{n}" for n in range(len(passes)))]
    steps = (
        f'{after} = transform.apply_registered_pass "{name}" to {before} : ({OP}) -> {OP}'
        for name, before, after in zip(passes, handles, handles[1:], strict=False)
    )
    body = "\n".join(filter(None, [check, *steps]))
    return _sequence(_EARLY_PASSES, f"%op: {OP} {{transform.consumed}}", body) + "\n"


def _entry_point(preludes: Sequence[str], names: Sequence[str]) -> str:
    """A prelude may simply fail on a dispatch, and the rest must still run.

    It uses up the handle, so the function is found again from its parent.
    """
    lines = [f"%parent = transform.get_parent_op %function0 : ({OP}) -> {OP}"] if preludes else []
    for number, name in enumerate(preludes):
        lines += [
            f"transform.include @{name} failures(suppress) (%function{number}) : ({OP}) -> ()",
            f'%function{number + 1} = transform.structured.match ops{{["func.func"]}} in %parent'
            f" : ({OP}) -> {OP}",
        ]
    result = f"%function{len(preludes)}"
    if names:
        pairs = ",\n".join(f"  @match_{name} -> @apply_{name}" for name in names)
        lines.append(f"%matched = transform.foreach_match in {result}\n{pairs}\n  : ({OP}) -> {OP}")
        result = "%matched"
    use = "consumed" if lines else "readonly"
    body = "\n".join([*lines, f"transform.yield {result} : {OP}"])
    return f"""\
transform.named_sequence @__kernel_config(%function0: {OP} {{transform.{use}}})
    -> {OP} attributes {{iree_codegen.tuning_spec_entrypoint}} {{
{indent(body, "  ")}
}}
"""


def read_entries(spec: str) -> dict[str, SpecEntry]:
    """What tiletune's entries in a spec set, by the names of their actions, without matchers."""
    entries = {}
    patterns = (
        rf'%{MARKER} = transform.param.constant "(\w+)"',
        r"^ *lowering_config = (.*),$",
        r"^ *translation_info = (.*)$",
        r"%decomposition_config = transform.param.constant (.*) ->",
    )
    for action, body in re.findall(r"named_sequence @(\w+)\((.*?)transform.yield", spec, re.DOTALL):
        name, lowering, translation, decomposition = (
            re.search(each, body, re.MULTILINE) for each in patterns
        )
        if name and lowering and translation:
            info = CompilationInfo(lowering[1], translation[1], decomposition and decomposition[1])
            entries[action] = SpecEntry(name=name[1], matcher="", info=info)
    return entries


def _comment(texts: Iterable[str]) -> str:
    return "".join(f"// {line}\n" for text in texts for line in text.splitlines())


def _render_entry(entry: SpecEntry, on_target: str) -> str:
    placed = zip(entry.sequence_names, entry.placements, strict=True)
    sequences = (_render_placement(entry, name, each, on_target) for name, each in placed)
    return _comment(entry.comments) + "".join(sequences)


def _render_placement(entry: SpecEntry, name: str, placement: Placement, on_target: str) -> str:
    # A matcher may hold only a few kinds of op, but what it includes may hold any.
    checks = "\n".join(filter(None, [entry.matcher.strip(), on_target, _FUNCTION, placement.guard]))
    handles = indent(f"{_FUNCTION}\n{placement.handles}\n", "  ") if placement.handles else ""
    return f"""\
{_sequence(f"check_{name}", _READ_OP, checks)}\
transform.named_sequence @match_{name}({_READ_OP}) -> {OP} {{
  transform.iree.match.has_no_lowering_config %op : {OP}
  transform.include @check_{name} failures(propagate) (%op) : ({OP}) -> ()
  transform.yield %op : {OP}
}}
transform.named_sequence @apply_{name}({_READ_OP}) {{
{handles}{_annotations(entry, placement)}\
  transform.yield
}}

"""


def _annotations(entry: SpecEntry, placement: Placement) -> str:
    attributes = {MARKER: f'"{entry.name}"'}
    if info := entry.info:
        attributes["compilation_info"] = (
            "#iree_codegen.compilation_info<\n"
            f"    lowering_config = {info.lowering_config},\n"
            f"    translation_info = {info.translation_info}\n  >"
        )
        if info.decomposition_config:
            attributes["decomposition_config"] = info.decomposition_config
    on_root = (_annotation(placement.root, n, f"%{n}", value) for n, value in attributes.items())
    fused = (_annotation(op, "lowering_config", f"{op}_config", c) for op, c in placement.fused)
    return "".join([*on_root, *fused])


def _annotation(handle: str, name: str, parameter: str, attribute: str) -> str:
    return (
        f"  {parameter} = transform.param.constant {attribute} -> !transform.any_param\n"
        f'  transform.annotate {handle} "{name}" = {parameter} : {OP}, !transform.any_param\n'
    )
