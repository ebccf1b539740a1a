"""What `progress=print` shows."""

from tiletune.search.budget import Progress
from tiletune.spaces.workload import Problem


def test_progress_prints_as_one_line():
    problem = Problem("scale", (512,))
    progress = Progress(problem=problem, trials=3, budget=20, best_ms=0.123456, seconds_left=8.2)
    assert str(progress) == f"{problem}: 3/20 trials, best so far 0.1235 ms, 8 s left"
