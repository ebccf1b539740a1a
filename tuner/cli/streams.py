"""Keeps a closed, broken or full output stream from ending the work that writes to it."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from tiletune.common.errors import StorageError
from tiletune.common.passwords import without_passwords


class _ForgivingStream:
    """Notes the first failure to write, and discards all that follows it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._noting_failure():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._noting_failure():
            self._stream.flush()

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = error
            # Python flushes the stream once more as it exits, which must not fail again.
            _point_at_null(self._stream.fileno())


class _Notices(_ForgivingStream):
    """Typer's usage errors repeat the arguments, and no error of ours is involved in them."""

    # Typer would write to the bytes underneath if it disliked the encoding.
    buffer = None

    def write(self, text: str) -> int:
        super().write(without_passwords(text))
        return len(text)


def _point_at_null(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)


def _opened(stream: TextIO | None, descriptor: int) -> TextIO:
    """A closed descriptor is filled, or the next file to be opened would get its number."""
    if stream is None:
        _point_at_null(descriptor)
        return open(descriptor, "w", encoding="utf-8", errors="replace", closefd=False)
    return stream


@contextlib.contextmanager
def forgiving_streams() -> Iterator[None]:
    """Raises StorageError at the end if results were lost, unless their reader chose to stop."""
    sys.stdout, sys.stderr = _opened(sys.stdout, 1), _opened(sys.stderr, 2)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file or a pipe gets UTF-8 in any locale, because that is what tiletune reads.
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    results, notices = _ForgivingStream(sys.stdout), _Notices(sys.stderr)
    with contextlib.redirect_stdout(results), contextlib.redirect_stderr(notices):
        try:
            yield
        finally:
            results.flush()
            notices.flush()
            if results.failure and not isinstance(results.failure, BrokenPipeError):
                raise StorageError(f"Cannot write the output: {results.failure.strerror}.")
