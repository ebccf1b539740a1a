"""OpenCL builds need a context, and a GPU in exclusive-process mode has only one to give."""

import fcntl
import logging

import pytest

import tiletune
from tests.samples import MODES, trap_kernel
from tests.servers import Cluster
from tests.stand_ins import opencl as layer
from tiletune.common.errors import MachineError
from tiletune.execution import supervisor

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("folder")]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def set_up(**settings):
        monkeypatch.setenv("TILETUNE_CACHE", str(tmp_path / "cache"))
        for name, value in layer.environment(**settings).items():
            monkeypatch.setenv(name, value)

    return set_up


def statuses(result):
    return {each.config["mode"]: each.status for each in result.trials}


@pytest.mark.parametrize(
    ("jobs", "modes"),
    [
        (2, [9, 3]),
        (1, [9, 3]),
        # Crashes replace the runner, and no builder may take the device meanwhile.
        (4, [0, 1, 3, 8, 4, 9]),
    ],
)
def test_a_search_runs_on_a_gpu_that_admits_one_process(machine, tmp_path, caplog, jobs, modes):
    machine(exclusive=tmp_path / "gpu")
    with caplog.at_level(logging.INFO, "tiletune"):
        result = tiletune.tune(trap_kernel(modes), jobs=jobs, cache="warm")
    assert statuses(result) == {mode: MODES[mode] for mode in modes}
    assert result.best.config["mode"] == 9
    assert caplog.text.count("admits no second process") == 1


def test_a_gpu_that_another_program_holds_ends_the_run_and_blames_no_config(
    machine, tmp_path, monkeypatch
):
    machine(exclusive=tmp_path / "gpu")
    monkeypatch.setattr(supervisor, "PAUSES", ())
    with (tmp_path / "gpu").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(MachineError, match="exclusive-process mode"):
            tiletune.tune(trap_kernel([9]), jobs=1, cache="warm")
    assert statuses(tiletune.tune(trap_kernel([9]), cache="warm")) == {9: "ok"}


def test_no_context_is_made_while_a_kernel_runs(machine, tmp_path):
    machine(trace=tmp_path / "trace", context_ms=1500)
    result = tiletune.tune(trap_kernel([0, *range(20, 26)]), jobs=3, cache="warm")
    assert set(statuses(result).values()) == {"ok"}
    opening, builders = set(), set()
    for line in (tmp_path / "trace").read_text().splitlines():
        process, what, *_ = line.split()
        assert not (opening and what == "twice")
        if what == "clCreateContext":
            opening.add(process)
        elif what == "context":
            opening.remove(process)
        elif what == "clCompileProgram":
            builders.add(process)
    # The runner builds only its own helpers, so this shows that builds still run side by side.
    assert len(builders) > 2


def test_a_cluster_runs_on_such_a_gpu_too(folder):
    pytest.importorskip("distributed")
    own = layer.environment(exclusive=folder / "gpu") | {"TILETUNE_CACHE": str(folder / "cache")}
    with Cluster(folder) as cluster:
        cluster.add_worker(env=own)
        cluster.add_worker(env=own, device=False)
        result = tiletune.tune(trap_kernel([0, 3, 9]), cluster=cluster.address, cache="warm")
    assert result.setup.device_kind == "gpu"
    assert statuses(result) == {0: "ok", 3: "compile_failed", 9: "ok"}
