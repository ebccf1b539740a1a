"""A wheel, and an install from a git URL, tune from another folder."""

import os
import shutil
import site
import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_tunes_exports_and_reports(folder, source):
    if not shutil.which("uv") or not (ROOT / ".git").exists():
        pytest.skip("needs uv and a git checkout")
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run(["git", "clone", "-q", ROOT, "clone"], check=True)
        subprocess.run(["uv", "build", "-q", "--wheel", "-o", "dist", "clone"], check=True)
        (package,) = (folder / "dist").glob("*.whl")
    subprocess.run(
        ["uv", "pip", "install", "-q", "--no-deps", "--target", "lib", package], check=True
    )
    assert {each.name.partition("-")[0] for each in (folder / "lib").glob("[!.]*")} == {
        "bin",
        "tiletune",
    }
    # With -S, the dependencies are on the path, and the editable install is not.
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(folder / "lib"), *site.getsitepackages()])
    }
    for command in ("tune reduction --shape 8x64 --budget 2", "export --format c-header", "report"):
        subprocess.run(
            [sys.executable, "-S", "-m", "tiletune", *command.split()], env=env, check=True
        )
    assert "reduction 8x64" in (folder / "report.html").read_text()
