"""A wheel of the checkout's tracked files, in an environment that cannot see the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.conftest import ROOT

_PACKAGE_FOLDERS = {"tuner": "", "spaces": "spaces", "backends": "backends", "db": "db"}


def output_of(*command, **options):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert finished.returncode == 0, f"{command}\n{finished.stdout}\n{finished.stderr}"
    return finished.stdout


def tracked_files():
    names = output_of("git", "ls-files", "-z", cwd=ROOT).split("\0")
    return [Path(name) for name in names if (ROOT / name).is_file()]


def package_files():
    """The tracked files that belong in site-packages, by their paths there."""
    return {
        Path("tiletune", _PACKAGE_FOLDERS[each.parts[0]], *each.parts[1:]).as_posix()
        for each in tracked_files()
        if each.parts[0] in _PACKAGE_FOLDERS
    }


class Installation:
    def __init__(self, folder):
        self.repository = folder / "repository"
        self.python = folder / "venv/bin/python"
        self._wheels = folder / "dist"
        self._copy_repository()
        # This builds the source distribution, and the wheel from that.
        output_of("uv", "build", "--out-dir", self._wheels, self.repository)
        (self.wheel,) = self._wheels.glob("*.whl")
        output_of("uv", "venv", "--python", sys.executable, folder / "venv")

    def _copy_repository(self):
        """A clone would lack the edits that are not committed yet."""
        for name in tracked_files():
            (self.repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self.repository / name)
        git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for arguments in ("init", "add --force .", "commit --no-gpg-sign -m copy"):
            output_of(*git, *arguments.split(), cwd=self.repository)

    def install(self, *extras):
        """Removes every package that these extras do not ask for, so none leans on another."""
        wanted = [f"tiletune[{','.join(extras)}] @ {self.wheel.as_uri()}"]
        if "pycuda" in extras:
            # From source it would need a CUDA toolkit.
            output_of(ROOT / "scripts/build_pycuda", "--wheel-to", self._wheels, self.python)
            wanted += self._wheels.glob("pycuda-*.whl")
        output_of("uv", "pip", "install", "--exact", "--python", self.python, *wanted)

    def run(self, *command, **variables):
        """As after `source venv/bin/activate`, in the working folder."""
        environment = {
            name: value
            for name, value in os.environ.items()
            if name not in ("PYTHONPATH", "VIRTUAL_ENV", "PYTHONDONTWRITEBYTECODE")
        } | variables
        # A program that only the checkout's own environment has must not be found.
        others = [e for e in os.get_exec_path() if not Path(e).is_relative_to(sys.prefix)]
        environment["PATH"] = os.pathsep.join([str(self.python.parent), *others])
        return output_of(*command, env=environment)
