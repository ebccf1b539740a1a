"""The built-in operations as MLIR."""

from collections.abc import Callable
from typing import Any, cast

from tiletune.backends.iree.calls import FunctionSignature
from tiletune.backends.iree.operations.attention import describe_attention
from tiletune.backends.iree.operations.convolution import describe_convolution
from tiletune.backends.iree.operations.description import Description, module_text
from tiletune.backends.iree.operations.matmul import describe_matmul
from tiletune.backends.iree.operations.reduction import describe_reduction
from tiletune.backends.iree.operations.scatter import describe_scatter
from tiletune.backends.iree.program import IreeProgram
from tiletune.backends.iree.timing import timing_repeats
from tiletune.common.errors import unknown
from tiletune.spaces.operations.base import Operation
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Workload

_DESCRIBERS: dict[str, Callable[[Any, Target], Description]] = {
    "matmul": describe_matmul,
    "reduction": describe_reduction,
    "scatter": describe_scatter,
    "convolution": describe_convolution,
    "attention": describe_attention,
}


def is_builtin(workload: Workload) -> bool:
    return isinstance(workload, Operation) and workload.name in _DESCRIBERS


def describe(workload: Workload, target: Target) -> Description:
    name = workload.problem.workload
    if not is_builtin(workload):
        raise unknown("operation of the iree backend", name, _DESCRIBERS)
    return _DESCRIBERS[name](workload, target)


def operation_program(workload: Workload, target: Target, *, for_timing: bool) -> IreeProgram:
    """Only a program `for_timing` repeats its dispatch. Any other is what a user would compile."""
    description, operation = describe(workload, target), cast(Operation, workload)
    signature = FunctionSignature(operation.buffers())
    return IreeProgram(
        module=module_text(signature, description.body),
        root=description.root,
        matcher=description.matcher,
        signature=signature,
        case=operation.case,
        case_hash=operation.case_hash,
        target=target,
        repeats=timing_repeats(description.root.iterations, signature, target) if for_timing else 1,
    )
