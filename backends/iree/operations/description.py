"""What each operation's module provides, and the pieces of MLIR that they share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from textwrap import indent

from tiletune.backends.iree.calls import FunctionSignature
from tiletune.backends.iree.matchers import ANY_EXTENT, tensor_type
from tiletune.spaces.dtypes import DTYPES, parse_dtype
from tiletune.spaces.iree.root_ops import Loops, RootOp
from tiletune.spaces.shapes import Shape
from tiletune.spaces.workload import Buffer


@dataclass(frozen=True)
class Description:
    """`body` reads the buffers by their names and defines `%result`.

    `any_size` matches the same op at any extents. For each of its first operands, `indexing` has
    the loop that runs along each dimension, or None where no single loop does.
    """

    body: str
    root: RootOp
    matcher: str
    any_size: str
    indexing: Sequence[Sequence[int | None]]


@dataclass(frozen=True)
class NamedLoops:
    """Loops by name and in order, with their extents."""

    extents: Mapping[str, int]

    def without_unit_dims(self, *, keep: Iterable[str] = ()) -> "NamedLoops":
        """The compiler drops loops of extent 1 before it forms dispatches."""
        kept = {name: size for name, size in self.extents.items() if size > 1 or name in keep}
        return NamedLoops(kept)

    def of_any_size(self) -> "NamedLoops":
        return NamedLoops(dict.fromkeys(self.extents, ANY_EXTENT))

    def indexing(self, operands: Iterable[Iterable[str]]) -> list[list[int | None]]:
        """Each operand lists its index expressions."""
        places = {name: place for place, name in enumerate(self.extents)}
        return [list(map(places.get, operand)) for operand in operands]

    @property
    def sizes(self) -> Shape:
        return tuple(self.extents.values())

    def among(self, *names: str) -> list[str]:
        return [name for name in names if name in self.extents]

    def positions(self, *names: str) -> Loops:
        return tuple(place for place, name in enumerate(self.extents) if name in names)


def dtype_of(buffer: Buffer) -> str:
    return "i1" if buffer.dtype.kind == "b" else parse_dtype(buffer.dtype.name, DTYPES)


def type_of(buffer: Buffer) -> str:
    return tensor_type(buffer.shape, dtype_of(buffer))


def filled(name: str, shape: Shape, dtype: str, value: str | None = None) -> str:
    """Defines the tensor `%name`, all zeros unless a value is given."""
    tensor = tensor_type(shape, dtype)
    constant = value or ("0" if dtype.startswith("i") else "0.0")
    return (
        f"%{name}_value = arith.constant {constant} : {dtype}\n"
        f"%{name}_empty = tensor.empty() : {tensor}\n"
        f"%{name} = linalg.fill ins(%{name}_value : {dtype}) outs(%{name}_empty : {tensor})"
        f" -> {tensor}\n"
    )


def product(op: str, first: Buffer, second: Buffer, result: Buffer) -> str:
    """MLIR for a matmul or convolution into a zeroed result. `op` is its name and attributes."""
    return (
        f"{filled('zeros', result.shape, dtype_of(result))}"
        f"%result = {op}\n"
        f"  ins(%{first.name}, %{second.name} : {type_of(first)}, {type_of(second)})\n"
        f"  outs(%zeros : {type_of(result)}) -> {type_of(result)}"
    )


def module_text(signature: FunctionSignature, body: str, returned: str = "%result") -> str:
    (result,) = signature.results
    in_place = " {iree.abi.output = 0 : index}"
    arguments = ",\n".join(
        f"  %{buffer.name}: {type_of(buffer)}{in_place * (buffer is result)}"
        for buffer in signature.arguments
    )
    return (
        f"func.func @{signature.function}(\n{arguments}\n) -> {type_of(result)} {{\n"
        f"{indent(body, '  ')}\n"
        f"  return {returned} : {type_of(result)}\n}}\n"
    )
