"""The built-in operations, by name."""

from collections.abc import Mapping, Sequence
from importlib import import_module

from tiletune.common.errors import choose
from tiletune.spaces.config import Value
from tiletune.spaces.operations.base import Operation

# Name to module and class. A module is imported when its operation is asked for.
OPERATIONS = {
    "reduction": ("reduction.operation", "Reduction"),
    "matmul": ("matmul.operation", "Matmul"),
    "scatter": ("scatter.operation", "Scatter"),
    "relayout": ("relayout.operation", "Relayout"),
    "convolution": ("convolution", "Convolution"),
    "attention": ("attention", "Attention"),
}


def make_operation(
    name: str,
    shape: str | int | Sequence[int] | None = None,
    dtype: str | None = None,
    options: Mapping[str, Value] | None = None,
) -> Operation:
    module, class_name = OPERATIONS[choose("operation", name, OPERATIONS)]
    operation: type[Operation] = getattr(import_module(f"{__name__}.{module}"), class_name)
    return operation(shape, dtype, options or {})
