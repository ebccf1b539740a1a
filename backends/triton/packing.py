"""Turns a call into bytes for another process, and back.

A kernel travels as its source, so the child never imports the script or notebook that defines it.
Recorded calls name the `rebuild_kernel` and `tritons_own` of this module, which must stay.
"""

import io
import linecache
import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from importlib import import_module
from operator import attrgetter
from types import ModuleType
from typing import Any

import cloudpickle

from tiletune.backends.triton import sources
from tiletune.backends.triton.call import Call, Checking, named_tensors
from tiletune.backends.triton.tensors import MARGIN_BYTES, Layout, Region, View, is_torch_tensor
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
            checking = Checking(**_load(self.checking, find)) if with_checking else Checking()
            return Call(**_load(self.code, find), checking=checking)
        except Exception as error:
            raise NotPortableError(f"{type(error).__name__}: {error}") from None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, tensors: list[Any], borrowed: list[object] | None) -> None:
        super().__init__(file)
        self._tensors, self._borrowed = tensors, borrowed

    def persistent_id(self, value: object) -> tuple[str, int] | None:
        if is_torch_tensor(value) or isinstance(value, View):
            return "tensor", _place(self._tensors, value)
        if self._borrowed is not None and not _is_taken_apart(value):
            return "borrowed", _place(self._borrowed, value)
        return None

    def reducer_override(self, value: Any) -> Any:
        return reduce_tritons(value) or super().reducer_override(value)


def reduce_tritons(value: Any) -> tuple[Any, ...] | None:
    """How a kernel or a dtype of Triton's is pickled. None for any other value."""
    import triton.language as tl

    if sources.is_jit_function(value):
        return _reduce_kernel(value)
    if type(value) is tl.dtype and hasattr(tl, value.codegen_name()):
        return tritons_own, ("triton.language", value.codegen_name())
    return None


def _is_taken_apart(value: object) -> bool:
    """Whether a call that stays in this process still gets its own copy of this value."""
    is_plain = isinstance(value, tuple | list | dict | str | int | float | None)
    return is_plain or is_torch_tensor(getattr(value, "base", None))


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
            # The interpreter keeps no source, and this process may have to pass the kernel on.
            function.raw_src, function.starting_line_number = list(lines), first
        elif text not in (None, function.src):
            function._unsafe_update_src(text)
    finally:
        del linecache.cache[file]
    return function


def dumps(value: object) -> bytes:
    """For a value that may hold kernels, and views in place of tensors."""
    views: list[Any] = []
    return pickle.dumps((_dump(value, views, None), views))


def loads(data: bytes) -> Any:
    code, views = pickle.loads(data)
    return _load(code, lambda reference: views[reference[1]])


def _dump(value: object, tensors: list[Any], borrowed: list[object] | None) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file, tensors, borrowed).dump(value)
    except Exception as error:
        raise NotPortableError(f"{type(error).__name__}: {error}") from None
    return file.getvalue()


def _load(data: bytes, find: Callable[[tuple[str, int]], Any]) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    unpickler.persistent_load = find  # type: ignore[method-assign]
    return unpickler.load()


def pack(
    call: Call,
    *,
    margin: int = MARGIN_BYTES,
    in_place: bool = False,
    captured_bytes: int = _CAPTURED_BYTES,
) -> tuple[PackedCall, Layout]:
    """With `in_place`, the kernel and all functions are borrowed, so that any will do.

    So are tensors that are not PyTorch's, though their memory is in the layout where it can be.
    """
    tensors: list[Any] = []
    borrowed: list[object] | None = [] if in_place else None
    twins = {name: as_torch_tensor(each) for name, each in named_tensors(call.named).items()}
    arguments = {name: _place(tensors, each) for name, each in twins.items() if each is not None}
    checking = _dump(vars(call.checking), tensors, borrowed)
    needed = len(tensors)
    code = {each.name: getattr(call, each.name) for each in fields(call) if each.name != "checking"}
    dumped = _dump(code, tensors, borrowed)
    copied = [
        each
        for number, each in enumerate(tensors)
        if is_torch_tensor(each) and not each.is_meta
        if number < needed or View.of(each).span <= captured_bytes
    ]
    layout = Layout(copied, margin)
    packed = PackedCall(
        code=dumped,
        checking=checking,
        views=tuple(layout.view(each) if is_torch_tensor(each) else each for each in tensors),
        regions=layout.regions,
        arguments=arguments,
        borrowed=tuple(borrowed or ()),
    )
    return packed, layout


def as_torch_tensor(tensor: Any) -> Any:
    """A tensor of PyTorch's that shares the memory of any other. None if it does not tell where."""
    if is_torch_tensor(tensor) or isinstance(tensor, View):
        return tensor
    torch = sys.modules.get("torch")
    if torch and hasattr(tensor, "__dlpack__"):
        return torch.from_dlpack(tensor)
    return (
        torch.as_tensor(tensor) if torch and hasattr(tensor, "__cuda_array_interface__") else None
    )
