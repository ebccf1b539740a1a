"""What tells one call from another in the database."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

from tiletune.backends.triton import sources
from tiletune.backends.triton.call import Call, Hook, tensors_in
from tiletune.backends.triton.tensors import (
    SMALL_STORAGE_BYTES,
    specialises_on_storage,
    storage_bytes,
)
from tiletune.backends.triton.workload import CallSignature
from tiletune.common.hashing import fingerprint
from tiletune.spaces.config import Config, Value
from tiletune.spaces.workload import Problem
from tiletune.workloads.kernels.function_identity import function_identity

# The option that names the arguments whose values are the shape.
AXES = "shape_of"
# Triton compiles apart for addresses and integers that are multiples of this.
DIVISOR = 16
_MAX_VARIANT_LETTERS = 100


@dataclass(frozen=True)
class KernelTraits:
    """What is the same in all calls of a jit function."""

    function: Any

    @cached_property
    def texts(self) -> list[str]:
        return sources.kernel_texts(self.function)

    @cached_property
    def constexprs(self) -> frozenset[str]:
        parameters = inspect.signature(self.function.fn).parameters.values()
        return frozenset(each.name for each in parameters if "constexpr" in str(each.annotation))

    def _named_in(self, option: str) -> frozenset[str]:
        given = sources.jit_options(self.function).get(option) or ()
        names = enumerate(self.function.arg_names)
        return frozenset(name for number, name in names if number in given or name in given)

    @cached_property
    def unspecialised(self) -> frozenset[str]:
        return self._named_in("do_not_specialize")

    @cached_property
    def unaligned(self) -> frozenset[str]:
        return self.unspecialised | self._named_in("do_not_specialize_on_alignment")


def dtype_name(dtype: object) -> str:
    """As the database spells it, such as `f16`. Exported modules do the same."""
    name = str(dtype).rpartition(".")[2]
    for long, short in (("float", "f"), ("fp", "f"), ("uint", "u"), ("int", "i")):
        name = name.replace(long, short)
    return name


def _dtypes(value: Any) -> Iterator[str]:
    if isinstance(value, tuple):
        for each in value:
            yield from _dtypes(each)
    elif hasattr(value, "data_ptr"):
        yield dtype_name(value.dtype)
    else:
        yield from (dtype_name(each.dtype) for each in tensors_in(value))


def _is_extent(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def _plain(value: object) -> Value:
    return value if type(value) in (bool, int, str) else sources.describe(value)  # type: ignore[return-value]


def _integer_words(name: str, value: int, traits: KernelTraits) -> Iterator[str]:
    if value == 1 and name not in traits.unspecialised:
        yield "one"
    elif value % DIVISOR and name not in traits.unaligned:
        yield "unaligned"
    if not -(2**31) <= value < 2**31:
        yield "wide"


def _specialisation(name: str, value: Any, traits: KernelTraits) -> Iterator[tuple[str, str]]:
    """Pairs of a word and an argument. An aligned one, the usual kind, has none."""
    if name in traits.constexprs or name not in traits.function.arg_names:
        yield "", f"{name}={sources.describe(value)}"
    elif isinstance(value, tuple):
        for each in value:
            yield from _specialisation(name, each, traits)
    elif tensors := list(tensors_in(value)):
        if name not in traits.unaligned and tensors[0].data_ptr() % DIVISOR:
            yield "unaligned", name
        if specialises_on_storage() and storage_bytes(tensors[0]) >= SMALL_STORAGE_BYTES:
            yield "wide", name
    elif type(value) is int:
        yield from ((word, name) for word in _integer_words(name, value, traits))
    elif not isinstance(value, bool | float):
        yield "", f"{name}={sources.describe(value)}"


def _variant(named: Mapping[str, Any], traits: KernelTraits) -> str:
    kinds: dict[str, list[str]] = {"": []}
    for name, value in named.items():
        for kind, word in _specialisation(name, value, traits):
            kinds.setdefault(kind, []).append(word)
    words = [*kinds.pop(""), *(f"{kind}={','.join(kinds[kind])}" for kind in sorted(kinds))]
    text = " ".join(words) or "aligned"
    if len(text) > _MAX_VARIANT_LETTERS:
        return f"{text[:_MAX_VARIANT_LETTERS].rpartition(' ')[0]} #{fingerprint(text)[:12]}".strip()
    return text


def sign(call: Call, keys: Sequence[str], traits: KernelTraits, hooks: object) -> CallSignature:
    """`hooks` is what `describe_hooks` gives."""
    given, names = call.named, list(traits.function.arg_names)
    named = {name: given[name] for name in [*names, *sorted(given)] if name in given}
    keyed = {
        n: named[n] for n in keys if n in named and not any(True for _ in tensors_in(named[n]))
    }
    extents = {name: int(value) for name, value in keyed.items() if _is_extent(value)}
    options = {name: _plain(value) for name, value in keyed.items() if name not in extents}
    dtypes = [each for value in named.values() for each in _dtypes(value)]
    problem = Problem(
        workload=traits.function.fn.__name__,
        shape=tuple(extents.values()),
        dtype=",".join(dtypes[:1] if len(set(dtypes)) == 1 else dtypes),
        options=({AXES: ",".join(extents)} if extents else {}) | options,
    )
    passed = [*named.values(), *call.objects.values()]
    callees = [each for each in passed if sources.is_jit_function(each)]
    texts = [*traits.texts, *(text for each in callees for text in sources.kernel_texts(each))]
    return CallSignature(
        problem=problem,
        variant=_variant({n: v for n, v in named.items() if n not in keyed}, traits),
        source_hash=fingerprint(texts, list(keys), _surroundings(call, hooks)),
        has_reference=call.checking.reference is not None,
        tensor_count=len(dtypes),
    )


def _surroundings(call: Call, hooks: object) -> list[object]:
    """The Python around the kernel that decides whether a config is right, and how it is timed."""
    wrappers = sources.layers(call.kernel)[:-1]
    heuristics = [each for layer in wrappers for each in getattr(layer, "values", {}).values()]
    checking = call.checking
    texts = [
        *(function_identity(each, "constants") for each in heuristics),
        # The numbers that a grid reads are the call's sizes, and a timer's are no part of a result.
        *(
            function_identity(e, "helpers") if callable(e) else ""
            for e in (call.grid, call.do_bench)
        ),
    ]
    reference = fingerprint(function_identity(checking.reference, "constants"))
    optional = filter(None, [hooks, sorted(checking.ignore), call.use_cuda_graph])
    return [texts, reference, checking.atol, checking.rtol, *optional]


def describe_hooks(call: Call, configs: Sequence[tuple[Config, Hook | None]]) -> object:
    """What runs around a launch, if anything does. `configs` are the user's, before pruning."""
    pairs = [*configs, *call.listed]
    around = [call.pre_hook, call.post_hook]
    hashes = {
        hook: fingerprint(function_identity(hook, "constants"))
        for hook in {*around, *(hook for _, hook in pairs)}
        if hook
    }
    if not (hashes or call.reset_to_zero):
        return None
    distinct = sorted({hashes[hook] if hook else "" for _, hook in pairs})
    # While all configs have one hook, adding a config changes nothing for the others.
    assigned = sorted(fingerprint(config, hook and hashes[hook]) for config, hook in configs)
    is_shared = len({hook and hashes[hook] for _, hook in configs}) <= 1
    return [
        distinct,
        [] if is_shared else assigned,
        [each and hashes[each] for each in around],
        sorted(call.reset_to_zero),
    ]
