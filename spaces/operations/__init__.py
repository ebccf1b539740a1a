"""The operations, by name: the built-in ones, and those that other packages add."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from tiletune.common.entry_points import find_entry_points, load_entry_point
from tiletune.common.errors import UnavailableError, choose
from tiletune.spaces.config import Value
from tiletune.spaces.dtypes import DTYPES
from tiletune.spaces.operations.base import Operation

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

# Name to module and class. A module is imported when its operation is asked for.
_BUILT_IN = {
    "reduction": ("reduction.operation", "Reduction"),
    "matmul": ("matmul.operation", "Matmul"),
    "scatter": ("scatter.operation", "Scatter"),
    "relayout": ("relayout.operation", "Relayout"),
    "convolution": ("convolution", "Convolution"),
    "attention": ("attention", "Attention"),
}
_REQUIRED_ATTRIBUTES = ("name", "shape_help", "default_shape", "ranks", "dtypes")


def _plug_ins() -> Mapping[str, "EntryPoint"]:
    return find_entry_points("tiletune.operations", tuple(_BUILT_IN))


def operation_names() -> tuple[str, ...]:
    return (*_BUILT_IN, *_plug_ins())


def make_operation(
    name: str,
    shape: str | int | Sequence[int] | None = None,
    dtype: str | None = None,
    options: Mapping[str, Value] | None = None,
) -> Operation:
    name = name if name in _BUILT_IN else choose("operation", name, operation_names())
    return _operation_class(name)(shape, dtype, options or {})


def _operation_class(name: str) -> type[Operation]:
    if name in _BUILT_IN:
        module, class_name = _BUILT_IN[name]
        built_in: type[Operation] = getattr(import_module(f"{__name__}.{module}"), class_name)
        return built_in
    found: object = load_entry_point(_plug_ins()[name])
    if not (isinstance(found, type) and issubclass(found, Operation)):
        raise UnavailableError(
            f"The plug-in {name!r} must be a subclass of tiletune.plugins.Operation, "
            f"and is {found!r:.80}."
        )
    missing = [each for each in _REQUIRED_ATTRIBUTES if not hasattr(found, each)]
    if missing := [*missing, *sorted(found.__abstractmethods__)]:
        raise UnavailableError(f"The plug-in {name!r} must define {', '.join(missing)}.")
    # Stored results name their operation, and later commands look it up by that name.
    if found.name != name:
        raise UnavailableError(f"The plug-in {name!r} must have `name = {name!r}` in its class.")
    if not found.dtypes or not set(found.dtypes) <= DTYPES.keys():
        raise UnavailableError(
            f"The `dtypes` of the plug-in {name!r} must be a tuple of names from "
            f"{', '.join(DTYPES)}, and is {found.dtypes!r}."
        )
    return found
