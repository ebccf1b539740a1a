"""What a release measured stays. It is reused where its keys show that nothing has changed."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import tiletune
from tests.command import call, call_json
from tests.compatibility import built_ins, surface
from tests.compatibility.workloads import WORKLOADS, shift_kernel
from tests.db.test_files import FIXTURES
from tests.stand_ins.studies import count_reused, tune_unmeasured
from tiletune.backends.interface import Device

BUILT_INS = json.loads((surface.RELEASED / "built_ins.json").read_text())


@pytest.fixture(autouse=True)
def _released_files(folder):
    surface.unpack(folder)


def open_fixture(revision):
    Path("tiletune.db").write_bytes(gzip.decompress((FIXTURES / f"{revision}.db.gz").read_bytes()))


def as_then():
    """The device that the database was written on."""
    then = next(each.setup for each in tiletune.best() if each.setup.backend == "opencl")
    about = {"name": then.device, "kind": "cpu", "driver": then.driver, "target": then.target}
    return Device(backend="opencl", index=0, memory_bytes=2**30, **about)


def test_stored_keys_are_still_their_setups_keys():
    table = tiletune.sql("SELECT key, lineage FROM setups")
    assert set(table.rows) >= {(each.setup.key, each.setup.lineage) for each in tiletune.best()}


@pytest.mark.parametrize("name", built_ins.PROBLEMS)
def test_a_built_in_still_builds_launches_and_checks_what_it_did(name):
    """If the case has changed on purpose, raise the operation's `case_hash`."""
    assert built_ins.describe(name, BUILT_INS[name]) == BUILT_INS[name]


def test_results_with_keys_are_reused_with_their_verdict():
    open_fixture("0005")
    before = tiletune.best()[0]
    about = {"shape": "64x512", "cache": before.setup.timing, "device": as_then()}
    result = tune_unmeasured("reduction", budget=1, **about)
    assert (result.setup.key, result.measured) == (before.setup.key, 0)
    assert (result.best.time_ms, result.checks) == (before.verdict.best_ms, before.verdict.checks)


def test_a_verdict_with_no_checks_is_not_upheld():
    open_fixture("0005")
    with closing(sqlite3.connect("tiletune.db")) as connection, connection:
        connection.execute("UPDATE verdicts SET checks = 'null'")
    about = {"shape": "64x512", "cache": tiletune.best()[0].setup.timing, "device": as_then()}
    result = tune_unmeasured("reduction", budget=1, **about)
    assert (result.measured, result.best.time_ms) == (0, 1.0)


def test_results_without_keys_show_in_every_query():
    winners = json.loads(Path("best.json").read_text())
    names = {each["workload"] for each in winners}
    for command in ("best", "runs", "trials"):
        assert {each["workload"] for each in call_json(command)} == names
    assert {name for (name,) in tiletune.sql("SELECT workload FROM v_best").rows} == names
    report = tiletune.report()
    assert all(name in report for name in names)
    tiletune.merge("tiletune.db", db="merged.db")
    pairs = tiletune.compare("db=tiletune.db", "db=merged.db")
    assert {each.first.setup.problem.workload for each in pairs} == names
    assert {each.outcome for each in pairs} == {"same"}


def test_results_without_keys_give_a_warm_start():
    open_fixture("0001")
    result = tune_unmeasured("reduction", shape="64x512", sampler=None, budget=2, device=as_then())
    assert result.measured == 2
    assert "trials of reduction 64x512" in result.warm_start[0]


@pytest.mark.parametrize("name", ["matmul", "job", "kernel"])
def test_results_without_keys_are_measured_again_and_go_stale(name):
    def stored():
        return {
            each.id: (each.config, each.time_ms) for each in tiletune.trials(include_stale=True)
        }

    before, (workload, request) = stored(), WORKLOADS[name]
    about = {"shape": next(iter(request["shapes"]), None), "device": as_then(), "budget": 2}
    result = tune_unmeasured(workload, **about)
    assert (result.measured, count_reused(workload, **about)) == (2, 2)
    assert stored().items() > before.items()
    found = tiletune.best(include_stale=True)
    assert [e.stale for e in found if e.setup.lineage == result.setup.lineage] == [True, False]
    assert len(tiletune.sql("SELECT * FROM v_best WHERE stale").rows) == 1


def test_compare_holds_a_kernels_old_winner_against_its_new_one():
    tiletune.merge("tiletune.db", db="old.db")
    tune_unmeasured(shift_kernel(), device=as_then())
    (pair,) = tiletune.compare("db=old.db", "db=tiletune.db", workload="shift", shape=256)
    assert (pair.first.setup.variant, pair.second.setup.variant) == ("", "T=int i32 with by=3")


def test_an_export_gives_a_winner_without_keys_and_not_its_launch():
    export = tiletune.export("out.json", workload="reduction")
    defaults = tiletune.load_defaults("out.json")
    assert len(json.loads(export.text)["winners"]) == 3
    assert defaults.select("reduction", (64, 512)).config
    assert defaults.plan("reduction", (64, 512)) is None
    assert any("do not record what was built" in each for each in export.notes)


def test_a_job_without_keys_gets_its_defaults_once_it_is_tuned_again():
    with closing(sqlite3.connect("tiletune.db")) as connection, connection:
        connection.execute("UPDATE setups SET origin = 'job.toml' WHERE workload = 'scale'")
    assert len(json.loads(tiletune.export(workload="scale", format="json").text)["winners"]) == 1
    refused = call("export", "scale", "--format", "python")
    assert refused.returncode
    assert "Tune it again" in refused.stderr
    tune_unmeasured("job.toml", device=as_then())
    tiletune.export("out.json", workload="scale")
    assert tiletune.load_defaults("out.json").plan("scale", (1024,))
