"""`python -m tiletune.triton SCRIPT` runs a script as `python` would, after `install()`."""

import runpy
import sys
from pathlib import Path

from tiletune.triton.on_import import install_on_import

_USAGE = """\
usage: python -m tiletune.triton (SCRIPT | -m MODULE) [ARGUMENT ...]

Runs a Python program with all of its @triton.autotune kernels tuned by tiletune."""


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[is_module:]
    if not sys.argv or not (is_module or Path(sys.argv[0]).exists()):
        print(f"There is no file {sys.argv[0]}." if sys.argv else _USAGE, file=sys.stderr)
        raise SystemExit(2)
    install_on_import()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
