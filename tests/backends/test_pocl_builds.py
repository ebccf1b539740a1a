"""What is timed on PoCL is the code of a plain build and launch, though a builder generates it."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from tests.backends.harness import Harness
from tiletune.backends import load_backend
from tiletune.backends.interface import CandidateError
from tiletune.execution.child import Child
from tiletune.spaces.workload import KernelSource, Launch

TEXT = """
#define PASTE(a, b) a##b
kernel void first(global float* out) {
  if (get_global_id(0) < 8) out[get_global_id(0)] = sqrt(PASTE(vload, 4)(4, out).y);
}
kernel __attribute__((reqd_work_group_size(4, 2, 1))) void second(global float* out) {
  local float tile[4];
  tile[get_local_id(0)] = out[get_local_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  out[8 + get_local_id(0)] = max(tile[0], tile[3]);
}
kernel void never_launched(global float* out) { *out = 1; }
"""
LAUNCHES = [
    Launch(kernel="first", grid=(10_000,), workgroup=(8,), arguments=("out",)),
    Launch(kernel="second", grid=(1, 3), workgroup=(4, 2), arguments=("out",)),
]
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def builder():
    with Child() as child:
        harness = Harness("opencl", child)
        child.call(load_backend("opencl").open_compiler, harness.device, timeout=60)
        yield harness


def build(builder, text, launches=()):
    def compile_there(device):
        from tiletune.backends.opencl.compiler import compile_source

        return compile_source(device, KernelSource(text=text), launches, {})

    return builder.child.call(compile_there, builder.device, timeout=60)


def generated():
    """The machine code in PoCL's cache, by kernel and specialisation."""
    found = Path(os.environ["POCL_CACHE_DIR"]).glob("*/*/*/*/*.so")
    return {each.parts[-3:-1]: each.read_bytes() for each in found}


def launch(device, artifact):
    """Gives the machine code before and after the launches. With no artifact, as a user would."""
    from tiletune.backends.opencl import compiler, devices
    from tiletune.backends.opencl.binding import cl

    context = devices.context(device)
    if artifact:
        program = compiler.load_artifact(context, artifact)
    else:
        program = cl.Program(context, TEXT).build()
    before, queue = generated(), cl.CommandQueue(context)
    out = cl.Buffer(context, cl.mem_flags.READ_WRITE, 128)
    for each in LAUNCHES:
        size = tuple(a * b for a, b in zip(each.grid, each.workgroup, strict=True))
        cl.Kernel(program, each.kernel)(queue, size, each.workgroup, out).wait()
    return before, generated()


def launch_in_a_new_process(device, artifact):
    with Child() as child:
        return child.call(launch, device, artifact, timeout=60)


@slow
def test_a_builder_generates_the_very_code_of_a_plain_launch(builder):
    # An earlier build with other sizes must leave nothing behind.
    build(builder, TEXT, [replace(LAUNCHES[1], kernel="first")])
    artifact = build(builder, TEXT + "#define AGAIN\n", LAUNCHES)
    loaded, launched = launch_in_a_new_process(builder.device, artifact)
    _, plain = launch_in_a_new_process(builder.device, None)
    assert set(plain) == {("first", "8-1-1-goffs0"), ("second", "4-2-1-goffs0-smallgrid")}
    assert loaded == launched == plain


@slow
def test_a_launch_that_the_builder_did_not_foresee_still_runs(builder):
    artifact = build(builder, TEXT + "#define SECOND_ONLY\n", LAUNCHES[1:])
    loaded, launched = launch_in_a_new_process(builder.device, artifact)
    assert (len(loaded), len(launched)) == (1, 2)


@slow
def test_a_builder_runs_no_kernel(builder):
    text = "kernel void first(global int* out) { for (;;) *(volatile global int*)8 = 1; }"
    assert "kernel.pocl" in build(builder, text, LAUNCHES[:1]).files


def test_messages_count_the_lines_of_the_users_source(builder):
    with pytest.raises(CandidateError, match=r"error: :2:\d+: .*'sqrtt'"):
        build(builder, "kernel void k(global float* out) {\n *out = sqrtt(sin(*out)); }")


def test_a_pasted_name_needs_no_build_with_the_whole_header(builder):
    def compiles_briefly(device):
        from tiletune.backends.opencl import compiler, devices, pocl

        context = devices.context(device)
        program = compiler._compile_briefly(context, KernelSource(text=TEXT))
        return (program is not None) == pocl.is_pypi_version(context.devices[0])

    assert builder.child.call(compiles_briefly, builder.device, timeout=60)


@pytest.mark.parametrize(
    ("kind", "cores", "given", "expected"),
    [
        ("cpu", {0, 1}, None, "1"),
        ("cpu", {0, 1}, "0", "0"),
        ("cpu", {2, 3}, None, None),
        ("cpu", {0, 1, 2, 3}, None, None),
        ("gpu", {0, 1}, None, None),
    ],
)
def test_threads_are_pinned_only_to_the_cores_of_this_process(
    builder, monkeypatch, kind, cores, given, expected
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: cores)
    monkeypatch.delenv("POCL_AFFINITY", raising=False)
    if given:
        monkeypatch.setenv("POCL_AFFINITY", given)
    target = replace(builder.device.target, compute_units=2)
    device = replace(builder.device, kind=kind, target=target)
    assert load_backend("opencl").runner_environment(device).get("POCL_AFFINITY") == expected
