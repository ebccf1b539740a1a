"""The real vLLM and SGLang, under Triton's interpreter, in processes of their own."""

import ast
import json
import math
import os
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

import tiletune
from tests.command import run
from tests.conftest import ROOT
from tests.tuner.moe.test_layers import DEEPSEEK, FP8, MIXTRAL, QWEN
from tiletune.execution.child import Child
from tiletune.exports.moe_files import make_files
from tiletune.spaces.config import COMPILERS_CHOICE, is_compilers_choice
from tiletune.workloads.moe import tensors
from tiletune.workloads.moe.engines import read_engine
from tiletune.workloads.moe.layer import read_layer

pytestmark = pytest.mark.slow

H100, H200, MI300X = "NVIDIA H100 80GB HBM3", "NVIDIA H200", "AMD Instinct MI300X"
TINY = QWEN | {
    "hidden_size": 48,
    "moe_intermediate_size": 80,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "dtype": "float16",
}
WINNER = {
    "BLOCK_SIZE_M": 32,
    "BLOCK_SIZE_N": 32,
    "BLOCK_SIZE_K": 32,
    "GROUP_SIZE_M": 64,
    "num_warps": 8,
    "num_stages": 5,
}


def engine_folders():
    folders = [os.environ.get(f"TILETUNE_{each}_PATH") for each in ("VLLM", "TORCH")]
    if not (all(folders) and find_spec("triton")):
        pytest.skip("set TILETUNE_VLLM_PATH and _TORCH_PATH to what scripts/install_* print")
    return folders


def interpreted(**variables):
    path = os.pathsep.join([str(ROOT / "tests/stand_ins/engines"), *engine_folders()])
    return {"PYTHONPATH": path, "TRITON_INTERPRET": "1", "PYTHONDONTWRITEBYTECODE": ""} | variables


@pytest.fixture(scope="module")
def child():
    with Child(interpreted()) as started:
        yield lambda function, *arguments: started.call(function, *arguments, timeout=300)


def serve_with_vllm(folder, counts):
    """It uses nothing of tiletune's. Gives each count's error, and the config that was launched."""
    os.environ["VLLM_TUNED_CONFIG_FOLDER"] = folder
    import torch

    moe = import_module("vllm.model_executor.layers.fused_moe.fused_moe")
    moe.get_moe_configs.cache_clear()
    launched, served = [], []
    moe.fused_moe_kernel.add_pre_run_hook(lambda *_, **config: launched.append(config))
    torch.manual_seed(0)
    up, down = (torch.randn(4, 80, 48) / 7).half(), (torch.randn(4, 48, 40) / 6).half()
    for count in counts:
        tokens = torch.randn(count, 48).half()
        weights, ids = torch.randn(count, 4).softmax(1).topk(2)
        found = moe.fused_experts(tokens, up, down, weights, ids.int())
        gate, values = torch.einsum("tk,tenk->ten", tokens.float(), up.float()[ids]).chunk(2, 2)
        hidden = gate * gate.sigmoid() * values
        right = torch.einsum("ten,tekn,te->tk", hidden, down.float()[ids], weights)
        served.append((float((found - right).abs().max() / right.abs().max()), launched[-1]))
    del os.environ["VLLM_TUNED_CONFIG_FOLDER"]
    return served


def test_from_a_config_to_a_file_that_vllm_serves_from(folder, child):
    (folder / "config.json").write_text(json.dumps(TINY))
    options = ["--option", "model=config.json", "--option", "tp=2", "--option", "engine=vllm"]
    tune = ["tune", "moe", *options, "--shape", 8, "--budget", 9]
    tuned = run(*tune, env=interpreted())
    assert tuned.returncode == 0, tuned.stderr
    assert {each.status for each in tiletune.trials()} == {"ok"}

    export = ["export", "moe", "--format", "vllm", "-o", "configs/"]
    posing = run(*export, env=interpreted(STAND_IN_GPU=H100))
    assert "must not pass for those of E=4,N=40,device_name=NVIDIA_H100" in posing.stderr
    assert posing.returncode
    assert not (folder / "configs").exists()

    exported = run(*export, env=interpreted())
    assert "(emulated time, not a GPU's)" in exported.stdout, exported.stderr
    assert f"VLLM_TUNED_CONFIG_FOLDER={folder / 'configs'} " in exported.stdout
    (path,) = (folder / "configs").iterdir()
    assert path.name == "E=4,N=40,device_name=Triton_interpreter.json"

    winners = {each.setup.problem.shape[0]: each.verdict.best_config for each in tiletune.best()}
    entries = {3: None, 9: 8, 11: 8, 13: None, 70: None}
    today = child(serve_with_vllm, str(folder), [*entries])
    served = child(serve_with_vllm, str(folder / "configs"), [*entries])
    for entry, (error, config), (_, before) in zip(entries.values(), served, today, strict=True):
        winner = winners.get(entry, COMPILERS_CHOICE)
        wanted = before if is_compilers_choice(winner) else winner
        assert error < 3e-3
        assert all(config[name] == wanted[name] for name in [*WINNER][:4])

    # The winners were never compared with the file that is now the baseline.
    again = run(*export, env=interpreted(VLLM_TUNED_CONFIG_FOLDER="configs"))
    assert re.search(r"tuned against .*vLLM 0\.36\.0 \(as shipped\)", again.stderr)


def files_for(gpu, options, winners, variables=()):
    """Also gives the files that the engine ships under the same names."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"STAND_IN_GPU": gpu, **dict(variables)}.items():
            patch.setenv(name, value)
        engine = read_engine(None, options)
        engine.load()
        engine.forget_files()
        import_module("vllm.utils.platform_utils").get_device_name_as_file_name.cache_clear()
        texts = make_files(engine, winners).texts
    ours = {Path(name).name: json.loads(text) for name, text in texts.items()}
    paths = sorted(engine.shipped_folder().rglob("E=*.json"))
    return ours, {each.name: json.loads(each.read_text()) for each in paths if each.name in ours}


def at(entries, count):
    keys = (each for each in entries if each.isdecimal())
    return entries[min(keys, key=lambda key: abs(int(key) - count))]


@pytest.mark.parametrize(
    ("engine", "gpu", "config", "tp"),
    [
        ("vllm", H100, MIXTRAL, 2),
        ("vllm", MI300X, MIXTRAL, 8),
        ("vllm", "NVIDIA H200 NVL", QWEN | FP8, 2),
        ("sglang", H100, MIXTRAL, 2),
        ("sglang", H200, DEEPSEEK, 8),
    ],
)
def test_a_real_models_files_replace_those_that_ship_only_where_they_won(
    folder, child, engine, gpu, config, tp
):
    (folder / "config.json").write_text(json.dumps(config))
    options = {"engine": engine, "model": str(folder), "tp": tp}
    ours, shipped = child(files_for, gpu, options, {64: WINNER, 128: COMPILERS_CHOICE})
    first = next(iter(ours))
    assert len(ours) == (2 if engine == "sglang" else 1)
    for name, entries in ours.items():
        assert [at(entries, count) for count in (57, 64, 80)] == [WINNER] * 3
        for count in (1, 56, 81, 128, 3000, 9000):
            rows = {"BLOCK_SIZE_M": at(shipped[first], count)["BLOCK_SIZE_M"]}
            assert at(entries, count) == at(shipped.get(name, shipped[first]), count) | rows


def test_vllm_keeps_a_config_that_only_its_server_can_time(folder, child):
    (folder / "config.json").write_text(json.dumps(DEEPSEEK))
    options = {"engine": "vllm", "model": str(folder), "tp": 8}
    ours, shipped = child(files_for, H200, options, {1: WINNER, 2048: WINNER})
    ((name, entries),) = ours.items()
    assert (at(entries, 1), at(entries, 2048)) == (WINNER, at(shipped[name], 2048))


def test_files_that_the_engine_would_ignore_are_an_error(folder, child):
    (folder / "config.json").write_text(json.dumps(MIXTRAL))
    options = {"engine": "vllm", "model": str(folder)}
    with pytest.raises(tiletune.UnavailableError, match=r"does not follow E=8,.*for 57 tokens"):
        child(files_for, H100, options, {64: WINNER}, {"VLLM_BATCH_INVARIANT": "1"})


def engines_function(file, name):
    """Importing its module would take many more packages."""
    tree = ast.parse(Path(engine_folders()[0], file).read_text())
    (found,) = (e for e in tree.body if isinstance(e, ast.FunctionDef) and e.name == name)
    scope = {"math": math}
    exec(f"from __future__ import annotations\n{ast.unparse(found)}", scope)
    return scope[name]


@pytest.mark.parametrize("width", [96, 192])
def test_blocks_are_cut_as_the_engines_own_code_cuts_them(width):
    sizes = {"experts": 4, "hidden": 2048, "intermediate": width, "top_k": 2, "block": 128}
    vllm = engines_function(
        "vllm/model_executor/layers/fused_moe/oracle/fp8.py", "refine_fp8_moe_block_shape"
    )
    config = SimpleNamespace(intermediate_size_per_partition=width, tp_size=8, hidden_dim=2048)
    assert read_layer("vllm", None, sizes).block_shapes == (vllm(config, [128, 128]),) * 2
    sglang = engines_function(
        "sglang/srt/layers/quantization/fp8.py", "_tp_refined_moe_block_sizes"
    )
    assert read_layer("sglang", None, sizes).block_shapes == sglang(
        weight_block_size=[128, 128],
        intermediate_size_per_partition=width,
        moe_tp_size=8,
        hidden_size=2048,
        runner_backend=SimpleNamespace(is_triton=lambda: True),
        activation="silu",
    )


def errors_over_tolerance(options, configs):
    import torch

    engine = read_engine("f16", options)
    engine.load()
    torch.manual_seed(0)
    layer = engine.layer
    experts = tensors.make_experts(layer, engine.fp8_dtype(), "cpu")
    batch = tensors.make_batch(layer, experts, 20, "cpu")
    (right,) = tensors.expected_outputs(layer, experts, [batch])
    errors = ((engine.run(experts, batch, each) - right).abs().max() for each in configs)
    return [float(each) / tensors.tolerance(layer) for each in errors]


@pytest.mark.parametrize(
    ("engine", "others", "is_wrong"),
    [
        ("vllm", {"ep": 2, "intermediate": 96}, False),
        ("sglang", {"shared": 1, "intermediate": 96}, True),
    ],
)
def test_in_fp8_a_step_that_spans_two_scales_is_caught(child, engine, others, is_wrong):
    """vLLM shortens the step by itself."""
    sizes = {"experts": 4, "hidden": 128, "top_k": 2, "block": 64}
    configs = [WINNER | {"BLOCK_SIZE_N": 128, "BLOCK_SIZE_K": each} for each in (64, 128)]
    legal, too_long = child(errors_over_tolerance, {"engine": engine} | sizes | others, configs)
    assert legal < 0.5
    assert (too_long > 1) == is_wrong
