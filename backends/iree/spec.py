"""Writes tuning specs, and reads their entries back."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from textwrap import indent

from tiletune.backends.iree.compiler import describe_compiler
from tiletune.spaces.iree.attributes import CompilationInfo

# Each entry leaves its name on the ops that it matched, under this attribute.
MARKER = "tiletune.entry"

_OP = "!transform.any_op"
_READ_OP = f"%op: {_OP} {{transform.readonly}}"


@dataclass(frozen=True, kw_only=True)
class SpecEntry:
    """`matcher` is transform ops that succeed only if the handle `%op` is the op to configure.

    `name` is an MLIR identifier. With no `info`, the entry only marks the ops that it matches.
    `early_passes` must run on a dispatch before the entry can match it.
    """

    name: str
    matcher: str
    info: CompilationInfo | None
    comments: tuple[str, ...] = ()
    early_passes: tuple[str, ...] = ()


def render_spec(entries: Sequence[SpecEntry], comments: Iterable[str] = ()) -> str:
    """One spec for one or more entries, headed by the compiler's version. The first match wins."""
    pairs = ",\n".join(f"      @match_{entry.name} -> @apply_{entry.name}" for entry in entries)
    passes = sorted({name for entry in entries for name in entry.early_passes})
    preparation = "".join(
        f'    %function{index + 1} = transform.apply_registered_pass "{name}"\n'
        f"      to %function{index} : ({_OP}) -> {_OP}\n"
        for index, name in enumerate(passes)
    )
    # This attribute lets the compiler merge specs, but forbids running passes in the entry point.
    mergeable = "" if passes else ", iree_codegen.tuning_spec_with_default_entrypoint"
    return f"""\
{_comment([f"Written by tiletune for {describe_compiler()}.", *comments])}\
module @tiletune_spec attributes {{
  transform.with_named_sequence{mergeable}
}} {{
{indent("".join(map(_render_entry, entries)), "  ")}\
  transform.named_sequence @__kernel_config(%function0: {_OP} {{transform.consumed}})
      -> {_OP} attributes {{iree_codegen.tuning_spec_entrypoint}} {{
{preparation}\
    %configured = transform.foreach_match in %function{len(passes)}
{pairs}
      : ({_OP}) -> {_OP}
    transform.yield %configured : {_OP}
  }}
}}
"""


def read_entries(spec: str) -> list[SpecEntry]:
    """What each entry sets, in a spec that tiletune wrote. The matchers are left out."""
    entries = []
    for name, body in re.findall(
        r"named_sequence @apply_(\w+)\((.*?)transform.yield", spec, re.DOTALL
    ):
        patterns = (
            r"lowering_config = (.*),$",
            r"translation_info = (.*)$",
            r"%decomposition_config = transform.param.constant (.*) ->",
        )
        lowering, translation, decomposition = (re.search(p, body, re.MULTILINE) for p in patterns)
        if lowering and translation and MARKER in body:
            info = CompilationInfo(lowering[1], translation[1], decomposition and decomposition[1])
            entries.append(SpecEntry(name=name, matcher="", info=info))
    return entries


def _comment(texts: Iterable[str]) -> str:
    return "".join(f"// {line}\n" for text in texts for line in text.splitlines())


def _render_entry(entry: SpecEntry) -> str:
    annotations = _annotation(MARKER, f'"{entry.name}"')
    if info := entry.info:
        annotations += _annotation(
            "compilation_info",
            "#iree_codegen.compilation_info<\n"
            f"    lowering_config = {info.lowering_config},\n"
            f"    translation_info = {info.translation_info}\n  >",
        )
        if info.decomposition_config:
            annotations += _annotation("decomposition_config", info.decomposition_config)
    return f"""\
{_comment(entry.comments)}\
transform.named_sequence @match_{entry.name}({_READ_OP}) -> {_OP} {{
  transform.iree.match.has_no_lowering_config %op : {_OP}
{indent(entry.matcher.strip(), "  ")}
  transform.yield %op : {_OP}
}}
transform.named_sequence @apply_{entry.name}({_READ_OP}) {{
{annotations}\
  transform.yield
}}

"""


def _annotation(name: str, attribute: str) -> str:
    return (
        f"  %{name} = transform.param.constant {attribute} -> !transform.any_param\n"
        f'  transform.annotate %op "{name}" = %{name} : {_OP}, !transform.any_param\n'
    )
