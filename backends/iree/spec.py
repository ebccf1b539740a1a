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
# The entry point of a user's spec, once it is part of ours.
KEPT_ENTRY_POINT = "kept_kernel_config"

_READ_OP = f"%op: {OP} {{transform.readonly}}"
_FUNCTION = f'%function = transform.get_parent_op %op <op_name = "func.func"> : ({OP}) -> {OP}'
# A user's spec may simply fail on a dispatch that it does not match, and ours must still run. It
# uses up the handle, so the function is found again from its parent.
_RUN_KEPT = f"""\
%parent = transform.get_parent_op %function0 : ({OP}) -> {OP}
transform.include @{KEPT_ENTRY_POINT} failures(suppress) (%function0) : ({OP}) -> ()
"""
_FUNCTION_AFTER_KEPT = 'transform.structured.match ops{["func.func"]} in %parent'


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


def render_spec(entries: Sequence[SpecEntry], comments: Iterable[str] = (), kept: str = "") -> str:
    """One spec, headed by the compiler's version. The first match wins.

    `kept` is the named sequences of a user's spec, as `kept_sequences` gives them. They run first.
    """
    passes = sorted({name for entry in entries for name in entry.early_passes})
    names = [name for entry in entries for name in entry.sequence_names]
    pairs = ",\n".join(f"  @match_{name} -> @apply_{name}" for name in names)
    steps = [
        *([_FUNCTION_AFTER_KEPT] if kept else []),
        *(f'transform.apply_registered_pass "{name}"\n  to HANDLE' for name in passes),
        *([f"transform.foreach_match in HANDLE\n{pairs}\n "] if entries else []),
    ]
    body = "".join(
        f"%function{n + 1} = {step.replace('HANDLE', f'%function{n}')} : ({OP}) -> {OP}\n"
        for n, step in enumerate(steps)
    )
    # This attribute lets the compiler merge specs, but allows only one foreach_match as the body.
    is_mergeable = entries and len(steps) == 1
    mergeable = ", iree_codegen.tuning_spec_with_default_entrypoint" if is_mergeable else ""
    use = "consumed" if steps else "readonly"
    sequences = "".join(map(_render_entry, entries))
    helpers = LONE_ROOT_HELPERS if "@tiletune_parallel" in sequences else ""
    return f"""\
{_comment([f"Written by tiletune for {describe_compiler()}.", *comments])}\
module @tiletune_spec attributes {{
  transform.with_named_sequence{mergeable}
}} {{
{indent(kept + helpers + sequences, "  ")}\
  transform.named_sequence @__kernel_config(%function0: {OP} {{transform.{use}}})
      -> {OP} attributes {{iree_codegen.tuning_spec_entrypoint}} {{
{indent(_RUN_KEPT * bool(kept) + body, "    ")}\
    transform.yield %function{len(steps)} : {OP}
  }}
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


def _render_entry(entry: SpecEntry) -> str:
    placed = zip(entry.sequence_names, entry.placements, strict=True)
    return _comment(entry.comments) + "".join(_render_placement(entry, *each) for each in placed)


def _render_placement(entry: SpecEntry, name: str, placement: Placement) -> str:
    # A matcher may hold only a few kinds of op, but what it includes may hold any.
    checks = "\n".join(filter(None, [entry.matcher.strip(), _FUNCTION, placement.guard]))
    handles = indent(f"{_FUNCTION}\n{placement.handles}\n", "  ") if placement.handles else ""
    return f"""\
transform.named_sequence @check_{name}({_READ_OP}) {{
{indent(checks, "  ")}
  transform.yield
}}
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
