"""After an upgrade, what the release measured is reused, and only where nothing has changed."""

import json
from dataclasses import replace
from unittest import mock

import pytest
import sqlalchemy as sa

import tiletune
from tests.compatibility import built_ins, surface
from tests.compatibility.workloads import WORKLOADS, shift_by_default_argument, shift_kernel
from tests.stand_ins.studies import pretend_to_tune
from tiletune.backends import load_backend
from tiletune.backends.interface import Device
from tiletune.backends.iree import compiler as iree_compiler
from tiletune.db import rows, schema
from tiletune.db.database import Database
from tiletune.execution.groups import local_group
from tiletune.search.settings import Settings
from tiletune.search.task import TuningTask
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import TARGETS
from tiletune.workloads.first_release import FirstRelease
from tiletune.workloads.loading import load_workloads

BUILT_INS = json.loads((surface.RELEASED / "built_ins.json").read_text())


@pytest.fixture(autouse=True)
def _released_files(folder):
    surface.unpack(folder)


@pytest.fixture
def stored():
    return [each.setup for each in tiletune.best()]


@pytest.fixture
def resumed(stored, monkeypatch):
    """The setup that a workload would resume on the machine that wrote the database, or None."""
    compiler = next(each.compiler for each in stored if each.backend == "iree")
    monkeypatch.setattr(iree_compiler, "describe_compiler", lambda: compiler.partition(" --")[0])
    monkeypatch.setattr(
        iree_compiler, "host_cpu_identity", lambda: compiler.split("host: ")[1][:-1]
    )

    def find(workload, shape=None, backend="opencl"):
        then = next(each for each in stored if each.backend == backend)
        about = {"name": then.device, "kind": "cpu", "driver": then.driver, "target": then.target}
        site = local_group([Device(backend=backend, index=0, memory_bytes=2**30, **about)], None)
        (loaded,) = load_workloads(workload, shape, None, None, backend)
        with Database() as database:
            key = TuningTask(loaded, site, Settings()).identity.find(database).key
        return next((each for each in stored if each.key == key), None)

    return find


@pytest.fixture
def _measured_here():
    """Renames the database's OpenCL device to this machine's."""
    here = tiletune.devices("opencl").devices[0]
    with Database() as database, database.engine.begin() as connection:
        for row in connection.execute(sa.select(schema.setups)).all():
            then = rows.read_setup(row)
            if then.backend == "opencl":
                compiler = then.compiler.replace(then.driver, here.driver)
                compiler = compiler.replace(then.device, here.name)
                named = {"device": here.name, "driver": here.driver, "compiler": compiler}
                now = rows.setup_row(replace(then, target=here.target, **named))
                connection.execute(schema.setups.update().filter_by(id=row.id).values(now))


def test_stored_keys_are_still_their_setups_keys(stored):
    table = tiletune.sql("SELECT key, lineage FROM setups")
    assert set(table.rows) >= {(each.key, each.lineage) for each in stored}


@pytest.mark.parametrize("name", WORKLOADS)
def test_an_unchanged_workload_resumes_its_results(resumed, name):
    workload, request = WORKLOADS[name]
    for shape in request["shapes"] or [None]:
        assert resumed(workload, shape, request["backend"])


def test_an_unchanged_model_resumes_its_results(resumed):
    assert resumed("model.mlir", backend="iree").problem.workload == "model.mlir"


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("scale.h", "factor *", "factor +"),
        ("scale.cl", "++k", "k += 2"),
        ("reference.py", "factor * x", "factor + x"),
        ("job.toml", 'block_size_x * items"]', 'block_size_x"]'),
        ("job.toml", "1e-5", "1e-9"),
        ("job.toml", '"float"', '"double"'),
    ],
)
def test_a_changed_job_does_not(folder, resumed, file, old, new):
    (folder / file).write_text((folder / file).read_text().replace(old, new))
    assert resumed("job.toml") is None


def test_a_job_that_has_dropped_a_parameter_does_not(folder, resumed):
    """The source could give the macro a value of its own, so the old hash is no proof."""
    job = (folder / "job.toml").read_text()
    job = job.replace("block_size_x = [16, 32]", "").replace("block_size_x = 32", "")
    with mock.patch.object(FirstRelease, "stands_for", return_value=True):
        assert resumed("job.toml")
        (folder / "job.toml").write_text(job.replace("block_size_x", "32"))
        assert resumed("job.toml") is None


@pytest.mark.parametrize("name", built_ins.PROBLEMS)
def test_a_built_in_still_builds_launches_and_checks_what_it_did(name):
    """If this fails on purpose, first_release.py must stop recognising that operation.

    If it is the case that changed, raise the operation's `case_hash` too.
    """
    assert built_ins.describe(name, BUILT_INS[name]) == BUILT_INS[name]


@pytest.mark.parametrize("backend", ["cuda", "opencl"])
@pytest.mark.parametrize("name", ["matmul", "reduction", "relayout", "scatter"])
def test_every_built_in_kernel_is_recognised(stored, backend, name):
    target = TARGETS["sm_90" if backend == "cuda" else "cpu"]
    workload = make_operation(name, None, None, None)
    program = load_backend(backend).program(workload, target, None)
    release = FirstRelease(workload, program, replace(stored[0], backend=backend))
    assert release.stands_for(BUILT_INS["source_hashes"][f"{backend} {name}"])
    assert not release.stands_for("an edited kernel's hash")


@pytest.mark.slow
@pytest.mark.usefixtures("_measured_here")
@pytest.mark.parametrize("name", ["job", "kernel"])
def test_a_tune_measures_nothing_and_keeps_the_winner(name):
    before = tiletune.best()
    workload, request = WORKLOADS[name]
    (result,) = tiletune.sweep(workload, **request)
    assert (result.measured, len(result.trials)) == (0, 2)
    assert [(e.setup.key, e.verdict.best_config, e.verdict.best_ms) for e in tiletune.best()] == [
        (e.setup.key, e.verdict.best_config, e.verdict.best_ms) for e in before
    ]


@pytest.mark.usefixtures("_measured_here")
def test_once_resumed_old_results_are_known_by_their_values():
    rewritten = shift_kernel(grid=["256 // block_size_x"])
    tiletune.merge("tiletune.db", db="copy.db")
    assert pretend_to_tune(shift_kernel()) == 2
    tiletune.merge("tiletune.db", db="copy.db")
    for db in ("tiletune.db", "copy.db"):
        assert [
            each.setup.variant for each in tiletune.best(shape=256, workload="shift", db=db)
        ] == ["T=int i32"]
        assert pretend_to_tune(rewritten, db=db) == 2


@pytest.mark.usefixtures("_measured_here")
def test_a_changed_kernel_makes_its_old_results_stale_until_they_are_resumed():
    def stale():
        return [each.stale for each in tiletune.best("shift", shape=256, include_stale=True)]

    assert pretend_to_tune(shift_kernel(defines={"T": "unsigned"})) == 0
    assert stale() == [True, False]
    assert pretend_to_tune(shift_kernel()) == 2
    assert stale() == [False, False]


@pytest.mark.slow
@pytest.mark.usefixtures("_measured_here")
@pytest.mark.parametrize(("threads", "has_winner"), [(256, True), (128, False)])
def test_a_change_that_the_release_could_not_see_gives_no_winner(threads, has_winner):
    result = tiletune.tune(shift_by_default_argument(threads), budget=2)
    assert (result.measured, bool(result.best)) == (0, has_winner)


@pytest.mark.usefixtures("_measured_here")
def test_failures_are_not_reused_where_the_release_could_not_see_a_change():
    assert {each.status for each in tiletune.trials("shift", shape=1024)} == {"wrong_result"}
    assert pretend_to_tune(shift_by_default_argument(256, size=1024)) == 0
