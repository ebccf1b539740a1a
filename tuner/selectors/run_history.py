"""Infers from the order of the runs which shapes were tuned before a kernel's latest edit.

This needs neither the kernel nor its reference. It is an inference, because each shape has a hash
of its own: an edit shows only where a shape that had results is tuned again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tiletune.db.database import Database
from tiletune.db.queries import Selection, find_runs
from tiletune.db.records import Run
from tiletune.spaces.shapes import Shape


def setups_before_last_edit(database: Database, kernel_name: str) -> set[int]:
    """The ids of the setups that have not been tuned since the kernel changed at another shape."""
    runs = find_runs(database, Selection(workload=kernel_name, include_stale=True))
    by_kernel: dict[tuple[str, str], list[Run]] = {}
    for run in sorted(runs, key=lambda each: each.started_at):
        setup = run.setup
        # Only users' kernels have a variant, and an import says nothing about an edit.
        if setup.variant and setup.checked_against != "recording":
            any_shape = replace(setup.problem, shape=(1,) * len(setup.problem.shape))
            lineage = replace(setup, problem=any_shape).lineage
            by_kernel.setdefault((lineage, setup.variant), []).append(run)
    return {id for each in by_kernel.values() for id in _left_behind(each)}


def _left_behind(runs: Sequence[Run]) -> Iterator[int]:
    """Numbers the kernel's versions, and yields the setups that are not of the latest."""
    version = 0
    versions: dict[int, int] = {}
    last_runs: dict[Shape, Run] = {}
    for number, run in enumerate(runs):
        last = last_runs.get(run.setup.problem.shape)
        # A shape that was already behind is only catching up with an edit that is known.
        was_current = last and versions[last.setup_id] == version
        if last and was_current and last.setup.source_hash != run.setup.source_hash:
            # Resuming an earlier setup means that an edit was undone.
            version = versions.get(run.setup_id, number)
        versions[run.setup_id] = version
        last_runs[run.setup.problem.shape] = run
    return (run.setup_id for run in last_runs.values() if versions[run.setup_id] != version)
