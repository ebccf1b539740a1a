"""What needs neither PyTorch nor a device: options, spaces and real compiles."""

import inspect
import subprocess
import sys

import pytest

import tiletune

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")

from tiletune.triton import autotune, workload  # noqa: E402

LISTED = [triton.Config({"TILE": 32, "DEPTH": 32}), triton.Config({"TILE": 16, "DEPTH": 16})]


@triton.jit
def product(a_ptr, b_ptr, c_ptr, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    outer, inner = tl.arange(0, TILE), tl.arange(0, DEPTH)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, DEPTH):
        a = tl.load(a_ptr + outer[:, None] * k + start + inner[None, :])
        b = tl.load(b_ptr + (start + inner[:, None]) * TILE + outer[None, :])
        total += tl.dot(a, b)
    tl.store(c_ptr + outer[:, None] * TILE + outer[None, :], total)


def call_of(k=64, **options):
    kernel = autotune(LISTED, ["k"], **options)(product)
    return workload(kernel, tl.float16, tl.float16, tl.float32, k)


def test_it_takes_tritons_arguments_in_tritons_order():
    theirs, ours = (inspect.signature(each).parameters for each in (triton.autotune, autotune))
    assert [(n, p.default) for n, p in ours.items()][: len(theirs)] == [
        (n, p.default) for n, p in theirs.items()
    ]
    assert isinstance(autotune(LISTED, ["k"])(product), triton.runtime.Autotuner)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {"num_warp": [4]}}, "Did you mean 'num_warps'"),
        ({"space": {"TILE": []}}, "space.TILE: A parameter has 1 to"),
        ({"space": [16, 32]}, "space maps names"),
        ({"rules": ["TILES < 4"]}, "rules.rule_1"),
        ({"budget": 0}, "budget must be"),
        ({"rtol": -1}, "rtol must be"),
        ({"atol": {"d": 1}}, "atol: Unknown argument 'd'"),
        ({"ignore": ["d"]}, "ignore: Unknown argument 'd'"),
        ({"prune_configs_by": {"perf_model": len, "top_k": -1}}, "top_k .* cannot be -1"),
        ({"prune_configs_by": {"perf_model": len, "top_k": 0}}, "top_k .* cannot be 0"),
        ({"timeout": "soon"}, "timeout must be"),
        ({"reference": lambda a, bias: a}, "reference: Unknown argument 'bias'"),
        ({"reference": 3}, "reference must be a function"),
        ({"refrence": len}, "Did you mean 'reference'"),
    ],
)
def test_a_mistake_is_refused_where_the_kernel_is_defined(options, message):
    with pytest.raises(tiletune.InputError, match=message):
        autotune(LISTED, ["k"], **options)(product)


def test_space_and_check_apply_rules_that_read_arguments():
    options = {"space": {"DEPTH": [16, 64, 128], "num_warps": [8]}, "rules": {"fits": "DEPTH <= k"}}
    summary = tiletune.space(call_of(**options), target="sm_90")
    assert (summary.total, summary.legal, summary.refused) == (16, 12, {"fits": 4})
    assert summary.default == {"TILE": 32, "DEPTH": 32, "num_warps": 4, "num_stages": 3}
    assert not tiletune.check(call_of(**options), "DEPTH=128").legal
    assert tiletune.check(call_of(128, **options), "DEPTH=128").legal


def test_without_a_space_only_the_list_is_legal():
    assert tiletune.space(call_of()).legal == 2
    assert not tiletune.check(call_of(), "TILE=16,DEPTH=32").legal


@pytest.mark.parametrize(
    ("target", "suffix"),
    [
        pytest.param("sm_80", ".cubin", marks=pytest.mark.slow),
        ("sm_90", ".cubin"),
        pytest.param("gfx942", ".hsaco", marks=pytest.mark.slow),
    ],
)
def test_compile_gives_a_binary_and_its_resources(target, suffix, folder, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(folder / "cache"))
    compiled = tiletune.compile(call_of(), "out", target=target)
    (binary,) = [each for each in compiled.files if each.suffix == suffix]
    assert binary.read_bytes().startswith(b"\x7fELF")
    assert 16 <= compiled.resources["registers"] <= 255
    assert compiled.resources["spill_store_bytes"] == 0
    assert compiled.resources["threads"] == 4 * (64 if target == "gfx942" else 32)
    assert compiled.resources["shared_bytes"] >= 2 * 32 * 32 * 2


@pytest.mark.slow
def test_compile_refuses_more_shared_memory_than_the_target_has(folder, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(folder / "cache"))
    deep = call_of(4096, space={"DEPTH": [512], "num_stages": [6]})
    with pytest.raises(tiletune.NoResultError, match="bytes of shared memory, and sm_80 has"):
        tiletune.compile(deep, "out", config="DEPTH=512,num_stages=6", target="sm_80")


def test_the_launcher_passes_arguments_and_the_exit_status_on(folder):
    (folder / "sub").mkdir()
    (folder / "sub/beside.py").write_text("CODE = 7")
    script = "import sys, beside\nprint(sys.argv[1:], 'triton' in sys.modules)\nexit(beside.CODE)"
    (folder / "sub/main.py").write_text(script)
    command = [sys.executable, "-m", "tiletune.triton"]
    ran = subprocess.run([*command, "sub/main.py", "--help"], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (7, "['--help'] False\n")
    missing = subprocess.run([*command, "absent.py"], capture_output=True, text=True)
    assert (missing.returncode, missing.stderr) == (2, "There is no file absent.py.\n")
