"""vLLM's `fused_experts`, and the files that it reads."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from tiletune.workloads.moe.engine import Engine, EngineChoice
from tiletune.workloads.moe.tensors import Batch, Experts


def _module(name: str = "") -> Any:
    return import_module(f"vllm.model_executor.layers.fused_moe{name}")


class Vllm(Engine):
    title = "vLLM"
    variable = "VLLM_TUNED_CONFIG_FOLDER"
    shipped = "model_executor/layers/fused_moe/configs"
    known_version = "0.36"
    server_flag = "--moe-backend triton"

    def own_files(self, folder: str, pattern: str) -> list[Path]:
        return sorted(Path(folder).glob(pattern))

    def load(self) -> None:
        _module(".fused_moe")

    def fp8_dtype(self) -> Any:
        return import_module("vllm.platforms").current_platform.fp8_dtype()

    def run(self, experts: Experts, batch: Batch, config: Mapping[str, Any] | None) -> Any:
        quantization = None
        if self.layer.block:
            quantization = _module(".config").fp8_w8a8_moe_quant_config(
                experts.up_scales, experts.down_scales, block_shape=self._block_shape
            )
        # vLLM leaves an override in place after an exception, so the baseline sets its own too.
        with _module().override_config(config and dict(config)):
            return _module(".fused_moe").fused_experts(
                batch.tokens,
                experts.up,
                experts.down,
                batch.weights,
                batch.ids,
                global_num_experts=self.layer.experts + self.layer.shared,
                expert_map=experts.local_ids if self.layer.ep > 1 else None,
                quant_config=quantization,
            )

    def choice(self, tokens: int) -> EngineChoice:
        lookups, layer = _module(".fused_moe"), self.layer
        up = lookups.try_get_optimal_moe_config(*self._lookup_arguments, tokens, self._block_shape)
        down = {}
        if self._block_shape == [128, 128]:
            named = layer.local_experts, layer.intermediate, self._dtype_name, 128, 128
            if entries := lookups.get_moe_configs(*named, down_moe=True):
                down = entries[min(entries, key=lambda each: abs(each - tokens))]
        return EngineChoice(up, down if down.get("USE_TMA") else None)

    def times_as_served(self, choice: EngineChoice) -> bool:
        """A server may use a second file's entry that asks for TMA. `fused_experts` never does."""
        return choice.down is None

    def file_names(self) -> tuple[str, ...]:
        named = self.layer.local_experts, self.layer.intermediate, self._dtype_name
        return (_module(".fused_moe").get_config_file_name(*named, self._block_shape),)

    def forget_files(self) -> None:
        _module(".fused_moe").get_moe_configs.cache_clear()
