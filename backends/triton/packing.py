"""Turns a call into bytes for another process, and back.

A kernel travels as its source, so the child never imports the script or notebook that defines it.
Recorded calls name the `rebuild_kernel` and `tritons_own` of this module, which must stay.
"""

import inspect
import io
import linecache
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from importlib import import_module
from operator import attrgetter
from types import ModuleType
from typing import Any

import cloudpickle

from tiletune.backends.triton import sources
from tiletune.backends.triton.call import Call, Checking, tensors_in
from tiletune.backends.triton.tensors import Layout, Region, View, is_torch_tensor
from tiletune.common.errors import InputError

# A grid may well capture a whole model. Of larger tensors, a grid or a hook sees only the shape.
_CAPTURED_BYTES = 1 << 20


class NotPortableError(InputError):
    """The call cannot be made in another process."""


@dataclass(frozen=True, kw_only=True)
class PackedCall:
    """`code` refers to `views` by number. `checking` is apart, since a build needs none of it.

    `arguments` has the number of each tensor argument's view. `borrowed` are objects that `code`
    refers to in place, which ties the call to this process.
    """

    code: bytes
    checking: bytes
    views: tuple[View, ...]
    regions: tuple[Region, ...]
    arguments: Mapping[str, int]
    borrowed: tuple[object, ...] = ()

    def unpack(self, tensor_of: Callable[[View], Any], *, with_checking: bool) -> Call:
        made: dict[int, Any] = {}

        def load(data: bytes) -> Any:
            unpickler = pickle.Unpickler(io.BytesIO(data))
            unpickler.persistent_load = find  # type: ignore[method-assign]
            return unpickler.load()

        def find(reference: tuple[str, int]) -> Any:
            kind, number = reference
            if kind == "borrowed":
                return self.borrowed[number]
            if number not in made:
                made[number] = tensor_of(self.views[number])
            return made[number]

        if not self.borrowed:
            # A module that is imported for a hook's sake may launch kernels, and must tune none.
            os.environ["TILETUNE_MODE"] = "serve"
        try:
            checking = Checking(**load(self.checking)) if with_checking else Checking()
            return Call(**load(self.code), checking=checking)
        except Exception as error:
            raise NotPortableError(f"{type(error).__name__}: {error}") from None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, tensors: list[Any], borrowed: list[object] | None) -> None:
        super().__init__(file)
        self._tensors, self._borrowed = tensors, borrowed

    def persistent_id(self, value: object) -> tuple[str, int] | None:
        if is_torch_tensor(value) or isinstance(value, View):
            return "tensor", _place(self._tensors, value)
        is_code = callable(value) or hasattr(value, "arg_names")
        if self._borrowed is not None and is_code and not inspect.isclass(value):
            return "borrowed", _place(self._borrowed, value)
        return None

    def reducer_override(self, value: Any) -> Any:
        import triton.language as tl

        if sources.is_jit_function(value):
            return _reduce_kernel(value)
        if type(value) is tl.dtype and hasattr(tl, value.codegen_name()):
            return tritons_own, ("triton.language", value.codegen_name())
        return super().reducer_override(value)


def _place(items: list[Any], value: object) -> int:
    for number, each in enumerate(items):
        if each is value:
            return number
    items.append(value)
    return len(items) - 1


def _reduce_kernel(function: Any) -> tuple[Any, ...]:
    plain = function.fn
    if sources.is_tritons_own(function):
        return tritons_own, (plain.__module__, plain.__qualname__)
    # The interpreter finds the language through the kernel's globals, used or not.
    scope = sources.used_globals(function) | {
        name: value
        for name, value in plain.__globals__.items()
        if isinstance(value, ModuleType) and value.__name__ == "triton.language"
    }
    is_plain = sources.is_interpreted(function) or type(function).__name__ == "JITFunction"
    maker = None if is_plain else type(function)
    lines, first = sources.source_lines(function)
    options, text = sources.jit_options(function), getattr(function, "src", None)
    return rebuild_kernel, (plain, scope, lines, first, maker, options, text)


def tritons_own(module: str, name: str) -> Any:
    return attrgetter(name)(import_module(module))


def rebuild_kernel(
    plain: Any,
    scope: Mapping[str, Any],
    lines: Sequence[str],
    first: int,
    maker: Callable[..., Any] | None,
    options: Mapping[str, Any],
    text: str | None,
) -> Any:
    """On the same line as the original, so that the caller finds its build in Triton's cache."""
    import triton

    plain.__globals__.update(scope)
    file = plain.__code__.co_filename
    linecache.cache[file] = (0, None, ["\n"] * (first - 1) + list(lines), file)
    try:
        function = (maker or triton.jit)(plain, **options)
        if sources.is_interpreted(function):
            function.rewrite()
        elif text not in (None, function.src):
            function._unsafe_update_src(text)
    finally:
        del linecache.cache[file]
    return function


def pack(call: Call, *, in_place: bool = False) -> tuple[PackedCall, Layout]:
    """With `in_place`, the kernel and all functions are borrowed, so that any will do."""
    tensors: list[Any] = []
    borrowed: list[object] = []
    arguments = {}
    for name, value in call.named.items():
        for number, tensor in enumerate(tensors_in(value)):
            arguments[f"{name}[{number}]" if number else name] = _place(tensors, tensor)
    passed = len(tensors)

    def dump(value: object) -> bytes:
        file = io.BytesIO()
        try:
            _Pickler(file, tensors, borrowed if in_place else None).dump(value)
        except Exception as error:
            raise NotPortableError(f"{type(error).__name__}: {error}") from None
        return file.getvalue()

    code = dump({e.name: getattr(call, e.name) for e in fields(call) if e.name != "checking"})
    captured = range(passed, len(tensors))
    checking = dump(vars(call.checking))
    layout = Layout(
        [
            each
            for number, each in enumerate(tensors)
            if is_torch_tensor(each)
            and not each.is_meta
            and (number not in captured or each.untyped_storage().nbytes() <= _CAPTURED_BYTES)
        ]
    )
    views = tuple(layout.view(each) if is_torch_tensor(each) else each for each in tensors)
    packed = PackedCall(
        code=code, checking=checking, views=views, regions=layout.regions, arguments=arguments
    )
    return replace(packed, borrowed=tuple(borrowed)), layout
