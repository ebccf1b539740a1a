"""Runs a launch of Triton's cubin in Triton's interpreter, from the bytes that the driver got."""

import ast
import ctypes
import itertools
import mmap
import re
import sys
import traceback
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

SUCCESS, ILLEGAL_ADDRESS, LAUNCH_FAILED = 0, 700, 719
SCALARS = {
    **{f"i{bits}": getattr(ctypes, f"c_int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(ctypes, f"c_uint{bits}") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("i1", "u1"), ctypes.c_bool),
    "fp32": ctypes.c_float,
    "fp64": ctypes.c_double,
}

_libc = ctypes.CDLL(None)
_memory = interpreter._interpreter


class IllegalAddressError(Exception):
    pass


class CheckedMemory:
    """The interpreter's loads and stores, which would crash the process at a wild address."""

    def __getattr__(self, name):
        return getattr(_memory, name)

    def load(self, addresses, mask, *rest):
        _require_mapped(addresses, mask)
        return _memory.load(addresses, mask, *rest)

    def store(self, addresses, values, mask):
        _require_mapped(addresses, mask)
        return _memory.store(addresses, values, mask)


def _require_mapped(addresses, mask):
    used = addresses[np.broadcast_to(mask, addresses.shape).astype(bool)]
    for address in map(int, (used.min(), used.max()) if used.size else ()):
        page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        if _libc.mincore(page, ctypes.c_size_t(1), ctypes.create_string_buffer(1)):
            raise IllegalAddressError(f"an access at {address:#x}")


def _python_function(kernel):
    """From the text that was compiled, since a child process may not have the kernel's file."""
    if "twin" not in vars(kernel):
        tree = interpreter.ASTTransformer().visit(ast.parse(kernel.src))
        scope = vars(interpreter) | dict(kernel.get_capture_scope())
        exec(compile(ast.fix_missing_locations(tree), f"<{kernel.__name__}>", "exec"), scope)
        kernel.twin = scope[tree.body[0].name]
    return kernel.twin


def _call(kernel, *args, **kwargs):
    return _python_function(kernel)(*args, **kwargs)


@cache
def _patches():
    """What turns the language into the interpreter's. Finding it takes longer than a launch."""
    scope = interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    found = [(owner, name, getattr(owner, name)) for owner, name, _ in scope._changes]
    scope.restore()
    builder = interpreter.interpreter_builder
    return [
        *found,
        (JITFunction, "__call__", _call),
        (interpreter, "_interpreter", CheckedMemory()),
        # These checks take half of the time, and a GPU makes them only when debugging.
        (builder, "options", replace(builder.options, sanitize_overflow=False)),
        # Triton 3.6 takes `int` of an array for a loop's bound, which NumPy 2.4 refuses.
        (tl.tensor, "__index__", lambda self: int(self.handle.data.item())),
    ]


def _scalar(kind, addresses):
    value = SCALARS.get(kind, ctypes.c_uint64).from_address(next(addresses))
    dtype = tl.str_to_ty(kind, None)
    return tl.tensor(interpreter.TensorHandle(np.array([value.value], type(value)), dtype), dtype)


def _descriptor(kind, addresses):
    """A tensor map, as from compute capability 9.0 on, and then the shape and the strides."""
    element, sizes = re.match(r"tensordesc<(\w+)\[(.*?)\]", kind).groups()
    block = [tl.constexpr(int(each)) for each in sizes.split(",")]
    base = _scalar(f"*{element}", addresses)
    shape, strides = ([_scalar(each, addresses) for _ in block] for each in ("i32", "i64"))
    strides[-1] = tl.constexpr(1)
    return interpreter.interpreter_semantic.make_tensor_descriptor(base, shape, strides, block)


class Twin:
    def __init__(self, source, metadata):
        self._source, self._cluster = source, metadata.num_ctas

    def _argument(self, kind, path, addresses):
        if isinstance(kind, tuple):
            return tuple(self._argument(e, (*path, n), addresses) for n, e in enumerate(kind))
        if kind == "constexpr":
            return self._source.constants[path]
        return (_descriptor if kind.startswith("tensordesc") else _scalar)(kind, addresses)

    def _interpret(self, grid, parameters):
        addresses = (parameters[number] for number in itertools.count())
        kinds = enumerate(self._source.signature.values())
        arguments = [self._argument(kind, (number,), addresses) for number, kind in kinds]
        programs = (grid[0] // self._cluster, *grid[1:])
        interpreter.interpreter_builder.set_grid_dim(*programs)
        for program in np.ndindex(programs):
            interpreter.interpreter_builder.set_grid_idx(*program)
            _call(self._source.fn, *arguments)

    def run(self, grid, parameters):
        """Returns the driver's status, and explains a fault on stderr."""
        scope = interpreter._LangPatchScope()
        try:
            for patch in _patches():
                scope.set_attr(*patch)
            self._interpret(grid, parameters)
        except IllegalAddressError as error:
            print(f"CUDA emulator: {error}, in kernel {self._source.name}", file=sys.stderr)
            return ILLEGAL_ADDRESS
        except Exception:
            traceback.print_exc()
            return LAUNCH_FAILED
        finally:
            scope.restore()
        return SUCCESS
