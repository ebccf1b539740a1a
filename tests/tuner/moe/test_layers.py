"""From a config.json to the sizes that name an engine's file."""

import json

import pytest

from tiletune.common.errors import InputError
from tiletune.workloads.moe.layer import read_layer

# The keys that matter, and those that could be taken for them, with the published models' values.
MIXTRAL = {
    "model_type": "mixtral",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_experts_per_tok": 2,
    "num_local_experts": 8,
    "torch_dtype": "bfloat16",
}
QWEN = {
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "dtype": "bfloat16",
}
FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
DEEPSEEK = FP8 | {
    "model_type": "deepseek_v3",
    "ep_size": 1,
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "torch_dtype": "bfloat16",
}
RESAVED_QWEN = {"num_local_experts" if key == "num_experts" else key: e for key, e in QWEN.items()}


def read(folder, config, engine="vllm", dtype=None, **options):
    (folder / "config.json").write_text(json.dumps(config))
    return read_layer(engine, dtype, {"model": str(folder), **options})


@pytest.mark.parametrize(
    ("config", "engine", "options", "named"),
    [
        (MIXTRAL, "vllm", {}, (8, 14336, 0)),
        (MIXTRAL, "vllm", {"tp": "2"}, (8, 7168, 0)),
        (MIXTRAL, "vllm", {"tp": 2, "ep": 2}, (4, 14336, 0)),
        (MIXTRAL, "vllm", {"tp": 2, "ep": 8}, (1, 14336, 0)),
        (MIXTRAL, "sglang", {"tp": 8, "ep": 2}, (4, 3584, 0)),
        (QWEN, "sglang", {"tp": 4}, (128, 192, 0)),
        (RESAVED_QWEN, "vllm", {}, (128, 768, 0)),
        (QWEN | FP8, "vllm", {"tp": 2}, (128, 384, 128)),
        (QWEN | FP8, "vllm", {"tp": 4}, (128, 192, 128)),
        (QWEN | FP8, "vllm", {"tp": 8}, (128, 96, 128)),
        (QWEN | FP8, "vllm", {"block": 0}, (128, 768, 0)),
        (DEEPSEEK, "vllm", {"tp": 8}, (256, 256, 128)),
        (DEEPSEEK, "sglang", {"tp": 8}, (257, 256, 128)),
        (DEEPSEEK, "sglang", {"tp": 8, "shared": 0}, (256, 256, 128)),
        (DEEPSEEK, "sglang", {"ep": 8}, (32, 2048, 128)),
        (DEEPSEEK | {"n_routed_experts": 384}, "sglang", {"tp": 16}, (384, 128, 128)),
    ],
)
def test_a_gpus_share_has_the_sizes_that_the_engine_looks_up(
    folder, config, engine, options, named
):
    layer = read(folder, config, engine, **options)
    assert (layer.local_experts, layer.intermediate, layer.block) == named
    assert (layer.hidden, layer.top_k) == (config["hidden_size"], config["num_experts_per_tok"])
    assert read_layer(engine, layer.dtype, layer.options) == layer


@pytest.mark.parametrize(
    ("stored", "given", "dtype"),
    [
        ("bfloat16", None, "bf16"),
        ("float16", None, "f16"),
        ("float32", None, "bf16"),
        ("bfloat16", "float16", "f16"),
    ],
)
def test_the_dtype_is_the_models_unless_given(folder, stored, given, dtype):
    assert read(folder, MIXTRAL | {"torch_dtype": stored}, dtype=given).dtype == dtype


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        (
            MIXTRAL | {"model_type": "gpt_oss"},
            {},
            "config.json: The model_type is 'gpt_oss'.*experts=8",
        ),
        ([], {}, "no model_type"),
        (MIXTRAL | {"model_type": ["mixtral"]}, {}, "model_type is"),
        (MIXTRAL | {"hidden_size": None}, {}, "hidden_size must be a whole number"),
        (MIXTRAL | {"num_local_experts": True}, {}, "num_local_experts must be"),
        (QWEN | {"quantization_config": {"quant_method": "gptq"}}, {}, "'gptq'"),
        (MIXTRAL | {"quantization_config": {"quant_method": "fp8"}}, {}, "weight_block_size"),
        (QWEN | FP8, {"tp": 16}, "48 by 2048.*smaller tp"),
        (MIXTRAL, {"tp": 3}, "over 3 GPUs"),
        (MIXTRAL, {"tp": 0}, "tp must be"),
        (MIXTRAL, {"ep": 3}, "does not divide the 8"),
        (MIXTRAL, {"tp": 4, "ep": 2}, "no multiple of tp=4"),
        (MIXTRAL, {"tp": 2, "ep": 4, "engine": "sglang"}, "does not divide tp=2"),
        (MIXTRAL, {"top_k": 9}, "only 8 experts"),
        (MIXTRAL, {"topk": 2}, "Did you mean 'top_k'"),
        (MIXTRAL, {"block": 100}, "block must be"),
        (MIXTRAL, {"dtype": "f32"}, "bf16, f16"),
        (MIXTRAL, {"model": "mistralai/Mixtral-8x7B-v0.1"}, "Nothing is downloaded"),
    ],
)
def test_what_no_engine_would_read_is_refused(folder, config, options, message):
    with pytest.raises(InputError, match=message):
        read(folder, config, **options)


@pytest.mark.parametrize(
    ("engine", "tp", "shapes"),
    [
        ("vllm", 2, ([128, 128], [128, 128])),
        ("vllm", 4, ([64, 64], [64, 64])),
        ("vllm", 8, ([32, 32], [32, 32])),
        ("sglang", 2, ([128, 128], [128, 128])),
        ("sglang", 4, ([64, 128], [128, 64])),
    ],
)
def test_blocks_are_cut_as_the_engine_cuts_them(folder, engine, tp, shapes):
    assert read(folder, QWEN | FP8, engine, tp=tp).block_shapes == shapes


def test_sizes_can_stand_for_a_model(folder):
    sizes = {"experts": "8", "hidden": "4096", "intermediate": "14336", "tp": "2"}
    assert read_layer("vllm", None, sizes | {"top_k": "2"}) == read(folder, MIXTRAL, tp=2)
    with pytest.raises(InputError, match="lacks top_k"):
        read_layer("vllm", None, sizes)
