"""Matmul as `linalg.matmul` or `linalg.batch_matmul`."""

from tiletune.backends.iree.matchers import contraction_matcher, indexing_maps
from tiletune.backends.iree.operations.description import Description, NamedLoops, product
from tiletune.spaces.iree.root_ops import ContractionRoot
from tiletune.spaces.operations.matmul.operation import Matmul
from tiletune.spaces.targets import Target


def describe_matmul(matmul: Matmul, target: Target) -> Description:
    batched = len(matmul.shape) == 4
    loops = NamedLoops(dict(zip("bmnk" if batched else "mnk", matmul.shape, strict=True)))
    operands = ("bmk", "bnk" if matmul.transpose_b else "bkn", "bmn")

    def maps(loops: NamedLoops) -> str:
        return indexing_maps(loops.extents, (loops.among(*operand) for operand in operands))

    name = "linalg.batch_matmul" if batched else "linalg.matmul"
    body = product(f"{name} {maps(loops)}", *matmul.buffers())
    root = ContractionRoot(
        sizes=loops.sizes,
        batch=loops.positions("b"),
        m=loops.positions("m"),
        n=loops.positions("n"),
        k=loops.positions("k"),
        input_dtype=matmul.dtype,
        result_dtype=matmul.accumulator_dtype,
    )
    return Description(body, root, contraction_matcher(root, maps(loops)))
