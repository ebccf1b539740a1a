"""One GPU's share of a mixture-of-experts layer, from a Hugging Face config.json or from sizes."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tiletune.common.errors import InputError, choose, located, unknown
from tiletune.common.user_files import parse_json, read_text
from tiletune.spaces.config import Value
from tiletune.spaces.dtypes import DTYPES, parse_dtype

# By `model_type`, the keys that may hold the count of experts, and the key of an expert's width.
# Transformers 5 saves every family's count as `num_local_experts`.
_FAMILIES = {
    "mixtral": (("num_local_experts",), "intermediate_size"),
    "qwen3_moe": (("num_experts", "num_local_experts"), "moe_intermediate_size"),
    "deepseek_v3": (("n_routed_experts", "num_local_experts"), "moe_intermediate_size"),
}
_SIZES = ("experts", "hidden", "intermediate", "top_k")
_LEAST = dict.fromkeys((*_SIZES, "tp", "ep"), 1) | {"block": 0, "shared": 0}
_LARGEST = 2**20
_BLOCKS = (32, 64, 128)
_GIVE_SIZES = "--option experts=8 --option hidden=4096 --option intermediate=14336 --option top_k=2"


@dataclass(frozen=True, kw_only=True)
class MoeLayer:
    """`intermediate` is an expert's width on this GPU, which holds one in `ep` of the `experts`.

    `shared` experts get every token, and run in the same kernel as the routed ones. The weights
    are fp8, with a scale for each square of `block` elements a side, or of `dtype` if that is 0.
    """

    engine: str
    dtype: str
    experts: int
    hidden: int
    intermediate: int
    top_k: int
    ep: int = 1
    shared: int = 0
    block: int = 0

    @property
    def local_experts(self) -> int:
        """The E of the engines' file names."""
        return self.experts // self.ep + self.shared

    @property
    def block_shapes(self) -> tuple[list[int], list[int]] | None:
        """The rows and columns that share a scale, in the first GEMM's weights and the second's.

        Where a GPU's slice ends inside a block, each engine cuts the blocks finer in its own way.
        """
        if not self.block:
            return None
        fine = math.gcd(self.block, self.intermediate)
        other = fine if self.engine == "vllm" else self.block
        return [fine, other], [other, fine]

    @property
    def token_block(self) -> int:
        """How many of a token's activations share a scale. It is 0 in 16 bits."""
        return self.block_shapes[0][1] if self.block_shapes else 0

    @property
    def options(self) -> dict[str, Value]:
        """`read_layer` gives the same layer for these."""
        unstated = {"dtype": self.dtype, "ep": 1, "shared": 0, "block": 0}
        return {name: value for name, value in asdict(self).items() if value != unstated.get(name)}


def read_layer(engine: str, dtype: str | None, options: Mapping[str, Value]) -> MoeLayer:
    """An option takes precedence over what the model's file says."""
    for name in options.keys() - {"engine", "model", *_LEAST}:
        raise unknown("option of moe", name, ("engine", "model", *_LEAST))
    given = {name: _count(name, options[name], _LEAST[name]) for name in _LEAST if name in options}
    sizes, model_dtype = given, None
    if "model" in options:
        path = _config_path(str(options["model"]))
        config = parse_json(read_text(path, max_mib=64), path)
        with located(str(path)):
            sizes = _model_sizes(config, engine, given)
        model_dtype = config.get("dtype") or config.get("torch_dtype")
    if missing := [name for name in _SIZES if name not in sizes]:
        raise InputError(
            f"moe lacks {', '.join(missing)}. Give --option model=config.json, or the sizes, as "
            f"in {_GIVE_SIZES}."
        )
    # The engines run a float32 checkpoint in 16 bits too.
    dtype = parse_dtype(dtype, DTYPES) if dtype else "f16" if model_dtype == "float16" else "bf16"
    return _share_of_one_gpu(engine, choose("dtype of moe", dtype, ("bf16", "f16")), **sizes)


def _count(name: str, value: object, least: int) -> int:
    text = str(value)
    if not (text.isdecimal() and len(text) < 10 and least <= int(text) <= _LARGEST):
        raise InputError(
            f"{name} must be a whole number from {least} to {_LARGEST:,}, and is {value!r:.80}."
        )
    return int(text)


def _config_path(name: str) -> Path:
    path = Path(name).expanduser()
    path = path / "config.json" if path.is_dir() else path
    if not path.exists():
        raise InputError(
            f"There is no file {path}. The option `model` names a config.json or its folder. "
            "Nothing is downloaded."
        )
    return path


def _model_sizes(config: Any, engine: str, given: Mapping[str, int]) -> dict[str, int]:
    family = config.get("model_type") if isinstance(config, dict) else None
    if not (isinstance(family, str) and family in _FAMILIES):
        found = f"The model_type is {family!r:.80}" if family else "There is no model_type"
        raise InputError(
            f"{found}, and tiletune knows {', '.join(_FAMILIES)}. For another family, give the "
            f"sizes in place of the model, as in {_GIVE_SIZES}."
        )
    counts, width = _FAMILIES[family]
    keys = {
        "experts": next((key for key in counts if key in config), counts[0]),
        "hidden": "hidden_size",
        "intermediate": width,
        "top_k": "num_experts_per_tok",
    }
    sizes = {name: _count(e, config.get(e), 1) for name, e in keys.items() if name not in given}
    sizes |= given
    if "block" not in given:
        sizes["block"] = _block(config.get("quantization_config"))
    # These are the conditions under which SGLang runs the shared expert as a 257th.
    is_fusable = (family, sizes["experts"], config.get("n_shared_experts")) == (
        "deepseek_v3",
        256,
        1,
    )
    sizes.setdefault("shared", int(engine == "sglang" and is_fusable and sizes.get("ep", 1) == 1))
    return sizes


def _block(quantization: Any) -> int:
    if not quantization:
        return 0
    match quantization:
        case {"quant_method": "fp8", "weight_block_size": [int(rows), int(columns)]} if (
            rows == columns > 0
        ):
            return rows
    method = quantization.get("quant_method") if isinstance(quantization, dict) else quantization
    raise InputError(
        f"The weights are quantised with {method!r:.80}, and not as fp8 with a square "
        "weight_block_size. tiletune tunes only those and 16-bit weights, and the engine would "
        "use neither file for this model."
    )


def _share_of_one_gpu(
    engine: str,
    dtype: str,
    *,
    experts: int,
    hidden: int,
    intermediate: int,
    top_k: int,
    tp: int = 0,
    ep: int = 1,
    shared: int = 0,
    block: int = 0,
) -> MoeLayer:
    if top_k > experts:
        raise InputError(f"top_k is {top_k}, and there are only {experts} experts.")
    if experts % ep:
        raise InputError(f"ep={ep} does not divide the {experts} experts.")
    if shared and ep > 1 and engine == "vllm":
        raise InputError("With expert parallelism, vLLM runs shared experts apart. Drop `shared`.")
    slices = _slices_of_an_expert(engine, tp or ep, ep)
    if intermediate % slices:
        raise InputError(f"An expert's width, {intermediate}, cannot be split over {slices} GPUs.")
    width = intermediate // slices
    if block:
        _require_whole_blocks(block, hidden, width)
    return MoeLayer(
        engine=engine,
        dtype=dtype,
        experts=experts,
        hidden=hidden,
        intermediate=width,
        top_k=top_k,
        ep=ep,
        shared=shared,
        block=block,
    )


def _slices_of_an_expert(engine: str, tp: int, ep: int) -> int:
    if engine == "vllm" and ep > 1:
        if ep % tp:
            raise InputError(
                "With --enable-expert-parallel, vLLM spreads the experts over all its GPUs. So ep "
                f"is tp times the data-parallel size, and ep={ep} is no multiple of tp={tp}."
            )
        return 1
    if tp % ep:
        raise InputError(f"In SGLang ep divides tp, and ep={ep} does not divide tp={tp}.")
    return tp // ep


def _require_whole_blocks(block: int, hidden: int, width: int) -> None:
    if block not in _BLOCKS:
        raise InputError(f"block must be 32, 64 or 128, or 0 for 16-bit weights, and is {block}.")
    if width % _BLOCKS[0] or hidden % block:
        raise InputError(
            f"A GPU's slice of an expert is {width} by {hidden}, and fp8 needs multiples of "
            f"{_BLOCKS[0]} and {block}. Use a smaller tp, or expert parallelism."
        )
