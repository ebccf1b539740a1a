"""What users install works: alone, and then with each extra. scripts/check_wheel runs this."""

import json
import os
import re
import shutil
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.installed.installation import Installation, output_of, package_files
from tests.servers import Cluster
from tests.stand_ins import cuda, hip
from tests.tuner.models.small import write_onnx

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = list(PROJECT["optional-dependencies"])
# cuda12 excludes cuda.
COMPATIBLE_EXTRAS = [each for each in EXTRAS if each != "cuda12"]
SMALL_JOB = "tiletune tune reduction --shape 16x256 --budget 2 --json"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    kept = os.environ.get("TILETUNE_KEEP_INSTALL")
    installation = Installation(Path(kept) if kept else tmp_path_factory.mktemp("installed"))
    yield installation
    if kept:
        # PyCUDA would replace the launcher that most users have.
        installation.install(*(each for each in COMPATIBLE_EXTRAS if each != "pycuda"))


@pytest.fixture(autouse=True)
def _examples(folder):
    shutil.copytree(ROOT / "examples", folder / "examples")


def readme_examples(*, of_models):
    """Each Python block and each tiletune command, in order. Only models need an extra."""
    examples = []
    readme = (ROOT / "README.md").read_text()
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", readme, re.DOTALL | re.MULTILINE):
        if language == "python":
            examples.append(("python", "-c", code))
        elif language == "sh":
            lines = re.findall(r"^(?:scripts/run )?(tiletune .*)", code, re.MULTILINE)
            examples += [("sh", "-c", line) for line in lines]
    return [each for each in examples if (".mlir" in each[-1]) == of_models]


def verified_winner(installed, *flags, **variables):
    result = json.loads(installed.run(*SMALL_JOB.split(), *flags, **variables))
    assert result["checks"]["launches"] > 1
    return result


def stand_in_driver():
    """Without the checkout, which the tests' own children have on their path."""
    return cuda.environment() | {"PYTHONPATH": str(ROOT / "tests/stand_ins/cuda/site")}


def test_the_wheel_holds_exactly_the_tracked_files(installed):
    names = zipfile.ZipFile(installed.wheel).namelist()
    assert {each for each in names if ".dist-info/" not in each} == package_files()


def test_an_install_from_a_git_url_holds_the_same(installed, folder):
    url = f"git+{installed.repository.as_uri()}"
    output_of("uv", "pip", "install", "--no-deps", "--target", "lib", url)
    files = (each for each in (folder / "lib/tiletune").rglob("*") if each.is_file())
    assert {each.relative_to(folder / "lib").as_posix() for each in files} == package_files()


def test_without_extras_the_api_loads_and_the_readme_runs(installed, folder):
    installed.install()
    installed.run("python", "-c", "from tiletune import *")
    assert installed.run("tiletune", "--version").split() == ["tiletune", PROJECT["version"]]
    for example in readme_examples(of_models=False):
        installed.run(*example)
    winners = json.loads(installed.run("python", "-m", "tiletune", "best", "--json"))
    assert {"stencil", "scale", "relayout"} <= {each["workload"] for each in winners}
    assert "stencil" in (folder / "report.html").read_text()
    assert "stencil" in (folder / "defaults.h").read_text()


def cuda_job(installed, request, launcher="bindings", nvrtc="13", **variables):
    variables |= stand_in_driver() | {"TILETUNE_CUDA_LAUNCHER": launcher}
    result = verified_winner(installed, "--backend", "cuda", **variables)
    assert result["backend"] == "cuda"
    assert f"NVRTC {nvrtc}." in result["compiler"]


def cuda12_job(installed, request):
    old_v100 = {"TILETUNE_EMULATOR_SM": "70", "TILETUNE_EMULATOR_DRIVER": "12020"}
    cuda_job(installed, request, nvrtc="12", **old_v100)


def pycuda_job(installed, request):
    cuda_job(installed, request, launcher="pycuda")


def hip_job(installed, request):
    variables = hip.environment(os.environ["TILETUNE_ROCM_PATH"])
    variables["PYTHONPATH"] = stand_in_driver()["PYTHONPATH"]
    job = "tiletune tune examples/row_sums/job.toml --shape 4x600 --budget 2 --json"
    result = json.loads(installed.run(*job.split(), **variables))
    assert (result["backend"], result["checks"]["launches"] > 1) == ("hip", True)


def iree_job(installed, request):
    (example,) = readme_examples(of_models=True)
    assert re.search(r"^model: ", installed.run(*example), re.MULTILINE)


def onnx_job(installed, request):
    write_onnx(Path("model.onnx"))
    installed.run("tiletune", "tune", "model.onnx", "--budget", "2")
    (winner,) = json.loads(installed.run("tiletune", "best", "--json"))
    assert (winner["backend"], winner["confirmed"]) == ("iree", True)


def triton_job(installed, request):
    variables = {"TRITON_INTERPRET": "1", "PYTHONPATH": os.environ["TILETUNE_TORCH_PATH"]}
    printed = installed.run("python", "examples/triton_autotune.py", **variables)
    assert "updated exactly once" in printed
    assert "BLOCK=256 STEPS=1: wrong_result" in printed


def cluster_job(installed, request):
    with Cluster(Path.cwd(), python=installed.python) as cluster:
        cluster.add_worker()
        verified_winner(installed, "--cluster", cluster.address)


def postgres_job(installed, request):
    url = request.getfixturevalue("postgres").new_database()
    verified_winner(installed, "--db", url)
    assert "reduction 16x256" in installed.run("tiletune", "best", "--db", url)


@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_alone_does_its_job(installed, request, extra):
    """An extra that has no job here fails."""
    installed.install(extra)
    globals()[f"{extra}_job"](installed, request)


def test_every_module_imports(installed):
    installed.install(*COMPATIBLE_EXTRAS)
    # tiletune.testing holds the suites that a plug-in's author runs with their own pytest.
    output_of("uv", "pip", "install", "--python", installed.python, "pytest")
    # These two run as soon as they are imported, and the README's examples have run them.
    scripts = {"tiletune/__main__.py", "tiletune/db/migrations/env.py"}
    modules = [
        each.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        for each in sorted(package_files() - scripts)
        if each.endswith(".py")
    ]
    variables = stand_in_driver()
    variables["PYTHONPATH"] += os.pathsep + os.environ["TILETUNE_TORCH_PATH"]
    code = "import importlib as i, sys\nfor e in sys.argv[1:]: print(i.import_module(e).__file__)"
    files = installed.run("python", "-c", code, *modules, **variables).splitlines()
    assert len(files) == len(modules)
    assert all(Path(each).is_relative_to(installed.python.parents[1]) for each in files)
