import re
import runpy
import shutil
from collections import Counter

import pytest

from tests.backends.iree.programs import python_without
from tests.conftest import ROOT

pytest.importorskip("iree.compiler")
pytest.importorskip("iree.runtime")

BUNDLE = ROOT / "scripts" / "iree_bundle.py"
DEFAULT_CHECK = ROOT / "scripts" / "iree_default_check.py"
COMPILE_CHECK = ROOT / "scripts" / "iree_compile_check.py"


@pytest.mark.slow
def test_a_sample_of_every_operation_compiles_for_both_vendors(tmp_path):
    result = python_without([], tmp_path, COMPILE_CHECK, "--samples", 1, "--shapes", 1)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("| 1 | 1 | 0 | 0 | 0 | 0 |") == 12


@pytest.mark.slow
def test_every_pipeline_and_intrinsic_of_the_forms_compiles(tmp_path):
    options = ("--targets", "gfx942", "--operations", "forms", "--samples", 0, "--each-kind")
    result = python_without([], tmp_path, COMPILE_CHECK, *options)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.slow
def test_spaces_hold_the_compilers_own_choice_over_a_sample(tmp_path):
    shapes = "5x384x4 2x4096x4096 12x4096x4096 16x192x384x384 85x3x1152x3 21760x3840x3840"
    (tmp_path / "shapes.txt").write_text(shapes)
    options = ("--gemm-shapes", tmp_path / "shapes.txt", "--every-attention", 3)
    result = python_without([], tmp_path, DEFAULT_CHECK, *options)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("| matmul | 12 | 12 | 0 |") == 4
    assert result.stdout.count("| attention | 24 | 24 | 0 |") == 4
    # On CDNA, IREE chooses an intrinsic for a result of f16 with which it then cannot build.
    missed = re.findall(r"not held: (\w+) (\w+)_dispatch", result.stderr)
    assert missed == [("gfx942", "narrow_result"), ("gfx950", "narrow_result")]


def test_the_compile_check_forgives_few_failures_and_no_crash(monkeypatch):
    monkeypatch.syspath_prepend(COMPILE_CHECK.parent)
    passes = runpy.run_path(str(COMPILE_CHECK))["passes"]
    assert passes(Counter(applied=19, compile_failed=1))
    assert not passes(Counter(applied=18, not_applied=1))
    assert not passes(Counter(applied=99, crashed=1))
    assert not passes(Counter(applied=99, timeout=1))
    assert not passes(Counter())


@pytest.mark.slow
def test_a_bundle_is_checked_and_timed_without_the_compiler(tmp_path):
    folder = tmp_path / "bundle"
    problems = ["--problems", "matmul:32x64x48:f32", "scatter:64x128:f32", "--samples", 1]
    build = ["build", folder, "--target", "cpu", *problems]

    def without_compiler(*arguments):
        return python_without(["iree.compiler"], tmp_path, BUNDLE, *arguments)

    refused = without_compiler(*build)
    assert (refused.returncode, "compiler is not installed" in refused.stderr) == (2, True)
    assert python_without([], tmp_path, BUNDLE, *build).returncode == 0

    timed = without_compiler("time", folder)
    assert timed.returncode == 0, timed.stdout + timed.stderr
    assert "CPU time, not a GPU's" in timed.stdout
    assert len(re.findall(r"\d ms +[\d.]+x", timed.stdout)) == 4

    shutil.copy(folder / "1/0/module.vmfb", folder / "0/1/module.vmfb")
    spoiled = without_compiler("time", folder)
    assert (spoiled.returncode, spoiled.stdout.count("FAILED")) == (1, 1)

    manifest = folder / "bundle.json"
    manifest.write_text(manifest.read_text().replace('"target": "cpu"', '"target": "gfx1"'))
    elsewhere = without_compiler("time", folder)
    assert (elsewhere.returncode, "no device for gfx1" in elsewhere.stderr) == (2, True)
