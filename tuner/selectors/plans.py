"""What it takes to build and launch a config: as terms over the shape, and at one shape."""

import struct
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from tiletune.selectors.terms import function_of
from tiletune.spaces.symbols import Term
from tiletune.spaces.tensor_maps import MAX_RANK, TiledMap

ArgumentKind = Literal["buffer", "scratch", "local", "scalar", "tensor_map"]
# The types of scalars that are numbers to Python, with their letters in `struct`.
FORMATS = {"f16": "e", "f32": "f", "f64": "d", "bool": "?", "pointer": "Q"} | {
    f"{sign}{8 << power}": letter
    for sign, letters in (("i", "bhiq"), ("u", "BHIQ"))
    for power, letter in enumerate(letters)
}


class _Argument(NamedTuple):
    kind: ArgumentKind
    name: str
    bytes: int


class ExportedArgument(_Argument):
    """`bytes` is the size of scratch or local memory, and else 0.

    A scalar has a `type`, which is `pointer` for a null pointer. Where it is known, it also has
    its `value`, and the same as the `data` to pass. A `tensor_map` has the attribute of that
    name, and `bytes` if its buffer is scratch. These four are no items of the tuple.
    """

    type = ""
    value: Any = None
    data: bytes | None = None
    tensor_map: TiledMap | None = None

    def __repr__(self) -> str:
        scalar = f", type={self.type!r}, value={self.value!r}" * bool(self.type)
        mapped = f", tensor_map={self.tensor_map}" * bool(self.tensor_map)
        return f"{super().__repr__()[:-1]}{scalar}{mapped})"


class ExportedLaunch(NamedTuple):
    """`grid` counts workgroups. `shared_bytes` is CUDA's dynamic shared memory."""

    kernel: str
    grid: tuple[int, ...]
    workgroup: tuple[int, ...]
    shared_bytes: int
    arguments: tuple[ExportedArgument, ...]


class _Plan(NamedTuple):
    defines: dict[str, int | str]
    preamble: str
    flags: tuple[str, ...]
    launches: tuple[ExportedLaunch, ...]


class ExportedPlan(_Plan):
    """`preamble` goes above the source, and has a line for each of `defines`.

    `sources` has the SHA-256 of each source file, by its name. It is no item of the tuple.
    """

    sources: dict[str, str]


class DefineTerms(BaseModel):
    """A macro's value is the digits of `number`, if it has one, followed by `text`."""

    number: Any = None
    text: str = ""


class ValueTerms(BaseModel):
    """A scalar's value at the shapes that meet `when`: the term `number`, or else bytes in hex."""

    when: Any = 1
    number: Any = None
    data: str = Field(default="", pattern="^([0-9a-f]{2})*$")


class MapTerms(BaseModel):
    """A TiledMap, with terms in its lists."""

    buffer: str
    data_type: int
    dims: list[Any] = Field(min_length=1, max_length=MAX_RANK)
    strides: list[Any] = Field(max_length=MAX_RANK - 1)
    box: list[Any] = Field(max_length=MAX_RANK)
    element_strides: list[Any] = Field(max_length=MAX_RANK)
    interleave: int
    swizzle: int
    l2_promotion: int
    oob_fill: int

    def at(self, shape: Sequence[int]) -> TiledMap:
        fields: dict[str, Any] = {
            name: tuple(_value(term, shape) for term in each) if isinstance(each, list) else each
            for name, each in self
        }
        return TiledMap(**fields)


class ArgumentTerms(BaseModel):
    """The first of a scalar's `values` that holds for a shape is its value. There may be none."""

    kind: ArgumentKind
    name: str = ""
    bytes: Any = 0
    type: str = ""
    values: list[ValueTerms] = []
    tensor_map: MapTerms | None = None

    def at(self, shape: Sequence[int]) -> ExportedArgument:
        """Raises OverflowError where a value does not fit its type."""
        found = ExportedArgument(self.kind, self.name, _value(self.bytes, shape))
        found.type, layout = self.type, FORMATS.get(self.type)
        found.tensor_map = self.tensor_map.at(shape) if self.tensor_map else None
        if known := next((each for each in self.values if _value(each.when, shape)), None):
            try:
                found.data = (
                    bytes.fromhex(known.data)
                    if known.number is None
                    else struct.pack(f"<{layout}", _value(known.number, shape))
                )
                found.value = struct.unpack(f"<{layout}", found.data)[0] if layout else found.data
            except struct.error as error:
                raise OverflowError(error) from None
        return found


class LaunchTerms(BaseModel):
    kernel: str
    grid: list[Any] = Field(min_length=3, max_length=3)
    workgroup: list[Any] = Field(min_length=3, max_length=3)
    shared_bytes: Any
    arguments: list[ArgumentTerms]


class PlanTerms(BaseModel):
    """It holds for the shapes that meet `when`. `prelude` is source that follows the defines."""

    when: Any = 1
    defines: dict[str, DefineTerms]
    prelude: str
    flags: list[str]
    launches: list[LaunchTerms]
    sources: dict[str, str] = {}

    def at(self, shape: Sequence[int]) -> ExportedPlan:
        def value(term: Term) -> int:
            return _value(term, shape)

        def macro(define: DefineTerms) -> int | str:
            if define.number is None:
                return define.text
            return f"{value(define.number)}{define.text}" if define.text else value(define.number)

        defines = {name: macro(define) for name, define in self.defines.items()}
        lines = "".join(f"#define {name} {text}\n" for name, text in defines.items())
        launches = (
            ExportedLaunch(
                kernel=each.kernel,
                grid=tuple(map(value, each.grid)),
                workgroup=tuple(map(value, each.workgroup)),
                shared_bytes=value(each.shared_bytes),
                arguments=tuple(argument.at(shape) for argument in each.arguments),
            )
            for each in self.launches
        )
        plan = ExportedPlan(defines, lines + self.prelude, tuple(self.flags), tuple(launches))
        plan.sources = dict(self.sources)
        return plan


def _value(term: Term, shape: Sequence[int]) -> int:
    return int(function_of(term, len(shape))(shape))
