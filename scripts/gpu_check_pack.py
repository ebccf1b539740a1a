"""Packs what `scripts/gpu_check --offline` needs on a machine with no network.

Run it as `scripts/run python scripts/gpu_check_pack.py`. The pack is build/gpu-pack. It leaves out
PoCL and the IREE compiler, which are large and of no use on a GPU.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
PACK = ROOT / "build" / "gpu-pack"
_LEFT_OUT = ("pocl-binary-distribution", "iree-base-compiler")
_NEEDED_BY_PYCUDA = ("mako", "platformdirs", "pytools")
_TOOLKIT_WHEELS = ("nvrtc", "runtime", "crt", "cccl")


def read_versions(text: str) -> dict[str, str | None]:
    """From `pip freeze` or `pip list`, or from bare names between commas or on lines."""
    versions = {}
    for line in text.replace(",", "\n").splitlines():
        name, version, *_ = [*line.replace("==", " ").split(), "", ""]
        try:
            key = canonicalize_name(Requirement(name).name)
        except InvalidRequirement:
            continue
        versions[key] = version.partition("+")[0] if version[:1].isdecimal() else None
    return versions


def missing(wanted: dict[str, str | None], installed: dict[str, str | None]) -> list[str]:
    """A package that is installed in an unknown version is taken to be good enough."""
    return [
        f"{name}=={version}"
        for name, version in wanted.items()
        if name not in _LEFT_OUT and not (name in installed and installed[name] in (None, version))
    ]


def resolve(python: str, cuda: str, installed: dict[str, str | None]) -> dict[str, str | None]:
    extra, suffix = ("cuda12", "-cu12") if cuda.startswith("12") else ("cuda", "")
    with tempfile.TemporaryDirectory() as folder:
        chosen, constraints, more = (Path(folder, f"{name}.txt") for name in ("out", "pins", "in"))
        # uv keeps the versions that it finds in its output file, wherever they will do.
        chosen.write_text("".join(f"{name}=={v}\n" for name, v in installed.items() if v))
        constraints.write_text(
            "".join(f"nvidia-cuda-{each}{suffix}=={cuda}.*\n" for each in _TOOLKIT_WHEELS)
        )
        more.write_text("\n".join(_NEEDED_BY_PYCUDA))
        run(
            *("uv", "pip", "compile", ROOT / "pyproject.toml", more, "--quiet", "--python", python),
            *("--extra", extra, "--extra", "iree", "--constraints", constraints),
            *("--no-header", "--no-annotate", "--output-file", chosen),
        )
        return read_versions(chosen.read_text())


def download(python: str, requirements: list[str], folder: Path) -> None:
    pip = (sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check", "-q")
    run(*pip, "download", "--no-deps", "--only-binary", ":all:", "--dest", folder, *requirements)


def add_pycuda(python: str, folder: Path) -> None:
    run(ROOT / "scripts/build_pycuda", "--wheel-to", folder, python)


def run(*command: object) -> None:
    subprocess.run([*map(str, command)], check=True)


def pack(arguments: argparse.Namespace, folder: Path) -> None:
    python = shutil.which(arguments.python)
    if python is None:
        raise FileNotFoundError(f"There is no Python at {arguments.python}.")
    listed = arguments.installed.read_text(encoding="utf-8-sig") if arguments.installed else ""
    installed = read_versions(listed)
    wheels = folder / "wheels"
    wheels.mkdir()
    if wanted := missing(resolve(python, arguments.cuda, installed), installed):
        download(python, wanted, wheels)
    download(python, ["setuptools"], folder / "build")
    if not arguments.no_pycuda and "pycuda" not in installed:
        add_pycuda(python, wheels)
    if arguments.iree_target != "none":
        bundle = (sys.executable, ROOT / "scripts/iree_bundle.py", "build", folder / "iree")
        run(*bundle, "--target", arguments.iree_target, "--samples", 3)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--python", default=sys.executable, help="a Python of the GPU machine's version")
    add("--installed", type=Path, metavar="FILE", help="that machine's packages, to leave out")
    add("--cuda", default="13.0", help="the version of NVRTC and of NVIDIA's headers")
    add("--iree-target", default="sm_90", help="the target of the IREE bundle, or none")
    add("--no-pycuda", action="store_true", help="its first build takes minutes")
    arguments = parser.parse_args()
    PACK.parent.mkdir(exist_ok=True)
    # A pack that fails halfway must not replace a whole one.
    with tempfile.TemporaryDirectory(dir=PACK.parent) as draft:
        folder = Path(draft, "pack")
        folder.mkdir()
        try:
            pack(arguments, folder)
        except (OSError, UnicodeError, subprocess.CalledProcessError) as error:
            print(error, file=sys.stderr)
            return 2
        shutil.rmtree(PACK, ignore_errors=True)
        folder.rename(PACK)
    nbytes = sum(each.stat().st_size for each in PACK.rglob("*") if each.is_file())
    print(f"{os.path.relpath(PACK)} holds {nbytes / 2**20:.0f} MiB. Copy it with this clone.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
