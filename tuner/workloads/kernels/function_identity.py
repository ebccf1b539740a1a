"""What identifies a user's function in stored results: its code, and what that reads."""

import ast
import dis
import linecache
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from importlib.util import find_spec
from numbers import Number
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Literal

import numpy as np

from tiletune.common.hashing import fingerprint
from tiletune.common.users_code import is_library, with_inner
from tiletune.spaces.verification import as_bytes
from tiletune.workloads.kernels.host_arrays import as_array, is_array

# What counts besides the code. "constants" leaves out arrays and other objects that a running
# program may change. "helpers" is only the code of the user's functions that it calls.
Counting = Literal["everything", "constants", "helpers"]

_MAX_DEPTH = 32
_FUNCTIONS = (FunctionType, MethodType, partial)
PLAIN = Number | str | bytes | np.generic | np.dtype | range | slice | None


def function_identity(function: Any, counting: Counting = "everything") -> str:
    """Comments, line numbers and the insides of the libraries that it calls do not count."""
    return "\n".join(_parts(function, counting, {}, 0))


def _parts(value: Any, counting: Counting, seen: dict[int, object], depth: int) -> Iterator[str]:
    is_function = isinstance(value, _FUNCTIONS) and not (depth and is_installed(value))
    if isinstance(value, ModuleType) or (counting == "helpers" and depth and not is_function):
        return
    if isinstance(value, PLAIN):
        yield repr(value)
    elif not is_function and (isinstance(value, type | BuiltinFunctionType) or is_installed(value)):
        yield getattr(value, "__name__", type(value).__name__)
    elif counting != "everything" and not (is_function or isinstance(value, tuple | frozenset)):
        yield type(value).__name__
    elif is_array(value) and (array := as_array(value)).dtype.kind != "O":
        yield fingerprint(str(array.dtype), array.shape, as_bytes(array).data)
    elif id(value) not in seen and depth < _MAX_DEPTH:
        # It is kept alive, so that no other object gets its id.
        seen[id(value)] = value
        is_plain = isinstance(value, FunctionType)
        text = code_identity(value.__code__) if is_plain else type(value).__name__
        # Triton's stored keys have the name of a grid. Elsewhere a function may be renamed.
        yield text if counting == "helpers" else re.sub(r"^def \w+", "def", text)
        for member in members(value):
            yield from _parts(member, counting, seen, depth + 1)


def code_identity(code: CodeType) -> str:
    """Its source, which outlasts a version of Python. Its bytecode, if no source compiles to it."""
    if text := _sources("".join(linecache.getlines(code.co_filename))).get(code):
        return text
    constants = [
        sorted(map(repr, each)) if isinstance(each, frozenset) else repr(each)
        for each in code.co_consts
        if not isinstance(each, CodeType)
    ]
    inner = [code_identity(each) for each in code.co_consts if isinstance(each, CodeType)]
    return fingerprint(code.co_code, code.co_names, code.co_varnames, constants, inner)


@lru_cache(maxsize=8)
def _sources(file_text: str) -> dict[CodeType, str]:
    """The line of a lambda may also hold a list of configs, so `inspect.getsource` will not do."""
    try:
        tree = ast.parse(file_text)
        module = compile(tree, "", "exec", dont_inherit=True)
    except SyntaxError:
        # The file is being edited while its program runs.
        return {}
    nodes: dict[tuple[int, str], list[ast.AST]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            nodes.setdefault((node.lineno, "<lambda>"), []).append(node)
        elif isinstance(node, ast.FunctionDef):
            line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            nodes.setdefault((line, node.name), []).append(node)
    found = {e: nodes.get((e.co_firstlineno, e.co_name), []) for e in with_inner(module)}
    # A line number cannot tell two lambdas on one line apart.
    return {code: ast.unparse(each[0]) for code, each in found.items() if len(each) == 1}


def is_installed(value: Any) -> bool:
    owner = value if isinstance(value, FunctionType) else type(value)
    file = getattr(sys.modules.get(owner.__module__ or ""), "__file__", None)
    return is_library(file) and not (is_array(value) or isinstance(value, Mapping | partial))


def _through_modules(values: list[Any], names: Sequence[str]) -> list[Any]:
    """Adds what the names reach in the user's own modules, such as `checks.close`."""
    found = list(values)
    for module in (each for each in found if isinstance(each, ModuleType)):
        if (file := getattr(module, "__file__", None)) and not is_library(file):
            reached = (vars(module)[name] for name in names if name in vars(module))
            found += [each for each in reached if not any(each is other for other in found)]
    return found


def _imported_inside(codes: Sequence[CodeType]) -> list[bytes]:
    """The files of the user's own modules that a function imports when it runs."""
    steps = (step for code in codes for step in dis.get_instructions(code))
    files = []
    for name in sorted({each.argval for each in steps if each.opname == "IMPORT_NAME"}):
        with suppress(ImportError, OSError, ValueError):
            spec = find_spec(name)
            if spec and spec.has_location and spec.origin and not is_library(spec.origin):
                files.append(Path(spec.origin).read_bytes())
    return files


def members(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        scope, codes = value.__globals__, with_inner(value.__code__)
        names = sorted({name for code in codes for name in code.co_names})
        used = [scope[name] for name in names if name in scope]
        for cell in value.__closure__ or ():
            with suppress(ValueError):
                used.append(cell.cell_contents)
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).items()]
        return [*defaults, *_through_modules(used, names), *_imported_inside(codes)]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, *value.keywords.items()]
    if isinstance(value, Mapping):
        return [each for pair in value.items() for each in pair]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return [getattr(value, "__dict__", None), vars(type(value)).get("__call__")]
