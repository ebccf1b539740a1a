"""The configs of the engines' fused MoE kernel."""

from tiletune.spaces.config import Value
from tiletune.spaces.space import Parameter, Rule, Space
from tiletune.spaces.targets import Target
from tiletune.workloads.moe.layer import MoeLayer
from tiletune.workloads.moe.token_counts import served_counts

TILE = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K")
_ON_NVIDIA: dict[str, tuple[Value, ...]] = {
    "BLOCK_SIZE_M": (16, 32, 64, 128, 256),
    "BLOCK_SIZE_N": (32, 64, 128, 256),
    "BLOCK_SIZE_K": (32, 64, 128, 256),
    "GROUP_SIZE_M": (1, 16, 32, 64),
    "num_warps": (4, 8),
    "num_stages": (2, 3, 4, 5),
}
_ON_AMD: dict[str, tuple[Value, ...]] = {
    "BLOCK_SIZE_N": (16, 32, 64, 128, 256),
    "GROUP_SIZE_M": (1, 4, 8, 16, 32),
    "num_warps": (1, 2, 4, 8),
    "num_stages": (2,),
    "waves_per_eu": (0, 1, 2, 4),
}
# AMD's matrix cores, which its Radeon cards lack.
_ON_CDNA: dict[str, tuple[Value, ...]] = {"matrix_instr_nonkdim": (16, 32), "kpack": (1, 2)}
ALL_PARAMETERS = _ON_NVIDIA | _ON_AMD | _ON_CDNA
# Hopper's fastest matrix instruction has this many rows, so it can win with most of them empty.
_WGMMA_ROWS = 64
_MAX_ACCUMULATORS = 256


def moe_space(layer: MoeLayer, tokens: int, target: Target) -> Space:
    values = dict(_ON_NVIDIA)
    values |= _ON_AMD if target.family == "amd" else {}
    values |= _ON_CDNA if target.name.startswith("gfx9") else {}
    most_tokens, element_bytes = served_counts(tokens)[-1], 1 if layer.block else 2
    # NVIDIA's pipeline holds a pair of tiles for each stage, or for all but one.
    rules = [
        Rule(
            "shared_memory",
            f"The tiles in flight must fit in {target.max_shared_bytes:,} bytes of shared memory.",
            lambda m, n, k, stages: (
                (m + n) * k * element_bytes * (stages - 1) <= target.max_shared_bytes
            ),
            reads=(*TILE, "num_stages"),
        ),
        Rule(
            "accumulators",
            f"A thread's share of the output tile must fit in {_MAX_ACCUMULATORS} registers.",
            lambda m, n, warps: m * n <= _MAX_ACCUMULATORS * warps * max(target.subgroup_size, 32),
            reads=(*TILE[:2], "num_warps"),
        ),
        Rule(
            "rows_in_use",
            f"An expert gets at most {most_tokens} tokens, which half of BLOCK_SIZE_M would hold.",
            lambda m: (m <= _WGMMA_ROWS) | (m < 2 * most_tokens),
            reads=TILE[:1],
        ),
    ]
    if block := layer.token_block:
        rules.append(
            Rule(
                "one_scale_a_step",
                f"BLOCK_SIZE_K must not exceed the {block} elements that share a scale. "
                "vLLM would lower it, and SGLang would give wrong results.",
                lambda k: k <= block,
                reads=TILE[2:],
            )
        )
    return Space(tuple(Parameter(name, each) for name, each in values.items()), tuple(rules))
