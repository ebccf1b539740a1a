"""The workload `moe`: an engine's own fused MoE layer, at one token count."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from tiletune.backends.interface import Device
from tiletune.backends.triton.devices import UNRELIABLE_BF16
from tiletune.common.errors import InputError, UnavailableError
from tiletune.spaces.config import Config, Value
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.space import Space
from tiletune.spaces.targets import Target
from tiletune.workloads.functions.function import Function
from tiletune.workloads.functions.workload import FunctionWorkload
from tiletune.workloads.moe import shipped
from tiletune.workloads.moe.engine import Engine
from tiletune.workloads.moe.engines import read_engine
from tiletune.workloads.moe.space import ALL_PARAMETERS, moe_space
from tiletune.workloads.moe.tensors import (
    Batch,
    Experts,
    expected_outputs,
    make_batch,
    make_experts,
    tolerance,
)
from tiletune.workloads.moe.token_counts import MAX_TOKENS, USUAL_COUNTS, timed_counts

NAME = "moe"
# For all the usual counts together.
BUDGET = 600


def make_workloads(
    shape: Shape | None, dtype: str | None, options: Mapping[str, Value]
) -> list["Moe"]:
    """A shape is a token count. Without one, there is a workload for each of the usual counts."""
    if shape is not None and (len(shape) != 1 or shape[0] > MAX_TOKENS):
        raise InputError(
            f"The shape of moe is a count of tokens up to {MAX_TOKENS:,}, such as 64, and is "
            f"{format_shape(shape)}."
        )
    engine = read_engine(dtype, options)
    function = _function(engine)
    return [Moe(engine, function, e, is_whole=shape is None) for e in shape or USUAL_COUNTS]


def _function(engine: Engine) -> Function:
    layer = engine.layer
    return Function(
        partial(_run, engine),
        name=NAME,
        dtype=layer.dtype,
        options=layer.options,
        sizes=USUAL_COUNTS,
        dimensions=["tokens"],
        parameters=ALL_PARAMETERS,
        arguments=partial(_arguments, engine),
        baseline=partial(_run_as_today, engine),
        reference=partial(expected_outputs, layer),
        atol=tolerance(layer),
        rtol=0,
        # The tolerance holds only at the scale that they were made with.
        fixed_inputs=("experts", "batches"),
        metrics={"us/batch": f"1000 * time_ms / {len(timed_counts(1))}"},
        version=engine.version(),
    )


def _arguments(engine: Engine, tokens: int, device: str) -> dict[str, Any]:
    # This import also makes Triton's version a part of the results' setup.
    import triton

    layer = engine.layer
    if device == "cpu" and not triton.knobs.runtime.interpret:
        raise UnavailableError(f"{engine.title}'s MoE kernel needs a GPU of NVIDIA's or AMD's.")
    if device == "cpu" and layer.dtype == "bf16":
        raise InputError(f"{UNRELIABLE_BF16} Pass --dtype f16.")
    with engine.known_interface():
        engine.load()
        fp8 = engine.fp8_dtype() if layer.block else None
    experts = make_experts(layer, fp8, device)
    batches = [make_batch(layer, experts, count, device) for count in timed_counts(tokens)]
    return {"experts": experts, "batches": batches}


def _run(engine: Engine, experts: Experts, batches: Sequence[Batch], **config: Value) -> list[Any]:
    return [engine.run(experts, each, config) for each in batches]


def _run_as_today(engine: Engine, experts: Experts, batches: Sequence[Batch]) -> list[Any]:
    with engine.known_interface():
        return [engine.run(experts, each, None) for each in batches]


class Moe(FunctionWorkload):
    """`is_whole` says that it is tuned with all the usual counts, which then share a budget."""

    is_users_kernel = False

    def __init__(self, engine: Engine, function: Function, tokens: int, *, is_whole: bool) -> None:
        super().__init__(function, (tokens,))
        self._engine, self._tokens, self._is_whole = engine, tokens, is_whole

    @cached_property
    def variant(self) -> str:
        return ""

    def space(self, target: Target) -> Space:
        return moe_space(self._engine.layer, self._tokens, target)

    def standalone_space(self) -> None:  # type: ignore[override]
        return None

    def starts(self, target: Target, device: Device | None) -> Sequence[Config]:
        layer = self._engine.layer
        problem = shipped.ShippedProblem(
            experts=layer.local_experts,
            width=layer.intermediate,
            device=device.name if device else "",
            is_fp8=bool(layer.block),
            block=layer.token_block,
            tokens=self._tokens,
        )
        winners = shipped.read_winners(self._engine.shipped_folder())
        alike = (e for e in winners if shipped.is_made_by(e.problem.device, target.family))
        return shipped.likely_winners(problem, self.space(target), alike)

    def preferred_settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        has_limit = given.get("time") or given.get("until_converged")
        is_open = has_limit or given.get("sampler") == "exhaustive"
        return {"budget": BUDGET} if self._is_whole and not is_open else {}

    def unchecked(self) -> "Moe":
        raise InputError("moe is always checked.")
