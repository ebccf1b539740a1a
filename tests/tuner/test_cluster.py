"""A real scheduler and real workers. scripts/fault_check.py also kills one."""

from dataclasses import replace

import psutil
import pytest

import tiletune
from tests.command import call, call_json
from tests.samples import trap_kernel, write_table
from tests.servers import Cluster, free_port, survivors
from tiletune.backends.replay.reading import load

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(folder):
    with Cluster(folder) as started:
        yield started


def tasks_by_worker(stream, name):
    return [each["worker"] for each in stream.data if each["key"].startswith(name)]


def test_timings_go_to_devices_and_inputs_travel_once_a_worker(cluster, monkeypatch):
    workers = [cluster.add_worker(), cluster.add_worker(), cluster.add_worker(device=False)]
    with distributed.Client(cluster.address, set_as_default=False) as client:
        sent, submit = [], client.submit

        def counting(task, search, first, *others, **options):
            sent.extend(options["workers"] * isinstance(first, bytes))
            return submit(task, search, first, *others, **options)

        monkeypatch.setattr(client, "submit", counting)
        with distributed.get_task_stream(client) as stream:
            result = tiletune.tune(trap_kernel([0, 1, 3, 4, 9, *range(20, 27)]), cluster=client)
        details = client.scheduler_info(n_workers=-1)["workers"]
    statuses = {each.config["mode"]: each.status for each in result.trials}
    assert [statuses[mode] for mode in (1, 3, 4, 9)] == [
        "runtime_failed",
        "compile_failed",
        "wrong_result",
        "ok",
    ]
    assert result.speedup > 1
    with_device = {address for address, each in details.items() if each["resources"]}
    assert set(tasks_by_worker(stream, "on_runner")) <= with_device
    assert len(set(tasks_by_worker(stream, "build"))) > 1
    assert 0 < len(sent) == len(set(sent))
    children = [c for each in workers for c in psutil.Process(each.pid).children(recursive=True)]
    assert not survivors(children)


def test_a_search_outlives_its_only_worker_when_another_joins(cluster, folder):
    workers = [cluster.add_worker()]

    def replace_the_worker(progress):
        if progress.trials == 5:
            workers[0].kill()
            workers.append(cluster.add_worker())

    (recording,) = load(write_table(folder / "bowl.csv", ys=range(7)))
    paced = replace(recording, paced=True, rows=[replace(r, measure_ms=50) for r in recording.rows])
    result = tiletune.tune(paced, cluster=cluster.address, budget=20, progress=replace_the_worker)
    assert [each.status for each in result.trials] == ["ok"] * 20


def test_a_result_arrives_however_long_it_travels(cluster, folder, monkeypatch):
    monkeypatch.setattr("tiletune.execution.cluster.executor._POLL_SECONDS", 0.0005)
    cluster.add_worker()
    table = write_table(folder / "bowl.csv")
    assert tiletune.tune(table, cluster=cluster.address, budget=20).measured == 20


def test_a_lost_scheduler_ends_the_search_with_a_message(cluster, folder):
    cluster.add_worker()
    table = write_table(folder / "bowl.csv")
    with pytest.raises(tiletune.UnavailableError, match="scheduler is lost"):
        tiletune.tune(table, cluster=cluster.address, progress=lambda _: cluster.scheduler.kill())
    assert call_json("trials")


def test_a_worker_with_another_version_is_named(cluster, folder):
    record = folder / "old/tiletune-0.0.1.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: tiletune\nVersion: 0.0.1\n")
    cluster.add_worker(env={"PYTHONPATH": str(record.parent)})
    finished = call("tune", "reduction", "--cluster", cluster.address)
    assert finished.returncode == 2
    assert "It has tiletune 0.0.1" in finished.stderr


def test_an_unreachable_scheduler_is_named(folder):
    address = f"tcp://127.0.0.1:{free_port()}"
    finished = call("tune", "reduction", "--cluster", address)
    assert finished.returncode == 2
    assert f"Cannot reach a Dask scheduler at {address}" in finished.stderr
