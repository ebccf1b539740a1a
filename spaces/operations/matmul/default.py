"""The config that a compiler would choose for a matmul, without measuring."""

from tiletune.spaces.config import Config
from tiletune.spaces.operations.matmul.schemes import WORD_BYTES, Scheme
from tiletune.spaces.operations.matmul.space import (
    ALWAYS_FITTING_TILE,
    MAX_PARTIAL_BYTES,
    SPLITS,
    SUBGROUP_COUNTS,
    TILES,
    Extents,
)
from tiletune.spaces.shapes import ceil_div, next_power_of_two
from tiletune.spaces.targets import Target

_LARGEST_TILE = 128
_USUAL_THREADS = 128
_MOST_STAGES = 4
# Splitting costs a second launch, so each part must be worth a few steps.
_FEWEST_STEPS_PER_PART = 4


def universal_config(scheme: Scheme, target: Target) -> Config:
    tile = ALWAYS_FITTING_TILE
    return _subgroup_counts(tile, tile, scheme, target) | {
        "tile_m": tile,
        "tile_n": tile,
        "tile_k": max(scheme.granule[2], 16),
        "stages": scheme.stages[0],
        "split_k": 1,
        "tile_order": "row_major",
    }


def default_config(extents: Extents, scheme: Scheme, target: Target) -> Config:
    """Large tiles, shrunk and then split along K until the device is full."""
    tile_m, tile_n = _tile(extents, scheme, target)
    tiles_m, tiles_n = ceil_div(extents.m, tile_m), ceil_div(extents.n, tile_n)
    counts = _subgroup_counts(tile_m, tile_n, scheme, target)
    tile_k, stages = _depth(tile_m, tile_n, extents.k, scheme, target)
    steps = ceil_div(extents.k, tile_k)
    tiles = extents.batch * tiles_m * tiles_n
    most_parts = min(
        1 if _fills_device(tiles, target) else 2 * target.compute_units // tiles,
        steps // _FEWEST_STEPS_PER_PART,
        MAX_PARTIAL_BYTES // (extents.results * WORD_BYTES),
    )
    split = max(each for each in SPLITS if each <= max(most_parts, 1))
    return counts | {
        "tile_m": tile_m,
        "tile_n": tile_n,
        "tile_k": tile_k,
        "stages": min(stages, ceil_div(steps, split) + 1),
        "split_k": split,
        "tile_order": "grouped_8" if tiles_m > 8 and tiles_n > 1 else "row_major",
    }


def _fills_device(workgroups: int, target: Target) -> bool:
    return 4 * workgroups >= 3 * target.compute_units


def _tile(extents: Extents, scheme: Scheme, target: Target) -> tuple[int, int]:
    m, n = (
        max(min(next_power_of_two(extent), _LARGEST_TILE), granule, TILES[0])
        for extent, granule in zip((extents.m, extents.n), scheme.granule, strict=False)
    )
    while max(m, n) > ALWAYS_FITTING_TILE:
        tiles = extents.batch * ceil_div(extents.m, m) * ceil_div(extents.n, n)
        if _fills_device(tiles, target):
            break
        m, n = (m // 2, n) if m >= n else (m, n // 2)
    return m, n


def _subgroup_counts(tile_m: int, tile_n: int, scheme: Scheme, target: Target) -> Config:
    """Halves the subgroup's tile, the longer side first, until there are threads enough."""
    wanted = tile_m * tile_n // scheme.usual_accumulators
    if target.family != "cpu":
        wanted = max(wanted, _USUAL_THREADS)
    most_m = min(tile_m // scheme.granule[0], SUBGROUP_COUNTS[-1])
    most_n = min(tile_n // scheme.granule[1], SUBGROUP_COUNTS[-1])
    subgroups = min(min(wanted, target.max_workgroup_size) // target.subgroup_size, most_m * most_n)
    m = n = 1
    while 2 * m * n <= subgroups:
        along_m = n == most_n or (m < most_m and tile_m // m >= tile_n // n)
        m, n = (2 * m, n) if along_m else (m, 2 * n)
    return {"subgroup_m_count": m, "subgroup_n_count": n}


def _depth(tile_m: int, tile_n: int, k: int, scheme: Scheme, target: Target) -> tuple[int, int]:
    """The deepest step and then the most stages that leave room for a second workgroup."""
    room = target.max_shared_bytes // 2
    shallowest = scheme.granule[2]
    if target.family == "cpu":
        # A CPU has no copy engine for a second stage to keep busy.
        deepest, choices = 64, scheme.stages[:1]
    else:
        deepest, choices = 4 * shallowest, tuple(s for s in scheme.stages if s <= _MOST_STAGES)
    tile_k = max(shallowest, min(deepest, next_power_of_two(k)))
    fewest = min(3, choices[-1])
    while tile_k > shallowest and fewest * scheme.stage_bytes(tile_m, tile_n, tile_k) > room:
        tile_k //= 2
    fitting = room // scheme.stage_bytes(tile_m, tile_n, tile_k)
    return tile_k, max(choices[0], min(choices[-1], fitting))
