"""Shows a search's progress on stderr: a live line on a terminal, else a line now and then."""

import sys
import time
from typing import TYPE_CHECKING

from tiletune.cli.output import clear_line, notify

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
        self.show(str(progress), is_last=progress.trials == progress.budget)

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
