"""Shows a search's progress on stderr: a live line on a terminal, else a line now and then."""

import sys
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from tiletune.cli.output import clear_line, notify
from tiletune.spaces.objective import LEAST_TIME, parse_objective

if TYPE_CHECKING:
    from tiletune.search.budget import Progress

_LIVE_SECONDS = 0.1
_LOGGED_SECONDS = 5.0
_RESUMES = "Finished trials are stored; the same command resumes the search."


class ProgressLine:
    """Draws only when called. A refreshing thread would disturb timings on the CPU."""

    def __init__(self, interrupted: str = _RESUMES) -> None:
        self._interrupted = interrupted
        self._is_live = sys.stderr.isatty()
        self._next_at = 0.0

    def __call__(self, progress: "Progress") -> None:
        self.show(_describe(progress), is_last=progress.trials == progress.budget)

    def show(self, line: str, *, is_last: bool) -> None:
        now = time.monotonic()
        if now < self._next_at and not is_last:
            return
        self._next_at = now + (_LIVE_SECONDS if self._is_live else _LOGGED_SECONDS)
        if self._is_live:
            # No wrapping, and the cursor goes back so that a notice overwrites the line.
            print(f"\x1b[2K\x1b[?7l{line}\x1b[?7h\r", end="", file=sys.stderr, flush=True)
        else:
            notify(line)

    def __enter__(self) -> "ProgressLine":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        clear_line()
        if kind is KeyboardInterrupt:
            notify(f"Interrupted. {self._interrupted}")


def _describe(progress: "Progress") -> str:
    trials = f"{progress.trials}/{progress.budget}" if progress.budget else progress.trials
    best = "none" if progress.best_ms is None else f"{progress.best_ms:.4g} ms"
    if progress.objective != str(LEAST_TIME) and progress.best_value is not None:
        best = f"{parse_objective(progress.objective).metric}={progress.best_value:.4g} in {best}"
    left = "" if progress.seconds_left is None else f", {progress.seconds_left:.0f} s left"
    # A model's flags are the same for all its dispatches, and would push the rest off the line.
    options = {name: each for name, each in progress.problem.options.items() if name != "flags"}
    problem = replace(progress.problem, options=options)
    return f"{problem}: {trials} trials, best so far {best}{left}"
