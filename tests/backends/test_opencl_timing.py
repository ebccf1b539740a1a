"""What an OpenCL GPU is given to do around a timed launch."""

from dataclasses import replace

import pytest

from tests.backends.harness import Harness
from tests.stand_ins import opencl as layer
from tiletune.backends import memory
from tiletune.backends.interface import Candidate
from tiletune.execution.child import Child
from tiletune.spaces.operations import make_operation


def launch_in_two_parts(load_problem, device, recipe, trace):
    """Returns the trace of a launch, and whether the first part waited for the second's turn."""
    import time

    import pyopencl as cl

    runner = load_problem(device)
    executable = runner.load(Candidate(recipe, recipe.build()))
    executable.verify()
    trace.write_text("")
    executable.launch()
    lines = [line.split()[1:] for line in trace.read_text().splitlines()]
    statuses = []

    def enqueue_slowly():
        first = cl.enqueue_marker(runner.queue.commands)
        runner.queue.commands.flush()
        time.sleep(0.2)
        statuses.append(first.command_execution_status)
        return [first, cl.enqueue_marker(runner.queue.commands)]

    runner.queue.stopwatch.time(lambda: None, enqueue_slowly)
    return lines, statuses[0] > cl.command_execution_status.RUNNING


@pytest.mark.slow
def test_the_flush_only_reads_and_nothing_starts_until_all_is_queued(tmp_path):
    trace = tmp_path / "trace"
    with Child(layer.environment(trace=trace)) as child:
        harness = Harness("opencl", child)
        device = replace(harness.device, target=replace(harness.device.target, cache_bytes=3 << 20))
        program = harness.program(make_operation("reduction", "4x64"))
        arguments = program.problem_loader("cold"), device, program.recipe(program.default), trace
        lines, waited = child.call(launch_in_two_parts, *arguments, timeout=120)
    names = [line[0] for line in lines]
    assert names[:4] == ["evict_cache", "hold_queue", "reduce_rows", "clSetUserEventStatus"]
    assert "clEnqueueCopyBuffer" not in names
    assert int(lines[0][1]) * 16 == memory.flush_bytes(device)
    assert waited
