"""Describes all the ops of a dispatch, and how their loops run with the root's."""

import re
from collections.abc import Sequence
from typing import Any

from tiletune.backends.iree.guards import Form, OpPattern
from tiletune.backends.iree.model import mlir
from tiletune.spaces.iree.root_ops import FusedOp, Loops

_COMPUTING = ("linalg.", "iree_linalg_ext.", "tensor.pad")
_TELLING_ATTRIBUTES = (
    "indexing_maps",
    "iterator_types",
    "strides",
    "dilations",
    "dimension_map",
    "unique_indices",
)


def computing_ops(function: Any) -> list[Any]:
    ops = (each.operation for each in mlir.entry_block(function))
    return [op for op in ops if op.name.startswith(_COMPUTING)]


def maps_of(op: Any) -> list[Any]:
    """One for each operand of a structured op, and none for any other op."""
    from iree.compiler.dialects import linalg

    found = linalg.get_indexing_maps(op) if op.name.startswith("linalg.") else None
    return [each.value for each in found or ()]


def loops_of(affine_map: Any) -> list[int]:
    return [int(each) for each in re.findall(r"d(\d+)", str(affine_map).partition("->")[2])]


def plain_loops(affine_map: Any) -> dict[int, int]:
    """The loop of each dimension that is indexed by just that loop."""
    found = (re.fullmatch(r"d(\d+)", str(each)) for each in affine_map.results)
    return {dimension: int(each[1]) for dimension, each in enumerate(found) if each}


def reduced_loops(op: Any) -> Loops:
    maps = maps_of(op)
    if not maps or not op.results:
        return ()
    written = {loop for each in maps[-len(op.results) :] for loop in loops_of(each)}
    return tuple(loop for loop in range(maps[0].n_dims) if loop not in written)


def pattern_of(op: Any, *, with_body: bool) -> OpPattern:
    names = (name for name in _TELLING_ATTRIBUTES if name in op.attributes)
    inner = [each.name for each in mlir.walk(op)][1:] if with_body else []
    return OpPattern(
        name=op.name,
        attributes=", ".join(f"{name} = {op.attributes[name]}" for name in names),
        operand_types=tuple(str(each.type) for each in op.operands),
        body=tuple(name for name in inner if not name.endswith((".constant", ".yield"))),
    )


def form_of(ops: Sequence[Any], root: Any) -> Form:
    loops = _loops_in_terms_of(root, ops)
    reduced_values: set[Any] = set()
    fused = []
    for op, own in zip(ops, loops, strict=True):
        is_consumer = not reduced_values.isdisjoint(op.operands)
        if is_consumer or reduced_loops(op):
            reduced_values.update(op.results)
        fused.append(
            FusedOp(
                loops=own,
                reduced=reduced_loops(op),
                is_fill=op.name == "linalg.fill" and None not in own,
                is_consumer=is_consumer,
            )
        )
    patterns = (pattern_of(op, with_body=op == root or bool(reduced_loops(op))) for op in ops)
    return Form(ops=tuple(patterns), fused=tuple(fused), root=ops.index(root))


def _loops_in_terms_of(root: Any, ops: Sequence[Any]) -> list[tuple[int | None, ...]]:
    """Two loops run together if they index the same dimension of one tensor."""
    uses = [_uses(op) for op in ops]
    counts = [maps[0].n_dims if (maps := maps_of(op)) else 0 for op in ops]
    start = ops.index(root)
    loops: list[dict[int, int]] = [{} for _ in ops]
    loops[start] = {loop: loop for loop in range(counts[start])}
    known: dict[tuple[Any, int], int] = {}
    outward = [*range(start, len(ops)), *reversed(range(start))]
    for place in outward * 2:
        for dimension, loop in uses[place]:
            if dimension in known:
                loops[place].setdefault(loop, known[dimension])
        for dimension, loop in uses[place]:
            if loop in loops[place]:
                known.setdefault(dimension, loops[place][loop])
    return [tuple(map(own.get, range(count))) for own, count in zip(loops, counts, strict=True)]


def _uses(op: Any) -> list[tuple[tuple[Any, int], int]]:
    """Pairs each dimension of the op's tensors with its loop, those that ops compute first."""
    maps = maps_of(op)
    if not maps:
        return []
    results = zip(op.results, maps[len(maps) - len(op.results) :], strict=True)
    values = [*zip(op.operands, maps, strict=True), *results]
    values.sort(key=lambda pair: not mlir.is_made_by(pair[0], "linalg.generic", op.name))
    return [
        ((value, dimension), loop)
        for value, affine_map in values
        # Unrelated ops share an empty tensor of the same shape.
        if not mlir.is_made_by(value, "tensor.empty")
        for dimension, loop in plain_loops(affine_map).items()
    ]
