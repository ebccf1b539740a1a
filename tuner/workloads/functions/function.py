"""`Function`: any Python function whose speed depends on its parameters."""

from tiletune.common.errors import InputError
from tiletune.spaces.shapes import Shape
from tiletune.workloads.functions.description import FunctionFields
from tiletune.workloads.functions.workload import FunctionWorkload


class Function(FunctionFields):
    """A function of NumPy, PyTorch or JAX arrays for `tune`. docs/functions.md has each field."""

    def workloads(self, shape: Shape | None) -> list[FunctionWorkload]:
        if shape and shape not in self.shapes and not callable(self.arguments):
            raise InputError(
                "For any size but the function's own, `arguments` must be a function of the size."
            )
        return [
            FunctionWorkload(self, each) for each in ([shape] if shape else self.shapes or [()])
        ]
