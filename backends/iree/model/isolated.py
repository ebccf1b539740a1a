"""Writes a module that runs some of a model's executables by themselves, and data for it."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tiletune.backends.iree.calls import FunctionSignature
from tiletune.backends.iree.compiler import AS_FORMED
from tiletune.backends.iree.flags import dispatch_flags
from tiletune.backends.iree.model.roots import Root
from tiletune.backends.iree.model.sizes import Scalar, Site, SizeSet
from tiletune.backends.iree.operations.description import type_of
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.verification import Case, Tolerance
from tiletune.spaces.workload import Buffer

# Stands for the executable's name, which differs between equal dispatches.
PLACEHOLDER = "tiletune_dispatch"
# Small bytes less a zero point are all nearly equal, so a norm of them cancels. No draw can move
# integers to show that, and right configs would look wrong.
_WIDE_BYTES = 128


@dataclass(frozen=True, kw_only=True)
class Executable:
    """One `flow.executable`, under its name in the model, which calls it by `symbol`.

    `root` may instead say why it has none. `gains_batch_loop` is as in `IreeProgram`.
    `sites` has its call at each set of sizes where that is known, and the first that is given
    comes first. `promises` is what the model knows of its integer arguments, by their places.
    `unique_indices` names a scatter's buffer of indices, if they must not repeat.
    """

    name: str
    symbol: str
    text: str
    root: Root | str
    gains_batch_loop: bool = False
    calls: int = 0
    sites: Mapping[SizeSet, Site] = field(default_factory=dict)
    promises: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    unique_indices: str | None = None


# For each function of a module, the executables that it calls, by their places, and how.
SitesByFunction = Mapping[str, Mapping[int, Site]]


def signature_of(function: str, sites: Mapping[int, Site]) -> FunctionSignature:
    buffers = (each for number, site in sites.items() for each in _numbered(site, number))
    return FunctionSignature(tuple(each for each in buffers if isinstance(each, Buffer)), function)


def _numbered(site: Site, number: int) -> list[Buffer | Scalar]:
    return [
        replace(each, name=f"{each.name}_{number}") if isinstance(each, Buffer) else each
        for each in site.arguments
    ]


def module_flags(model_flags: Sequence[str]) -> tuple[str, ...]:
    """The compiler's first phases would rewrite a dispatch that is formed already."""
    return (*dispatch_flags(model_flags), AS_FORMED)


def module_text(executables: Sequence[Executable], plan: SitesByFunction) -> str:
    texts = (e.text.replace(PLACEHOLDER, f"{PLACEHOLDER}_{n}") for n, e in enumerate(executables))
    functions = (_function(name, sites, executables) for name, sites in plan.items())
    return "\n".join([*texts, *functions])


def _function(name: str, sites: Mapping[int, Site], executables: Sequence[Executable]) -> str:
    signature = signature_of(name, sites)
    results = signature.results
    arguments = ", ".join(
        f"%{each.name}: {type_of(each)}"
        + (f" {{iree.abi.output = {results.index(each)} : index}}" if each in results else "")
        for each in signature.arguments
    )
    types = ", ".join(map(type_of, results))
    return "\n".join(
        [
            f"func.func @{name}({arguments}) -> ({types}) {{",
            *(line for n, site in sites.items() for line in _call(n, site, executables[n])),
            f"  return {', '.join(f'%{each.name}_result' for each in results)} : {types}",
            "}\n",
        ]
    )


def _call(number: int, site: Site, executable: Executable) -> Iterator[str]:
    """Scalars are hidden from the compiler, so that it builds the code for any size."""
    operands, results = [], []
    for place, each in enumerate(_numbered(site, number)):
        if isinstance(each, Scalar):
            value = f"%scalar{place}_{number}"
            literal = f"{each.value:.9e}" if isinstance(each.value, float) else each.value
            yield f"  {value} = util.unfoldable_constant {literal} : {each.type}"
            if bounds := executable.promises.get(place):
                listed = ", ".join(f"{name} = {bound}" for name, bound in bounds.items())
                yield f"  {value}_known = util.assume.int {value}<{listed}> : {each.type}"
            operands.append((f"{value}_known" if bounds else value, each.type))
        else:
            operands += [(f"%{each.name}", type_of(each))] if each.role != "output" else []
            results += [each] if each.role != "input" else []
    counts = {f"%count{place}_{number}": count for place, count in enumerate(site.workload)}
    yield from (f"  {value} = arith.constant {count} : index" for value, count in counts.items())
    name, workload = f"{PLACEHOLDER}_{number}", f"[{', '.join(counts)}]" if counts else ""
    tied = (f"%{e.name} as {type_of(e)}" if e.role == "inout" else type_of(e) for e in results)
    yield (
        f"  {', '.join(f'%{each.name}_result' for each in results)} = flow.dispatch "
        f"@{name}::@{name}{workload}({', '.join(value for value, _ in operands)}) : "
        f"({', '.join(kind for _, kind in operands)}) -> ({', '.join(tied)})"
    )


def dequantizes(signature: FunctionSignature) -> bool:
    """Whether it makes floats from bytes, with no float among its inputs."""
    read = [each.dtype for each in signature.with_role("input", "inout")]
    has_bytes = any(each.kind in "iu" and each.itemsize == 1 for each in read)
    makes_floats = any(is_float(each.dtype) for each in signature.results)
    return has_bytes and makes_floats and not any(map(is_float, read))


def compared_case(
    signature: FunctionSignature,
    executables: Sequence[Executable],
    precision: np.dtype[np.generic],
    *,
    as_weights: bool = True,
) -> Case:
    """Seeded inputs. The expected outputs are those of the default compilation."""
    buffers = signature.with_role("input", "inout")
    bounds = {1: _WIDE_BYTES} if dequantizes(signature) else {}
    inputs = {
        each.name: seeded(each, as_weights=as_weights, below=bounds.get(each.dtype.itemsize))
        for each in buffers
    }
    for number, each in enumerate(executables):
        if (indices := inputs.get(f"{each.unique_indices}_{number}")) is not None:
            indices.reshape(-1)[:] = np.arange(indices.size)
    sizes = [each.size for each in inputs.values()]
    compared = {
        each.name: Tolerance.of([each.dtype, precision]).reading(sizes, math.prod(each.shape))
        for each in signature.results
    }
    return Case(inputs, {}, compared)


def seeded(buffer: Buffer, *, as_weights: bool = True, below: int | None = None) -> Array:
    """Integers stay `below` a bound, if one is given."""
    rng = np.random.default_rng(zlib.crc32(buffer.name.encode()))
    if buffer.dtype.kind == "b":
        return np.asarray(rng.random(buffer.shape) < 0.5)
    if not is_float(buffer.dtype):
        # A wide integer may be an index, and 0 and 1 are in range.
        bound = below or (8 if buffer.dtype.itemsize == 1 else 2)
        return rng.integers(0, min(bound, np.iinfo(buffer.dtype).max), buffer.shape, buffer.dtype)
    values: Array = np.asarray(rng.standard_normal(buffer.shape, np.float32))
    # Weights of this size keep activations near 1, layer after layer. A vector is kept positive,
    # since it may be a variance, and small, since it may be a bias.
    if len(buffer.shape) <= 1:
        values = np.abs(values) / (256 if as_weights else 1)
    elif as_weights:
        values *= math.sqrt(2 * min(buffer.shape[0], buffer.shape[-1]) / values.size)
    return np.asarray(values).astype(buffer.dtype)
