"""The engines, by name."""

from collections.abc import Mapping
from importlib.util import find_spec

from tiletune.common.errors import InputError, UnavailableError, choose
from tiletune.spaces.config import Value
from tiletune.workloads.moe.engine import Engine
from tiletune.workloads.moe.layer import read_layer
from tiletune.workloads.moe.sglang_engine import Sglang
from tiletune.workloads.moe.vllm_engine import Vllm

ENGINES: dict[str, type[Engine]] = {"vllm": Vllm, "sglang": Sglang}


def read_engine(dtype: str | None, options: Mapping[str, Value]) -> Engine:
    """With its layer. The option `engine` is needed only where both are installed."""
    name = choose("engine", options["engine"], ENGINES) if "engine" in options else _installed()
    return ENGINES[name](read_layer(name, dtype, options))


def _installed() -> str:
    installed = [name for name in ENGINES if find_spec(name)]
    if not installed:
        raise UnavailableError(
            "Neither vLLM nor SGLang is installed. Install tiletune in the environment that "
            "serves the model, and run it there."
        )
    if len(installed) > 1:
        raise InputError("Choose an engine, with --option engine=vllm or --option engine=sglang.")
    return installed[0]
