"""Imports keep their files' metrics and objectives."""

import json
import sqlite3

import pytest

import tiletune
from tests.backends.test_result_documents import cache, measured, t4
from tests.command import call
from tiletune.backends.replay.objectives import read_objective
from tiletune.backends.replay.reading import load
from tiletune.common.errors import InputError

# The fastest config takes the most energy, and the frugal one is neither fastest nor slowest.
ENTRIES = (
    {"time": 1.0, "energy": 9.0, "score": 5, "strategy_time": 7},
    {"time": 2.0, "energy": 3.0, "score": 1},
    {"time": 3.0, "energy": 4.0, "score": 8},
    {"energy": "RuntimeFailedConfig"},
)


def write(folder, document, name="k.json"):
    path = folder / name
    path.write_text(document if isinstance(document, str) else json.dumps(document))
    return path


@pytest.fixture
def by_energy(folder):
    return write(folder, cache(*ENTRIES, objective="energy"))


def test_a_cache_is_ranked_by_its_own_objective(by_energy):
    (found,) = json.loads(call("import", "k.json", "--json").stdout)
    assert (found["objective"], found["failures"]) == ("min energy", 1)
    assert (found["best_config"], found["best_ms"]) == ({"bx": 2}, 2.0)
    assert tiletune.trials()[0].metrics == {"energy": 9.0, "score": 5.0}
    assert tiletune.runs()[0].objective == "min energy"
    assert tiletune.best()[0].verdict.best_config == {"bx": 2}


@pytest.mark.parametrize("source", ["k", "k.json"])
def test_an_imported_cache_is_replayed_with_energy_as_the_objective(by_energy, source):
    tiletune.import_results(by_energy)
    assert tiletune.tune(source, backend="replay").best.config == {"bx": 2}
    assert tiletune.runs(kind="replayed")[0].objective == "min energy"
    replayed = tiletune.trials(kind="replayed", status="ok")
    assert {each.config["bx"]: each.metrics["energy"] for each in replayed} == {1: 9, 2: 3, 3: 4}
    assert tiletune.tune(source, backend="replay", objective="time").best.config == {"bx": 1}


def test_a_replay_does_not_reuse_trials_whose_metrics_have_changed(folder, by_energy):
    tiletune.tune("k.json", backend="replay")
    write(folder, cache(*ENTRIES[:2], ENTRIES[2] | {"energy": 1}, ENTRIES[3], objective="energy"))
    assert tiletune.tune("k.json", backend="replay").best.config == {"bx": 3}


def test_an_objective_without_a_known_direction_needs_the_flag(folder):
    path = write(folder, cache(*ENTRIES[:3], objective="score"))
    with pytest.raises(InputError, match=r"k\.json: .*more or less is better.*'max score'"):
        tiletune.import_results(path)
    assert not (folder / "tiletune.db").exists()
    assert "max score  bx=3" in call("import", "k.json", "--objective", "max score").stdout
    assert tiletune.tune(path, backend="replay", objective="min score").best.config == {"bx": 2}


def test_an_objective_that_results_lack_is_named(folder, caplog):
    with pytest.raises(InputError, match=r"'watts', which no config.*from: time, energy, score"):
        tiletune.import_results(write(folder, cache(*ENTRIES[:3], objective="watts")))
    path = write(folder, cache({"time": 0.5}, *ENTRIES, objective="energy"))
    assert tiletune.import_results(path)[0].best_config == {"bx": 3}
    assert "1 lack energy" in caplog.text


@pytest.mark.parametrize(
    "objective",
    [
        "min nvml_energy",
        "max GFLOP/s",
        "max GFLOPS/W",
        "min J/GFLOP",
        "max GB_per_s",
        "min power_usage",
    ],
)
def test_the_direction_of_a_usual_name_is_known(objective):
    name = objective[4:]
    assert str(read_objective(name, [name])) == objective


def test_any_name_for_the_time_is_the_time():
    assert str(read_objective("TotalDuration", ["energy"])) == "min time_ms"


def test_importing_again_adds_metrics_to_an_import_that_lacks_them(folder):
    entries = ({"time": 1.0, "GFLOP/s": 8}, {"time": 2.0, "GFLOP/s": 4})
    path = write(folder, cache(*entries, objective="GFLOP/s"))
    (first,) = tiletune.import_results(path)
    # Earlier releases stored this file under the same hash, ranked by time and without metrics.
    assert first.setup.source_hash == "f11e6bec31ea53764c0bba0e37992a34"
    connection = sqlite3.connect(folder / "tiletune.db", isolation_level=None)
    connection.executescript(
        "UPDATE trials SET metrics='{}'; UPDATE runs SET objective='min time_ms'"
    )
    connection.close()
    assert tiletune.import_results(path)[0].added == 0
    found = tiletune.trials(include_stale=True)
    assert [(each.id, each.metrics) for each in found] == [(1, {"GFLOP/s": 8}), (2, {"GFLOP/s": 4})]
    assert [run.objective for run in tiletune.runs(include_stale=True)] == ["max GFLOP/s"]


def test_t4_measurements_become_metrics(folder):
    others = (measured("energy", 250, "mJ"), measured("hits", "0.5"), measured("trace", [1, 2]))
    compiled = {"registers": 12, "local_memory_size": 256, "local_size": {"x": 32}}
    document = t4(measured("time", 1), *others, objectives=["energy"], compilation_data=compiled)
    (recording,) = load(write(folder, document))
    (row,) = recording.rows
    assert (row.metrics, row.log) == ({"energy": 0.25, "hits": 0.5}, "energy=250 mJ, trace=[1, 2]")
    assert row.resources == {"registers": 12, "shared_bytes": 256}
    assert recording.preferred_settings({}) == {"objective": "min energy"}


@pytest.mark.parametrize("value", [True, None, float("nan"), 10**400, "12 J", "fast"])
def test_only_a_finite_number_is_a_metric(folder, value):
    (row,) = load(write(folder, cache({"time": 1, "x": value})))[0].rows
    assert (row.metrics, row.log) == ({}, f"x={value}")


TABLES = {
    "bx;time;energy\n8;1,5;1.234,5\n16;2,5;3,25": [{"energy": 1234.5}, {"energy": 3.25}],
    "bx,time,energy\n8,1,1.5 J\n16,2,500 mJ": [{"energy": 1.5}, {"energy": 0.5}],
    "bx,time,occupancy\n8,1,45%\n16,2,n/a": [{"occupancy": 45}, {}],
    "bx,metrics.joules,time\n8,9,1\n16,3,2": [{"joules": 9}, {"joules": 3}],
    "bx,time,timestamp,host\n8,1,1700000000,a\n16,2,1700000001,7": [{}, {}],
    'bx,time,GB/s\n8,1,"1,234"\n16,2,"2,345"': [{}, {}],
    "bx,time,size\n8,1,5 KB\n16,2,3 MB": [{}, {}],
}


@pytest.mark.parametrize("text", TABLES)
def test_a_column_is_a_metric_if_its_numbers_are_certain(folder, text):
    assert [row.metrics for row in load(write(folder, text, "t.csv"))[0].rows] == TABLES[text]


def test_a_marked_metric_must_be_a_number(folder):
    with pytest.raises(InputError, match=r"line 3: metrics\.energy is 'high'"):
        load(write(folder, "bx,time,metrics.energy\n8,1,2\n16,2,high", "t.csv"))


@pytest.mark.parametrize("format", ["csv", "t4"])
def test_an_export_brings_back_its_objective_and_stays_unchecked(folder, format):
    document = t4(
        measured("time", 1), measured("score", 2), metadata={"checked_against": "unchecked"}
    )
    tiletune.import_results(write(folder, document), objective="max score")
    tiletune.export(format=format, output=f"out.{format}")
    (recording,) = load(folder / f"out.{format}")
    assert (str(recording.objective), recording.checked_against) == ("max score", "unchecked")


def test_a_listing_of_trials_keeps_only_its_metrics(folder, by_energy):
    tiletune.import_results(by_energy)
    (listed,) = load(write(folder, call("trials", "--csv").stdout, "listing.csv"))
    assert listed.rows[0].metrics == {"energy": 9, "score": 5}


def launch(function, microseconds, milliwatts, registers, hits):
    return {
        "KernelFunction": function,
        "Duration": microseconds,
        "Overhead": 5.0,
        "PowerUsage": milliwatts,
        "EnergyConsumption": milliwatts / 1e3 * microseconds / 1e6,
        "CompilationData": {"RegistersCount": registers, "LocalMemorySize": 64},
        "ProfilingData": {"Counters": [{"Name": "hits", "Type": "Double", "Value": hits}]},
    }


def ktt_rows(folder, *results):
    usual = {"KernelName": "k", "Status": "Ok", "Configuration": [{"Name": "W", "Value": 1}]}
    document = {"Metadata": {"TimeUnit": "Microseconds"}, "Results": [usual | e for e in results]}
    return load(write(folder, document))[0].rows


def test_ktts_counters_energy_and_resources_are_kept(folder):
    result = {"TotalDuration": 500, "CompilationOverhead": 9000}
    (row,) = ktt_rows(folder, result | {"ComputationResults": [launch("f", 500, 200_000, 0, 0.5)]})
    assert row.metrics == pytest.approx({"energy": 0.1, "power": 200, "hits": 0.5})
    assert (row.time_ms, row.build_ms, row.resources) == (0.5, 9, {"shared_bytes": 64})


def test_a_composition_of_ktts_is_one_trial(folder):
    launches = [
        launch("scan", 250, 100_000, 20, 1),
        launch("scan", 250, 100_000, 20, 3),
        launch("add", 1500, 200_000, 32, 7),
    ]
    (row,) = ktt_rows(folder, {"TotalDuration": 2100, "ComputationResults": launches})
    by_function = {"scan.time_ms": 0.5, "scan.hits": 2, "add.time_ms": 1.5, "add.hits": 7}
    assert row.metrics == pytest.approx({"energy": 0.35, "power": 175} | by_function)
    assert (row.time_ms, row.resources["registers"]) == (2.1, 32)


def test_a_config_that_ktt_ran_again_is_one_trial(folder):
    repeats = ({"TotalDuration": 250}, {"TotalDuration": 750})
    (row,) = ktt_rows(folder, *repeats)
    assert (row.time_ms, row.samples_ms) == (0.5, [0.25, 0.75])
    (row,) = ktt_rows(folder, *repeats, {"Status": "ValidationFailed", "TotalDuration": 1})
    assert row.status == "wrong_result"


def test_ktts_parameters_keep_their_types(folder):
    given = [(32.0, "UnsignedInt"), ("-2", "Int"), (2.0, "Double"), (True, "Bool"), ("8", "String")]
    pairs = [{"Name": kind, "Value": value, "ValueType": kind} for value, kind in given]
    (row,) = ktt_rows(folder, {"TotalDuration": 1, "Configuration": pairs})
    assert repr(list(row.config.values())) == "[32, -2, 2.0, True, '8']"
