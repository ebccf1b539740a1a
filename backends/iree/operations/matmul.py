"""Matmul as `linalg.matmul` or `linalg.batch_matmul`."""

from tiletune.backends.iree.matchers import contraction_matcher, indexing_maps, of_any_size
from tiletune.backends.iree.operations.description import Description, NamedLoops, product
from tiletune.spaces.iree.root_ops import ContractionRoot
from tiletune.spaces.operations.matmul.operation import Matmul
from tiletune.spaces.targets import Target


def describe_matmul(matmul: Matmul, target: Target) -> Description:
    batched = len(matmul.shape) == 4
    loops = NamedLoops(dict(zip("bmnk" if batched else "mnk", matmul.shape, strict=True)))
    operands = [loops.among(*e) for e in ("bmk", "bnk" if matmul.transpose_b else "bkn", "bmn")]
    maps = indexing_maps(loops.extents, operands)
    name = "linalg.batch_matmul" if batched else "linalg.matmul"
    body = product(f"{name} {maps}", *matmul.buffers())
    root = ContractionRoot(
        sizes=loops.sizes,
        batch=loops.positions("b"),
        m=loops.positions("m"),
        n=loops.positions("n"),
        k=loops.positions("k"),
        along_k=(0, 1) if matmul.transpose_b else (0,),
        input_dtype=matmul.dtype,
        result_dtype=matmul.accumulator_dtype,
    )
    exact, any_size = (contraction_matcher(each, maps) for each in (root, of_any_size(root)))
    return Description(body, root, exact, any_size, loops.indexing(operands))
