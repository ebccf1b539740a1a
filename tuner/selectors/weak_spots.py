"""Where a compiler's own choice loses most, with what it takes to patch its heuristic."""

from collections.abc import Iterable
from dataclasses import dataclass

from tiletune.backends import load_backend
from tiletune.backends.interface import CandidateError
from tiletune.common.errors import TiletuneError
from tiletune.db.records import Best, Setup
from tiletune.spaces.config import COMPILERS_CHOICE, Config, is_compilers_choice
from tiletune.workloads.loading import rebuild_workload

MAX_WEAK_SPOTS = 5


@dataclass(frozen=True, kw_only=True)
class WeakSpot:
    """`chosen` is the compiler's choice in its own syntax, and `mended` is the winner in that.

    Both are empty unless the compiler that was timed is here to be asked.
    """

    setup: Setup
    slowdown: float
    interval: tuple[float, float]
    config: Config
    chosen: str = ""
    mended: str = ""


def weak_spots(results: Iterable[Best]) -> list[WeakSpot]:
    """The worst first."""
    found = [
        (verdict.speedup, verdict.interval, best)
        for best in results
        if is_compilers_choice((verdict := best.verdict).default_config or {})
        and not (best.stale or is_compilers_choice(verdict.best_config))
        and verdict.is_by_time
        and verdict.speedup
        and verdict.interval
    ]
    found.sort(key=lambda each: -each[0])
    return [_described(*each) for each in found[:MAX_WEAK_SPOTS]]


def _described(slowdown: float, interval: tuple[float, float], best: Best) -> WeakSpot:
    setup, config = best.setup, best.verdict.best_config
    chosen = mended = ""
    try:
        program = load_backend(setup.backend).program(rebuild_workload(setup), setup.target, None)
        if program.compiler == setup.compiler:
            chosen, mended = program.spelled(COMPILERS_CHOICE), program.spelled(config)
    except (TiletuneError, CandidateError):
        pass
    return WeakSpot(
        setup=setup,
        slowdown=slowdown,
        interval=interval,
        config=config,
        chosen=chosen,
        mended=mended,
    )
