"""SGLang's `fused_experts`, and the files that it reads."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from tiletune.common.errors import InputError
from tiletune.workloads.moe.engine import Engine, EngineChoice
from tiletune.workloads.moe.tensors import Batch, Experts


def _module(name: str = ".triton_utils") -> Any:
    return import_module(f"sglang.srt.layers.moe.moe_runner{name}")


def _lookups() -> Any:
    return _module(".triton_utils.fused_moe_triton_config")


@cache
def _publish_settings() -> None:
    """The kernel reads a server's settings. These are the defaults, in a process with no peers."""
    context = import_module("sglang.srt.runtime_context")
    context.get_context().override_server_args().install()
    context.get_parallel().override_permanently(tp_group=None)


class Sglang(Engine):
    title = "SGLang"
    variable = "SGLANG_MOE_CONFIG_DIR"
    shipped = "srt/layers/moe/moe_runner/triton_utils/configs"
    known_version = "1.0"
    server_flag = "--moe-runner-backend triton"

    def own_files(self, folder: str, pattern: str) -> list[Path]:
        if not Path(folder, "configs").is_dir():
            raise InputError(
                f"{self.variable} names {folder}, which has no folder `configs`, and SGLang fails "
                "without one. Unset the variable until you have exported to that folder."
            )
        return sorted(Path(folder).glob(f"configs/triton_*/{pattern}"))

    def how_to_serve(self, folder: Path) -> str:
        shipped = "The variable hides the files that SGLang ships, so set it for this model alone."
        return f"{super().how_to_serve(folder)} {shipped}"

    def load(self) -> None:
        _module()
        _publish_settings()

    def fp8_dtype(self) -> Any:
        return import_module("sglang.kernels.ops.quantization.fp8_kernel").fp8_dtype

    def run(self, experts: Experts, batch: Batch, config: Mapping[str, Any] | None) -> Any:
        layer = self.layer
        settings = _module("").MoeRunnerConfig(
            num_experts=layer.experts + layer.shared,
            num_local_experts=layer.local_experts,
            inplace=False,
        )
        up_blocks, down_blocks = layer.block_shapes or (None, None)
        with _module().override_config(config and dict(config)):
            return _module().fused_experts(
                batch.tokens,
                experts.up,
                experts.down,
                (batch.weights, batch.local_ids, None),
                settings,
                use_fp8_w8a8=bool(layer.block),
                w1_scale=experts.up_scales,
                w2_scale=experts.down_scales,
                block_shape=up_blocks,
                w2_block_shape=None if down_blocks == up_blocks else down_blocks,
            )

    def choice(self, tokens: int) -> EngineChoice:
        up, (down, _) = _lookups().try_get_optimal_moe_config(
            *self._lookup_arguments, tokens, block_shape=self._block_shape, return_down_config=True
        )
        return EngineChoice(up, None if down == up else down)

    def file_names(self) -> tuple[str, ...]:
        folder = "configs/triton_" + import_module("triton").__version__.replace(".", "_")
        named = self.layer.local_experts, self.layer.intermediate, self._dtype_name
        return tuple(
            f"{folder}/{_lookups().get_config_file_name(*named, self._block_shape, down_moe=each)}"
            for each in (False, True)
        )

    def forget_files(self) -> None:
        _lookups().get_moe_configs.cache_clear()
