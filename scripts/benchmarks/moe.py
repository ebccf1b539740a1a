"""How often a search's first trials hold the winner that an engine ships, when that is held out.

Each winner is looked for with only the files of other E and N. The ranking's factors were chosen on
one half of the pairs of E and N, and this reports the other. The first trial of a search is the
engine's own choice, which gets no credit here. It needs PYTHONPATH=$(scripts/install_vllm).
"""

import argparse
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence

from benchmarks.printing import print_table
from tiletune.spaces.targets import TARGETS
from tiletune.workloads.moe import shipped
from tiletune.workloads.moe.engines import ENGINES
from tiletune.workloads.moe.layer import MoeLayer
from tiletune.workloads.moe.space import TILE, moe_space

# The files do not say which architecture a GPU has, so each gets its maker's widest limits.
_TARGETS = {"nvidia": TARGETS["sm_90"], "amd": TARGETS["gfx942"]}


def report_moe(arguments: argparse.Namespace) -> None:
    header = ["engine", "GPUs", "winners", "first start", "first 3", f"all {shipped.STARTS}"]
    print_table([*header, "with their warps", "the commonest tiles"], _rows(arguments.only))


def is_reported(problem: shipped.ShippedProblem) -> bool:
    """Fp8 without blocks votes, but is not tuned."""
    is_tunable = bool(problem.block) == problem.is_fp8
    return is_tunable and zlib.crc32(f"{problem.experts},{problem.width}".encode()) % 2 == 1


def _rows(only: str) -> Iterator[list[object]]:
    for name, engine in ENGINES.items():
        folder = engine(_layer(name, block=0)).shipped_folder()
        for family in (each for each in _TARGETS if only in f"{name} {each}"):
            every = shipped.read_winners(folder)
            winners = [each for each in every if shipped.is_made_by(each.problem.device, family)]
            hits = [_hits(name, family, e, winners) for e in winners if is_reported(e.problem)]
            shares = (f"{sum(column) / len(hits):.1%}" for column in zip(*hits, strict=True))
            yield [engine.title, family, len(hits), *shares]


def _layer(engine: str, block: int) -> MoeLayer:
    """Only the block decides the space."""
    sizes = dict.fromkeys(("experts", "hidden", "intermediate", "top_k"), 128)
    return MoeLayer(engine=engine, dtype="bf16", block=block, **sizes)


def _hits(
    engine: str, family: str, held: shipped.ShippedWinner, winners: Sequence[shipped.ShippedWinner]
) -> list[bool]:
    problem = held.problem
    sizes = problem.experts, problem.width
    others = [each for each in winners if (each.problem.experts, each.problem.width) != sizes]
    space = moe_space(_layer(engine, problem.block), problem.tokens, _TARGETS[family])
    starts = shipped.likely_winners(problem, space, others)

    def tile(config: dict, *more: str) -> tuple:
        return tuple(map(shipped.as_run(config, problem.block).get, (*TILE, *more)))

    wanted, tiles = tile(held.config), [tile(each) for each in starts]
    commonest = Counter(tile(each.config) for each in others).most_common(shipped.STARTS)
    return [
        wanted in tiles[:1],
        wanted in tiles[:3],
        wanted in tiles,
        tile(held.config, "num_warps") in [tile(each, "num_warps") for each in starts],
        wanted in dict(commonest),
    ]
