"""The text of kernels, free of comments, layout and line numbers.

Triton's own key changes when a kernel moves by one line, which would discard its results.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from types import ModuleType
from typing import Any


def is_jit_function(value: object) -> bool:
    """Whether Triton's `jit` made it, for the compiler or for the interpreter."""
    from triton.runtime.jit import JITCallable

    return isinstance(value, JITCallable) or is_interpreted(value)


def is_interpreted(function: object) -> bool:
    # Importing the interpreter's module would cost every user of a GPU a tenth of a second.
    return type(function).__name__ == "InterpretedFunction"


def is_tritons_own(function: Any) -> bool:
    return bool(function.fn.__module__.partition(".")[0] == "triton")


def layers(kernel: Any) -> list[Any]:
    """A kernel's wrappers, such as its heuristics, and last the jit function."""
    is_last = is_jit_function(kernel) or not hasattr(kernel, "fn")
    return [kernel] if is_last else [kernel, *layers(kernel.fn)]


def jit_options(function: Any) -> dict[str, Any]:
    """What `jit` was given."""
    if is_interpreted(function):
        return dict(function.kwargs)
    names = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
    if not hasattr(function, "noinline"):
        return {}
    return {name: getattr(function, name) for name in names} | {"repr": function._repr}


def source_lines(function: Any) -> tuple[list[str], int]:
    """A jit function's lines, decorators included, and the number of the first."""
    if not hasattr(function, "raw_src"):
        return inspect.getsourcelines(function.fn)
    return function.raw_src, function.starting_line_number


def _definition(function: Any) -> ast.Module:
    if not is_interpreted(function):
        return ast.parse(str(function.src))
    text = textwrap.dedent("".join(source_lines(function)[0]))
    return ast.parse(re.split(r"(?m)^(?=def\s)", text, maxsplit=1)[-1])


def used_globals(function: Any) -> dict[str, Any]:
    """Triton also reads those that only an annotation names, which Python's bytecode leaves out."""
    scope, code = function.fn.__globals__, function.fn.__code__
    names = {node.id for node in ast.walk(_definition(function)) if isinstance(node, ast.Name)}
    local = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    return {name: scope[name] for name in sorted(names - local) if name in scope}


def _references(function: Any) -> Iterator[tuple[str, Any]]:
    scope = used_globals(function) | dict(inspect.getclosurevars(function.fn).nonlocals)

    def resolve(node: ast.AST) -> Any:
        if isinstance(node, ast.Name):
            return scope.get(node.id)
        owner = resolve(node.value) if isinstance(node, ast.Attribute) else None
        is_users = isinstance(owner, ModuleType) and owner.__name__.partition(".")[0] != "triton"
        return getattr(owner, getattr(node, "attr", ""), None) if is_users else None

    for node in ast.walk(_definition(function)):
        if (value := resolve(node)) is not None and not isinstance(value, ModuleType):
            yield ast.unparse(node), value


def kernel_texts(function: Any, seen: set[int] | None = None) -> list[str]:
    """A jit function, those that it calls, and the constants that they read."""
    seen = set() if seen is None else seen
    if id(function) in seen or is_tritons_own(function):
        return []
    seen.add(id(function))
    texts = [ast.unparse(_definition(function))]
    for name, value in _references(function):
        texts.append(f"{name}={describe(value)}")
        texts += kernel_texts(value, seen) if is_jit_function(value) else []
    return texts


def describe(value: object) -> str:
    """The same in every process, which the address in a plain `repr` is not."""
    named = getattr(value, "fn", value) if is_jit_function(value) else value
    if inspect.isroutine(named) or inspect.isclass(named):
        return str(named.__name__)
    if isinstance(value, tuple | list):
        return f"({','.join(map(describe, value))})"
    if type(value).__name__ == "constexpr":
        return describe(vars(value)["value"])
    return re.sub(r" at 0x[0-9a-f]+", "", str(value))
