"""Tells installed libraries from the user's own code, which may be edited at any time."""

import sys
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType


def is_library(file: str | None) -> bool:
    if not file:
        return False
    if "-packages" in file or file.startswith(f"{sys.base_prefix}/lib"):
        return True
    return any(file.startswith(_installed_in(str(folder))) for folder in sys.path)


@cache
def _installed_in(folder: str) -> tuple[str, ...]:
    """The start of each path that an installer has written, as `pip install --target` does."""
    records = Path(folder).glob("*.dist-info/RECORD") if Path(folder).is_absolute() else ()
    lines = (line for each in records for line in each.read_text(errors="replace").splitlines())
    tops = {"".join(line.partition(",")[0].partition("/")[:2]) for line in lines if line}
    return tuple(f"{Path(folder)}/{top}" for top in tops)


def users_modules() -> list[ModuleType]:
    """Those that have been imported from a file, less the script itself."""
    return [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and module.__name__ == name != "__main__"
        if isinstance(file := vars(module).get("__file__"), str) and not is_library(file)
    ]


def users_files() -> dict[str, int]:
    """When each of those modules was last changed."""
    files = (Path(each.__file__ or "") for each in users_modules())
    return {str(each): each.stat().st_mtime_ns for each in files if each.is_file()}


def with_inner(code: CodeType) -> list[CodeType]:
    """A function's code, and that of all the functions inside it."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [code, *(deeper for each in inner for deeper in with_inner(each))]
