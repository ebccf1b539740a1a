"""Builds many recipes at once, with no device to time them on."""

from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from itertools import islice
from operator import methodcaller

from tiletune.backends.interface import Recipe
from tiletune.execution.artifact_cache import ArtifactCache
from tiletune.execution.builder import Build, Builder
from tiletune.execution.executor import ChildPool


def build_each(
    recipes: Iterable[Recipe], jobs: int, timeout: float | None
) -> Generator[tuple[int, Recipe, Build], None, None]:
    """Yields each recipe with its place, as its build ends. Closing it ends every child process."""
    cache, waiting = ArtifactCache(), enumerate(recipes)
    running: dict[Future[Build], tuple[int, Recipe]] = {}
    with closing(ChildPool([Builder(cache, timeout) for _ in range(jobs)])) as pool:
        while True:
            # A recipe may hold a config's own arrays, so only a few are made ahead.
            for place, recipe in islice(waiting, 2 * jobs - len(running)):
                running[pool.submit(methodcaller("build", recipe))] = place, recipe
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield *running.pop(future), future.result()
