"""`Function`: any Python function whose speed depends on its parameters."""

import inspect

from tiletune.backends.python.binding import own_parameters
from tiletune.backends.python.inputs import OFFERED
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
        self._require_extents(shape or next(iter(self.shapes), ()))
        return [
            FunctionWorkload(self, each) for each in ([shape] if shape else self.shapes or [()])
        ]

    def _require_extents(self, shape: Shape) -> None:
        if not callable(self.arguments):
            return
        own = [each for each in own_parameters(self.arguments) if each.name not in OFFERED]
        try:
            inspect.Signature(own).bind(*shape)
        except TypeError as error:
            raise InputError(
                f"`arguments` gets one value for each extent of `size`, here {len(shape)}, and may "
                f"then name {', '.join(OFFERED)}: {error}."
            ) from None
