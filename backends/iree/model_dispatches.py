"""A model's dispatches, each as a module that runs by itself."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tiletune.backends.interface import Device
from tiletune.backends.iree.loaded import Signature
from tiletune.backends.iree.operations.description import type_of
from tiletune.backends.iree.program import IreeProgram
from tiletune.backends.iree.timing import timing_repeats
from tiletune.common.hashing import fingerprint
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.iree.root_ops import RootOp
from tiletune.spaces.targets import Target
from tiletune.spaces.verification import Case, Tolerance
from tiletune.spaces.workload import Buffer, Problem, Workload

# Stands for the executable's name, which differs between equal dispatches.
PLACEHOLDER = "tiletune_dispatch"
# Increment it whenever a dispatch gets other inputs or tolerances, so that results go stale.
_CASE_VERSION = "1"


@dataclass(frozen=True, kw_only=True)
class Executable:
    """One `flow.executable`, under its name in the model.

    `unique_indices` names a scatter's buffer of indices, if they must not repeat.
    """

    name: str
    text: str
    buffers: tuple[Buffer, ...]
    calls: int
    unique_indices: str | None = None


@dataclass(frozen=True, kw_only=True)
class DispatchGroup(Workload):
    """Dispatches with the same root op. One spec entry matches all, so they are tuned together.

    `precision` is the narrowest type in which the root rounds. `on_cpu` replaces the root and its
    matcher when compiling for the CPU rewrites the op.
    """

    origin: str
    model: str
    root: RootOp
    matcher: str
    on_cpu: tuple[RootOp, str] | None
    precision: np.dtype[np.generic]
    executables: tuple[Executable, ...]
    checked_against: str = "default"

    @property
    def calls(self) -> int:
        return sum(each.calls for each in self.executables)

    @cached_property
    def problem(self) -> Problem:
        kind = type(self.root).__name__.removesuffix("Root").lower()
        options = {"dispatch": f"{kind}_{fingerprint(self._module)[:6]}"}
        return Problem(self.model, self.root.sizes, self.root.input_dtype, options)

    @cached_property
    def _buffers(self) -> list[list[Buffer]]:
        return [
            [replace(buffer, name=f"{buffer.name}_{number}") for buffer in each.buffers]
            for number, each in enumerate(self.executables)
        ]

    @cached_property
    def _signature(self) -> Signature:
        return Signature(tuple(buffer for buffers in self._buffers for buffer in buffers))

    @cached_property
    def _module(self) -> str:
        results = self._signature.results
        arguments = ", ".join(
            f"%{each.name}: {type_of(each)}"
            + (f" {{iree.abi.output = {results.index(each)} : index}}" if each in results else "")
            for each in self._signature.arguments
        )
        names = [f"{PLACEHOLDER}_{number}" for number in range(len(self.executables))]
        texts = (
            e.text.replace(PLACEHOLDER, n) for e, n in zip(self.executables, names, strict=True)
        )
        types = ", ".join(map(type_of, results))
        return "\n".join(
            [
                *texts,
                f"func.func @main({arguments}) -> ({types}) {{",
                *map(_call, names, self._buffers),
                f"  return {', '.join(f'%{each.name}_result' for each in results)} : {types}",
                "}\n",
            ]
        )

    def _case(self) -> Case:
        case = compared_case(self._signature, self.precision)
        inputs = dict(case.inputs)
        for number, each in enumerate(self.executables):
            if each.unique_indices:
                indices = inputs[f"{each.unique_indices}_{number}"]
                indices.reshape(-1)[:] = np.arange(indices.size)
        return replace(case, inputs=inputs)

    def iree_program(self, target: Target, device: Device | None) -> IreeProgram:
        root, matcher = (target.family == "cpu" and self.on_cpu) or (self.root, self.matcher)
        return IreeProgram(
            module=self._module,
            root=root,
            matcher=matcher,
            signature=self._signature,
            case=self._case,
            case_hash=_CASE_VERSION,
            target=target,
            repeats=timing_repeats(self.root, self._signature, target) if device else 1,
        )


def _call(name: str, buffers: Sequence[Buffer]) -> str:
    operands = [each for each in buffers if each.role != "output"]
    results = [each for each in buffers if each.role != "input"]
    tied = (f"%{e.name} as {type_of(e)}" if e.role == "inout" else type_of(e) for e in results)
    return (
        f"  {', '.join(f'%{each.name}_result' for each in results)} = flow.dispatch "
        f"@{name}::@{name}({', '.join(f'%{each.name}' for each in operands)}) : "
        f"({', '.join(map(type_of, operands))}) -> ({', '.join(tied)})"
    )


def compared_case(signature: Signature, precision: np.dtype[np.generic]) -> Case:
    """Seeded inputs. The expected outputs are those of the default compilation."""

    def rounding(buffer: Buffer) -> np.dtype[np.generic]:
        is_finer = is_float(buffer.dtype) and buffer.dtype.itemsize > precision.itemsize
        return precision if is_finer and is_float(precision) else buffer.dtype

    inputs = {each.name: _contents(each) for each in signature.with_role("input", "inout")}
    return Case(inputs, {}, {each.name: Tolerance(rounding(each)) for each in signature.results})


def _contents(buffer: Buffer) -> Array:
    rng = np.random.default_rng(zlib.crc32(buffer.name.encode()))
    if not is_float(buffer.dtype):
        # A wide integer may be an index, and 0 and 1 are in range.
        return rng.integers(0, 8 if buffer.dtype.itemsize == 1 else 2, buffer.shape, buffer.dtype)
    values: Array = np.asarray(rng.standard_normal(buffer.shape, np.float32))
    # Weights of this size keep activations near 1, layer after layer. A vector is kept positive,
    # since it may be a variance, and small, since it may be a bias.
    if len(buffer.shape) > 1:
        values *= math.sqrt(2 * min(buffer.shape[0], buffer.shape[-1]) / values.size)
    else:
        values = np.abs(values) / 256
    return np.asarray(values).astype(buffer.dtype)
