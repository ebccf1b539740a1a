"""What a kernel does with its arguments, read from Triton's IR."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

_LOADS = ("tt.load", "tt.descriptor_load", "tt.descriptor_gather")
_STORES = ("tt.store", "tt.descriptor_store", "tt.descriptor_scatter")
_ATOMICS = ("tt.atomic_rmw", "tt.atomic_cas", "tt.descriptor_reduce")
# Their bodies are hidden, and they may take an address as an integer.
_OPAQUE = ("tt.elementwise_inline_asm", "tt.extern_elementwise")
_HARMLESS = ("tt.ptr_to_int", "tt.print", "tt.assert")
_CONTROL = ("scf.", "cf.", "tt.call", "tt.return")
# How many of their operands decide when a loop ends.
_LOOP_BOUNDS = {"scf.for": 3, "scf.condition": 1}
_POINTER = re.compile(r"!tt\.(ptr|tensordesc)")
_FLOAT = re.compile(r"(?:^|[<x])(bf16|f16|f32|f64|f8)")
_TF32_DOT = re.compile(r"(?m)^[^\"]* tt\.dot .*inputPrecision = tf32 : tensor<[\dx]+f32>")


@dataclass(frozen=True, kw_only=True)
class Effects:
    """Tensors go by their arguments' names. `floats` are the types that the kernel computes in.

    `scratch` are written, read, and decide what another argument becomes. In those that are
    `reread`, it is what the kernel itself has stored that does so. The contents of `steering`
    decide an address or the end of a loop. `loads_pointers` says that it makes pointers of
    integers, and so reaches memory that no argument shows.
    """

    read: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()
    atomic: frozenset[str] = frozenset()
    scratch: frozenset[str] = frozenset()
    reread: frozenset[str] = frozenset()
    steering: frozenset[str] = frozenset()
    floats: frozenset[str] = frozenset()
    loads_pointers: bool = False

    def __or__(self, other: "Effects") -> "Effects":
        names = (each.name for each in fields(self))
        return Effects(**{name: getattr(self, name) | getattr(other, name) for name in names})


_Kind = Literal["address", "contents", "stored"]


class _Origin(NamedTuple):
    """A value is computed from an argument's address, its contents, or what was stored in it."""

    argument: str
    kind: _Kind


class _Operation(NamedTuple):
    name: str
    operands: list[int]
    results: list[int]
    regions: list[int]
    parent: int
    source: Any


class _Flow:
    """Follows every value back to the arguments."""

    def __init__(self, module: Any, tensors: Sequence[str]) -> None:
        self.types: dict[int, str] = {}
        self.operations: list[_Operation] = []
        self._within: dict[int, list[_Operation]] = defaultdict(list)
        # By region, the arguments of each of its blocks. The entry block comes first.
        self._blocks: dict[int, dict[int, list[int]]] = defaultdict(dict)
        self._users: dict[int, set[int]] = defaultdict(set)
        self.origins: dict[int, set[_Origin]] = defaultdict(set)
        module.walk(self._note)
        self._functions = {
            each.source.get_str_attr("sym_name"): each.regions[0]
            for each in self.operations
            if each.name == "tt.func"
        }
        parameters = self._entry(self._functions[module.get_entry_func_name()])
        pointers = [each for each in parameters if self.is_pointer(each)]
        for value, name in zip(pointers, tensors, strict=True):
            self.origins[value].add(_Origin(name, "address"))
        for operation in self.operations:
            self._link(operation)
        self._spread()
        stored: set[str] = set()
        for access in filter(self.is_access, self.operations):
            names = self.accessed(access)
            for value in access.results:
                self.origins[value] |= {_Origin(name, "contents") for name in names}
                self.origins[value] |= {_Origin(name, "stored") for name in names & stored}
            stored |= set() if access.name in _LOADS else names
        self._spread()

    def _ids(self, values: Iterable[Any]) -> list[int]:
        found = [(each.id(), str(each.get_type())) for each in values]
        self.types.update(found)
        return [id for id, _ in found]

    def _note(self, op: Any) -> None:
        if (block := op.get_block()) is None:
            return
        parent = block.get_parent().id()
        if block.id() not in self._blocks[parent]:
            arguments = map(block.get_argument, range(block.get_num_arguments()))
            self._blocks[parent][block.id()] = self._ids(arguments)
        operation = _Operation(
            op.get_name(),
            self._ids(map(op.get_operand, range(op.get_num_operands()))),
            self._ids(map(op.get_result, range(op.get_num_results()))),
            [op.get_region(number).id() for number in range(op.get_num_regions())],
            parent,
            op,
        )
        self.operations.append(operation)
        self._within[parent].append(operation)

    def _entry(self, region: int) -> list[int]:
        return next(iter(self._blocks[region].values()), [])

    def _yielded(self, region: int) -> list[list[int]]:
        ends = ("scf.yield", "scf.condition", "tt.return")
        return [each.operands for each in self._within[region] if each.name in ends]

    def _handovers(self, op: _Operation) -> Iterator[tuple[list[int], list[int]]]:
        """Values that go to others one by one. Leading ones, such as a loop's bounds, do not."""
        if op.name == "tt.call":
            regions = [self._functions[op.source.get_flat_symbol_ref_attr("callee")]]
        else:
            regions = op.regions
        yield op.operands, self._entry(regions[0])
        if op.name == "scf.while":
            before, after = regions
            yield from ((each, self._entry(after)) for each in self._yielded(before))
            yield from ((each, self._entry(before)) for each in self._yielded(after))
            regions = [before]
        for region in regions:
            yield from ((each, op.results) for each in self._yielded(region))
        if op.name == "scf.for":
            yield op.operands, op.results
            yield from ((each, self._entry(regions[0])) for each in self._yielded(regions[0]))

    def _link(self, op: _Operation) -> None:
        if op.name in ("scf.for", "scf.while", "scf.if", "tt.call"):
            for sources, targets in self._handovers(op):
                for source, target in zip(sources[::-1], targets[::-1], strict=False):
                    self._users[source].add(target)
        elif not self.is_access(op):
            targets = op.results
            if op.name.startswith("cf."):
                targets = [v for block in [*self._blocks[op.parent].values()][1:] for v in block]
            for source in op.operands:
                self._users[source].update(targets)

    def _spread(self) -> None:
        waiting = list(self.origins)
        while waiting:
            value = waiting.pop()
            for user in self._users[value]:
                if not self.origins[value] <= self.origins[user]:
                    self.origins[user] |= self.origins[value]
                    waiting.append(user)

    def is_pointer(self, value: int) -> bool:
        return bool(_POINTER.search(self.types[value]))

    def is_access(self, op: _Operation) -> bool:
        """An operation that we do not know is one if a pointer goes in and none comes out."""
        if op.name in _HARMLESS or op.name.startswith(_CONTROL):
            return False
        if op.name in _OPAQUE and not op.source.get_bool_attr("pure"):
            return True
        return any(map(self.is_pointer, op.operands)) and not any(map(self.is_pointer, op.results))

    def named(self, values: Iterable[int], *, kind: _Kind) -> set[str]:
        origins = (each for value in values for each in self.origins[value])
        return {each.argument for each in origins if each.kind == kind}

    def accessed(self, op: _Operation) -> set[str]:
        is_known = op.name in (*_LOADS, *_STORES, *_ATOMICS)
        return self.named(op.operands[:1] if is_known else op.operands, kind="address")

    def makes_pointer(self, op: _Operation) -> bool:
        """Of an integer that is no argument's address."""
        if op.name == "tt.int_to_ptr":
            return not self.named(op.operands, kind="address")
        if op.name in _OPAQUE and self.is_access(op):
            wide = (each for each in op.operands if re.search(r"(^|x)i64>?$", self.types[each]))
            return any(not self.named([each], kind="address") for each in wide)
        return False


def read_effects(module: Any, tensors: Sequence[str]) -> Effects:
    """`tensors` name the pointers and descriptors among the kernel's parameters, in their order."""
    flow = _Flow(module, tensors)
    accesses = [(op, flow.accessed(op)) for op in flow.operations if flow.is_access(op)]

    def all_but(names: Sequence[str]) -> frozenset[str]:
        return frozenset().union(*(found for op, found in accesses if op.name not in names))

    def feeding_others(kind: _Kind) -> frozenset[str]:
        stores = ((op, targets) for op, targets in accesses if op.name not in _LOADS)
        return frozenset(
            source
            for op, targets in stores
            for source in flow.named(op.operands, kind=kind)
            if targets - {source}
        )

    written, feeding = all_but(_LOADS), feeding_others("contents")
    # A lock or a counter reaches the outputs through a branch.
    branches = ("scf.if", "scf.condition", "cf.cond_br")
    conditions = (op.operands[0] for op in flow.operations if op.name in branches)
    atomic = all_but((*_LOADS, *_STORES))
    feeding |= flow.named(conditions, kind="contents") & atomic if len(written) > 1 else set()
    steered = [op.operands[0] for op, _ in accesses if op.operands]
    for op in flow.operations:
        steered += op.operands[: _LOOP_BOUNDS.get(op.name, 0)]
    computed = (flow.types[each] for op in flow.operations for each in op.results)
    floats = {name for kind in computed if "!tt." not in kind for name in _FLOAT.findall(kind)}
    return Effects(
        read=all_but(_STORES),
        written=written,
        atomic=atomic,
        scratch=written & feeding,
        steering=frozenset(flow.named(steered, kind="contents")),
        reread=feeding_others("stored"),
        floats=frozenset(floats | ({"tf32"} if _TF32_DOT.search(module.str_nodebug()) else set())),
        loads_pointers=any(map(flow.makes_pointer, flow.operations)),
    )
