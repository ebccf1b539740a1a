"""Ranks configs by how often they won for similar problems, in the files that an engine ships.

The files hold no times, so each winner casts a vote, which weighs less the further its problem is.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tiletune.spaces.config import Config
from tiletune.spaces.space import Space
from tiletune.workloads.moe.space import TILE

# With the engine's own choice, they are a search's first eight trials.
STARTS = 7
_FILE_NAME = re.compile(
    r"E=(?P<experts>\d+),N=(?P<width>\d+),device_name=(?P<device>[^,]+)"
    r"(,dtype=(?P<fp8>fp8_w8a8))?(,block_shape=\[(?P<block>\d+), ?(?P=block)\])?(?<!_down)\.json"
)
# As in H100, MI300X or 4090.
_MODEL = re.compile(r"[A-Z]*\d+[A-Z]*")


@dataclass(frozen=True)
class ShippedProblem:
    """As far as a file's name and key tell. `block` is 0 unless fp8 has a scale for each block."""

    experts: int
    width: int
    device: str
    is_fp8: bool
    block: int
    tokens: int


@dataclass(frozen=True)
class ShippedWinner:
    problem: ShippedProblem
    config: Config


@cache
def read_winners(folder: Path) -> list[ShippedWinner]:
    """Those of 16-bit and fp8 weights. They are only hints, so what cannot be read is skipped."""
    winners = []
    for path in sorted(folder.rglob("E=*.json")):
        if name := _FILE_NAME.fullmatch(path.name):
            named = int(name["experts"]), int(name["width"]), name["device"], bool(name["fp8"])
            with suppress(OSError, ValueError, AttributeError):
                winners += [
                    ShippedWinner(ShippedProblem(*named, int(name["block"] or 0), int(key)), config)
                    for key, config in json.loads(path.read_bytes()).items()
                    if key.isdecimal() and config.keys() >= {*TILE}
                    if all(isinstance(each, int) for each in config.values())
                ]
    return [e for e in winners if min(e.problem.experts, e.problem.width, e.problem.tokens) > 0]


@cache
def gpu_model(device: str) -> str:
    """The word of a GPU's name that tells its model, if any does."""
    return found[0] if (found := _MODEL.search(device)) else ""


def is_made_by(device: str, family: str) -> bool:
    """Other devices than AMD's, such as the interpreter, start from NVIDIA's winners."""
    return device.startswith(("AMD", "Radeon") if family == "amd" else "NVIDIA")


def likely_winners(
    problem: ShippedProblem,
    space: Space,
    winners: Iterable[ShippedWinner],
    count: int = STARTS,
) -> list[Config]:
    """Legal configs, each with another tile. A tile gets the other values that won most with it."""
    votes = defaultdict[tuple[object, ...], list[tuple[Config, float]]](list)
    for winner in winners:
        config = as_run(winner.config, problem.block)
        weight = math.exp(-_distance(problem, winner.problem))
        votes[tuple(config[name] for name in TILE)].append((config, weight))
    found: list[Config] = []
    for ballots in sorted(votes.values(), key=lambda each: -sum(weight for _, weight in each)):
        if len(found) < count and (chosen := _most_voted(space, ballots)):
            found.append(chosen)
    return found


def as_run(config: Config, block: int) -> Config:
    """vLLM lowers a BLOCK_SIZE_K that spans several fp8 blocks."""
    return config | {TILE[2]: min(int(config[TILE[2]]), block)} if block else config


def _most_voted(space: Space, ballots: Sequence[tuple[Config, float]]) -> Config | None:
    """Of the legal configs among these, the one whose values have the most votes."""
    votes = defaultdict[tuple[str, object], float](float)
    configs = {}
    for config, weight in ballots:
        own = {each.name: config.get(each.name, each.values[0]) for each in space.parameters}
        configs[tuple(own.values())] = own
        for item in own.items():
            votes[item] += weight
    ranked = sorted(configs.values(), key=lambda each: -sum(votes[item] for item in each.items()))
    return next((each for each in ranked if each in space), None)


def _distance(ours: ShippedProblem, theirs: ShippedProblem) -> float:
    """Sizes count by their doublings. The factors were chosen on the half of the shipped files
    that `scripts/benchmark.py moe` does not report.
    """
    tokens = math.log2(ours.tokens / theirs.tokens)
    return (
        1.5 * abs(tokens - math.log2(ours.experts / theirs.experts))
        + 0.25 * abs(tokens)
        + 1.5 * abs(math.log2(ours.width / theirs.width))
        + 3 * ((ours.is_fp8 != theirs.is_fp8) + (ours.block != theirs.block))
        + 3 * (gpu_model(ours.device) != gpu_model(theirs.device))
    )
