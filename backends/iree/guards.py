"""Checks on the whole dispatch, which make an entry refuse one that it cannot configure.

A config that suits an op alone can break the build where the op is fused to others, or where its
tensors are data-tiled. A guard is transform ops that read the handles `%op` and `%function`.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from tiletune.backends.iree.matchers import tensor_type
from tiletune.spaces.iree.root_ops import (
    AttentionRoot,
    ContractionRoot,
    ConvolutionRoot,
    FusedOp,
    ReductionRoot,
    RootOp,
    ScatterRoot,
)

OP = "!transform.any_op"
_TO_OP = f": ({OP}) -> {OP}"
_COUNT = "!transform.param<i64>"
# A dispatch that has more of these than a form does is not of that form.
_OFTEN_FUSED = (
    "linalg.generic",
    "linalg.fill",
    "linalg.matmul",
    "linalg.batch_matmul",
    "linalg.pack",
    "linalg.unpack",
    "tensor.pad",
    "iree_linalg_ext.gather",
    "iree_linalg_ext.scatter",
    "iree_linalg_ext.map_store",
    "iree_linalg_ext.online_attention",
)
_ATTENTION, _SCATTER = "iree_linalg_ext.online_attention", "iree_linalg_ext.scatter"
_NEVER_RACED = (
    "linalg.pack",
    "linalg.unpack",
    "tensor.pad",
    "scf.forall",
    "iree_linalg_ext.gather",
    "iree_linalg_ext.map_load",
    "iree_linalg_ext.map_store",
    "iree_encoding.set_encoding",
    # Each dynamic extent of a dispatch comes through one of these.
    "iree_tensor_ext.dispatch.workload.ordinal",
)


@dataclass(frozen=True, kw_only=True)
class OpPattern:
    """`attributes` is the inside of an MLIR dictionary. `body` names ops that it must hold."""

    name: str
    attributes: str
    operand_types: tuple[str, ...]
    body: tuple[str, ...] = ()

    def check(self, handle: str) -> str:
        filters = f'ops{{["{self.name}"]}}'
        filters += f" attributes {{{self.attributes}}}" if self.attributes else ""
        filters += f" filter_operand_types = [{', '.join(self.operand_types)}]"
        lines = [_require_one(f"{handle}_same", filters, handle)]
        for number, name in enumerate(dict.fromkeys(self.body)):
            found = f"{handle}_body{number}"
            lines.append(
                f'{found} = transform.structured.match ops{{["{name}"]}} in {handle} {_TO_OP}'
            )
            lines.append(_split(f"{found}_each", found, self.body.count(name)))
        return "\n".join(lines)


@dataclass(frozen=True, kw_only=True)
class Form:
    """All the ops that compute something in a dispatch, in order. `root` is a place among them."""

    ops: tuple[OpPattern, ...]
    fused: tuple[FusedOp, ...]
    root: int

    @property
    def guard(self) -> str:
        """Succeeds only in a dispatch of these very ops, where none has a config yet."""
        lines = [self.handles]
        for place, op in enumerate(self.ops):
            lines.append(op.check(f"%op{place}"))
            lines.append(f"transform.iree.match.has_no_lowering_config %op{place} : {OP}")
        return "\n".join(lines)

    @property
    def handles(self) -> str:
        """Defines `%op0`, `%op1` and so on."""
        kinds = dict.fromkeys([*(op.name for op in self.ops), *_OFTEN_FUSED])
        listed = ", ".join(f'"{kind}"' for kind in kinds)
        names = ", ".join(f"%op{place}" for place in range(len(self.ops)))
        return (
            f"%all = transform.structured.match ops{{[{listed}]}} in %function {_TO_OP}\n"
            f"{names} = {_splitting('%all', len(self.ops))}"
        )


def _splitting(handle: str, count: int) -> str:
    """Fails unless the handle holds exactly that many ops."""
    return (
        f"transform.split_handle {handle} pass_through_empty_handle = false"
        f" : ({OP}) -> ({', '.join([OP] * count)})"
    )


def _split(result: str, handle: str, count: int) -> str:
    return f"{result}:{count} = {_splitting(handle, count)}"


def _require_one(result: str, filters: str, handle: str) -> str:
    match = f"{result} = transform.structured.match {filters} in {handle} {_TO_OP}"
    return f"{match}\n{_split(f'{result}_one', result, 1)}"


def lone_root_guard(root: RootOp) -> str:
    """For an entry that is meant for any model, and so takes any elementwise ops beside its root.

    It refuses a second reduction, a reduction whose rows another op walks too, and a data-tiled
    product of known size, whose type carries an encoding.
    """
    lines = []
    if isinstance(root, ContractionRoot | ConvolutionRoot) and not root.dynamic:
        reduced = root.k if isinstance(root, ContractionRoot) else root.window + root.input_channel
        shape = tuple(root.sizes[loop] for loop in root.other_loops(reduced))
        result = tensor_type(shape, root.result_dtype)
        lines.append(_require_one("%plain", f"filter_result_type = {result}", "%op"))
    lines.append(
        f"%structured = transform.structured.match interface{{LinalgOp}} in %function {_TO_OP}\n"
        f"%all = transform.merge_handles deduplicate %structured, %op : {OP}\n"
        f"%parallel = transform.collect_matching @tiletune_parallel in %function {_TO_OP}\n"
        f"%ours = transform.merge_handles deduplicate %parallel, %op : {OP}\n"
        f"%all_count = transform.num_associations %all : ({OP}) -> {_COUNT}\n"
        f"%our_count = transform.num_associations %ours : ({OP}) -> {_COUNT}\n"
        f"transform.match.param.cmpi eq %all_count, %our_count : {_COUNT}"
    )
    if isinstance(root, ReductionRoot) and root.parallel:
        lines.append(
            f"%rank = transform.param.constant {len(root.parallel)} : i64 -> {_COUNT}\n"
            f"transform.foreach %parallel : {OP} {{\n"
            f"^bb0(%each: {OP}):\n"
            f"  %its_rank = transform.include @tiletune_rank failures(propagate) (%each)"
            f" : ({OP}) -> {_COUNT}\n"
            f"  transform.match.param.cmpi le %its_rank, %rank : {_COUNT}\n"
            "}"
        )
    return "\n".join(lines)


def as_raced_guard(root: RootOp, inputs: int, *, needs_fill: bool) -> str:
    """For a range, which takes dispatches that nobody has built: only the kind that was raced.

    Their extents are static, and nothing but elementwise ops on the result is fused to the root.
    With `needs_fill`, the root may not add to a tensor that holds something already.
    """
    own = {AttentionRoot: _ATTENTION, ScatterRoot: _SCATTER}.get(type(root))
    listed = ", ".join(f'"{name}"' for name in (*_NEVER_RACED, _ATTENTION, _SCATTER) if name != own)
    lines = [
        lone_root_guard(root),
        f"%none = transform.param.constant 0 : i64 -> {_COUNT}",
        _require_none("%others", f"ops{{[{listed}]}}", "%function"),
    ]
    for place in range(inputs + needs_fill):
        source = f"%source{place}"
        lines.append(f"{source} = transform.get_producer_of_operand %op[{place}] {_TO_OP}")
        lines.append(
            _require_none(f"{source}_computes", "interface{LinalgOp}", source)
            if place < inputs
            else _require_one(f"{source}_fills", 'ops{["linalg.fill"]}', source)
        )
    return "\n".join(lines)


def _require_none(result: str, filters: str, handle: str) -> str:
    return (
        f"{result} = transform.structured.match {filters} in {handle} {_TO_OP}\n"
        f"{result}_count = transform.num_associations {result} : ({OP}) -> {_COUNT}\n"
        f"transform.match.param.cmpi eq {result}_count, %none : {_COUNT}"
    )


def target_guard(attributes: Iterable[str]) -> str:
    """Succeeds if `%op` is in a variant of an executable that has one of these attributes."""
    variant = '"hal.executable.variant"'
    found = {f"%found{number}": each for number, each in enumerate(attributes)}
    return "\n".join(
        [
            f"%variant = transform.get_parent_op %op <op_name = {variant}> {_TO_OP}",
            *(
                f"{name} = transform.structured.match ops{{[{variant}]}}\n"
                f"  attributes {{{each}}}\n  in %variant {_TO_OP}"
                for name, each in found.items()
            ),
            f"%found = transform.merge_handles deduplicate {', '.join(found)} : {OP}",
            _split("%one", "%found", 1),
        ]
    )


# The sequences that `lone_root_guard` calls.
LONE_ROOT_HELPERS = f"""\
transform.named_sequence @tiletune_parallel(%op: {OP} {{transform.readonly}}) -> {OP} {{
  transform.match.structured %op : {OP} {{
  ^bb0(%structured: {OP}):
    transform.match.structured.dim %structured[all] parallel : {OP}
  }}
  transform.yield %op : {OP}
}}
transform.named_sequence @tiletune_rank(%op: {OP} {{transform.readonly}}) -> {_COUNT} {{
  %rank = transform.match.structured %op : ({OP}) -> {_COUNT} {{
  ^bb0(%structured: {OP}):
    %loops = transform.match.structured.rank %structured : ({OP}) -> {_COUNT}
    transform.match.structured.yield %loops : {_COUNT}
  }}
  transform.yield %rank : {_COUNT}
}}

"""
