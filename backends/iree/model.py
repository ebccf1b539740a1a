"""Reads an MLIR model: has the compiler form its dispatches, and groups them by root op."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree.compiler import INPUT_NAME, compile_module, find_tool
from tiletune.backends.iree.loaded import Signature
from tiletune.backends.iree.model_dispatches import PLACEHOLDER, DispatchGroup, Executable
from tiletune.common.errors import InputError
from tiletune.common.user_files import read_text
from tiletune.spaces.dtypes import DTYPES, is_float
from tiletune.spaces.iree.root_ops import AttentionRoot, ScatterRoot
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.targets import TARGETS
from tiletune.spaces.workload import Buffer

MAX_FILE_MIB = 2048
# The weights do not affect how dispatches are formed, so they are left out of the output.
_FLOW_FLAGS = (
    "--compile-to=flow",
    "--mlir-elide-elementsattrs-if-larger=4096",
    "--mlir-elide-resource-strings-if-larger=65536",
)
_TENSOR = re.compile(r"tensor<((?:[\d?]+x)*)(\w+)>")
_BINDING = re.compile(r"!iree_tensor_ext\.dispatch\.tensor<(\w+):(.*)>")
_ROLES = {"readonly": "input", "writeonly": "output", "readwrite": "inout"}


@dataclass(frozen=True)
class Skipped:
    name: str
    calls: int
    reason: str


@dataclass(frozen=True, kw_only=True)
class Model:
    """`signature` is that of its first public function, or says why that cannot be run."""

    path: Path
    text: str
    groups: tuple[DispatchGroup, ...]
    skipped: tuple[Skipped, ...]
    signature: Signature | str
    precision: np.dtype[Any]


def load(path: Path, shape: Shape | None) -> list[DispatchGroup]:
    found = [each for each in read_model(path).groups if shape in (None, each.root.sizes)]
    if not found:
        of_shape = f" of the shape {format_shape(shape)}" if shape else ""
        raise InputError(f"{path} has no dispatch{of_shape} that can be tuned.")
    return found


def read_model(path: Path) -> Model:
    return _analyse(path, read_text(path, max_mib=MAX_FILE_MIB))


def compiler_message(error: CandidateError, path: Path) -> InputError:
    return InputError(f"Cannot compile {path}.\n{error.log.replace(INPUT_NAME, str(path)).strip()}")


@lru_cache(maxsize=2)
def _analyse(path: Path, text: str) -> Model:
    find_tool()
    from iree.compiler import ir

    try:
        flow = compile_module(text, TARGETS["cpu"], flags=_FLOW_FLAGS).binary
    except CandidateError as error:
        raise compiler_message(error, path) from None
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.parse(flow)
        ops = list(_walk(module.operation))
        groups, skipped = _group_dispatches(path, ops)
        tensors = (_TENSOR.search(str(each.type)) for op in ops for each in op.results)
        types = [DTYPES[found[2]] for found in tensors if found and found[2] in DTYPES]
        return Model(
            path=path,
            text=text,
            groups=tuple(groups),
            skipped=tuple(skipped),
            signature=_entry_signature(module),
            precision=min(filter(is_float, types), key=lambda t: t.itemsize, default=DTYPES["f32"]),
        )


def _walk(op: Any) -> Iterator[Any]:
    yield op
    for child in (each for region in op.regions for block in region for each in block):
        yield from _walk(child.operation)


def _name(op: Any) -> str:
    return str(op.attributes["sym_name"].value)


def _group_dispatches(path: Path, ops: list[Any]) -> tuple[list[DispatchGroup], list[Skipped]]:
    from tiletune.backends.iree.model_roots import UntunableError, find_root, with_batch_of_one

    dispatches = (op for op in ops if op.name == "flow.dispatch")
    calls = Counter(op.attributes["entry_points"][0].value[0] for op in dispatches)
    groups: dict[str, DispatchGroup] = {}
    skipped = []
    for op in (each for each in ops if each.name == "flow.executable"):
        function = next((each for each in _walk(op) if each.name == "func.func"), op)
        name, count = _name(function), calls[_name(op)]
        try:
            if function is op:
                raise UntunableError("it is compiled already")
            arguments = list(function.regions[0].blocks[0].arguments)
            buffers = tuple(_binding(place, str(e.type)) for place, e in enumerate(arguments))
            root, matcher, root_op = find_root(function)
        except (UntunableError, InputError) as error:
            skipped.append(Skipped(name, count, str(error)))
            continue
        text = op.get_asm(use_local_scope=True)
        for symbol in (name, _name(op)):
            text = re.sub(rf'@"?{re.escape(symbol)}(?![\w$.])"?', f"@{PLACEHOLDER}", text)
        executable = Executable(name=name, text=text, buffers=buffers, calls=count)
        if isinstance(root, ScatterRoot) and root.unique_indices:
            sources = getattr(root_op.operands[1].owner, "operands", ())
            loaded = (b.name for b, a in zip(buffers, arguments, strict=True) if a in [*sources])
            executable = replace(executable, unique_indices=next(loaded, None))
        rounding_type = root_op.operands[
            0 if isinstance(root, AttentionRoot) else -1
        ].type.element_type
        group = groups.get(matcher) or DispatchGroup(
            origin=str(path),
            model=path.name,
            root=root,
            matcher=matcher,
            on_cpu=with_batch_of_one(root, root_op),
            precision=DTYPES.get(str(rounding_type), DTYPES["f32"]),
            executables=(),
        )
        groups[matcher] = replace(group, executables=(*group.executables, executable))
    return list(groups.values()), skipped


def _binding(place: int, type_text: str) -> Buffer:
    found = _BINDING.fullmatch(type_text)
    if not found:
        is_extent = type_text == "index"
        raise InputError("it has dynamic shapes" if is_extent else f"it takes a {type_text} scalar")
    return _buffer(f"arg{place}", found[2], _ROLES[found[1]])


def _buffer(name: str, type_text: str, role: Any) -> Buffer:
    found = _TENSOR.fullmatch(type_text)
    if found and "?" in found[1]:
        raise InputError("it has dynamic shapes")
    if not found or found[2] not in DTYPES:
        raise InputError(f"no test data can be generated for its {type_text}")
    return Buffer(name, tuple(map(int, found[1].split("x")[:-1])), DTYPES[found[2]], role)


def _entry_signature(module: Any) -> Signature | str:
    functions = (each.operation for each in module.body if each.operation.name == "util.func")
    public = [each for each in functions if "iree.abi.stub" in each.attributes]
    # An exported PyTorch model has an asynchronous function, and a plain one that wraps it.
    entry = next((each for each in public if not _name(each).endswith("$async")), None)
    if entry is None:
        return "it has no public function"
    async_forms = [each for each in public if _name(each) == f"{_name(entry)}$async"]
    ops = list(_walk((async_forms or [entry])[0]))
    imported = [op.results[0] for op in ops if op.name == "hal.tensor.import"]
    exported = [op.operands[0] for op in ops if op.name == "hal.tensor.export"]
    kind = entry.attributes["function_type"].value
    if (len(imported), len(exported)) != (len(kind.inputs), len(kind.results)) or not exported:
        return f"{_name(entry)} takes or returns more than tensors that it uses"
    try:
        buffers = [
            _buffer(f"{role}{place}", str(value.type), role)
            for role, values in (("input", imported), ("output", exported))
            for place, value in enumerate(values)
        ]
    except InputError as error:
        return str(error)
    return Signature(tuple(buffers), _name(entry), outputs_in_place=False)
