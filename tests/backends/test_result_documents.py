"""Results in JSON: Kernel Tuner's caches, T4, and KTT's own format."""

import json

import pytest

import tiletune
from tiletune.backends.replay.reading import load
from tiletune.common.errors import InputError


def measured(name, value, unit=""):
    return {"name": name, "value": value, "unit": unit}


def t4(*measurements, metadata=None, **fields):
    result = {"configuration": {"bx": 32}, "invalidity": "correct", "measurements": measurements}
    return {"metadata": metadata or {}, "results": [result | fields]}


def cache(*entries, **fields):
    rows = {str(n): {"bx": n} | entry for n, entry in enumerate(entries, start=1)}
    return {"tune_params_keys": ["bx"], "cache": rows, **fields}


def rows(folder, document):
    path = folder / "results.json"
    path.write_text(document if isinstance(document, str) else json.dumps(document))
    return load(path)[0].rows


SAMPLES = {"runtimes": [200, 300]}
QUARTER_MILLISECOND = {
    "unit of the measurement": t4(measured("time", 250, "us")),
    "unit of the file": t4(measured("time", 250), metadata={"timeunit": "Microseconds"}),
    "the measurement's unit first": t4(measured("time", 0.25, "ms"), metadata={"timeunit": "s"}),
    "unit in the name": t4(measured("time_ns", 250_000)),
    "the objective is the time": t4(
        measured("Overhead", 9, "us"), measured("Work", 250, "us"), objectives=["Work"]
    ),
    "KTT's name": t4(measured("TotalDuration", 250, "Microseconds"), times=SAMPLES),
    "only samples": t4(times=SAMPLES, metadata={"timeunit": "us"}),
    "a list": t4(measured("time", [200, 300], "us")),
    "a number as text": t4(measured("time", "0.25"), times={"runtimes": [9]}),
    "a cache with a unit": cache({"time": 250, "times": [200, 300]}, timeunit="microseconds"),
    "an entry with a unit": cache({"time": 250, "unit": "us"}),
    "units of the measurement": t4({"name": "time", "value": 250, "units": "us"}),
    "units of the file": t4(measured("time", 250), metadata={"units": "us"}),
    "units by name": t4(measured("time", 250)) | {"Units": {"time": "us", "energy": "J"}},
    "units in a list": t4(measured("time", 250))
    | {"metrics": [{"name": "time", "uom": "us"}, {"name": "compilation", "uom": "s"}]},
    "a unit deep in the metadata": t4(
        measured("time", 250), metadata={"timer": {"Time-Unit": "us"}, "memory": {"unit": "GB"}}
    ),
    "unit of the result": t4(measured("time", 250), time_units="us"),
    "unit of the samples": t4(times=SAMPLES | {"unit": "us"}),
    "the unit of something else": t4(
        measured("time", 0.25), metadata={"timeout_unit": "s", "compute_units": "108"}
    ),
    "a parameter called unit": t4(measured("time", 0.25), configuration={"unit": "us"}),
    "another name for the time": t4(measured("wall clock (us)", 250)),
    "another name for the objective": t4(
        measured("cuda (us)", 250), times=SAMPLES, objectives=["cuda (us)"]
    ),
    "a cache with a nested unit": cache({"time": 250}, metadata={"units": "us"}),
    "an entry with a uom": cache({"time": 250, "uom": "us"}),
    "a cache with text": cache({"time": "0.25"}),
}


@pytest.mark.parametrize("name", QUARTER_MILLISECOND)
def test_units_are_honoured(folder, name):
    (row,) = rows(folder, QUARTER_MILLISECOND[name])
    assert row.time_ms == 0.25
    assert name == "a number as text" or list(row.samples_ms) in ([], [0.2, 0.3])


def test_t4_values_that_are_numbers_as_text_become_numbers(folder):
    given = {"a": "128", "b": "-0.5", "c": "007", "d": "float", "e": "16,16"}
    (row,) = rows(folder, t4(measured("time", 1), configuration=given))
    assert row.config == given | {"a": 128, "b": -0.5}


def test_a_result_that_is_not_correct_has_no_time(folder):
    (row,) = rows(folder, t4(measured("time", 1), correctness=0))
    assert (row.status, row.time_ms) == ("wrong_result", None)


@pytest.mark.parametrize(
    "document",
    [
        t4(measured("time", 1), measured("allclose", False)),
        t4(measured("time", 1), valid=False),
        cache({"time": 1, "matches_reference": False}),
        cache({"time": 1, "mismatches": 3}),
    ],
)
def test_a_check_under_another_name_counts_too(folder, document):
    assert rows(folder, document)[0].status == "wrong_result"


REFUSED = {
    "result 1: 'cycles' is no unit of time": t4(measured("time", 1, "cycles")),
    "'ticks' is no unit of time": t4(measured("time", 1), metadata={"timeunit": "ticks"}),
    "result 1: time is 'fast'": t4(measured("time", "fast"), times=SAMPLES),
    "result 1: time is 'True'": t4(measured("time", True)),
    "could each be the time": t4(measured("gpu_time", 1), measured("wall_time", 2)),
    "result 1: Unknown status ''": t4(measured("time", 1), invalidity=""),
    "the parameter 'bx' is inf": cache({"bx": 1e999, "time": 1}),
    "the parameter 'bx' is '\\ud800'": cache({"bx": "\ud800", "time": 1}),
    "not a finite number": cache({"time": 1, "times": [float("nan")]}),
    "cannot name a problem or a device": cache({"time": 1}, device_name="a\0"),
    "the key 'results' is given twice": '{"results": [1], "results": []}',
    "metadata.units: 'cycles' is no": t4(measured("time", 1), metadata={"units": "cycles"}),
    "metadata.uom gives the unit 'ns'": t4(
        measured("time", 1), metadata={"units": "us", "uom": "ns"}
    ),
    "metadata.about mentions 'microseconds'": t4(
        measured("time", 1), metadata={"about": "The timer counts microseconds"}
    ),
    "comment mentions 'us'": t4(measured("time", 1), metadata={"comment": "Times are in us."}),
    "note mentions 'ns'": cache({"time": 1, "note": "times in ns"}),
    "remark mentions 'us'": t4(measured("time", 1), remark="times in us"),
    "'spent (us)' is in another unit": t4(measured("spent (us)", 250), times=SAMPLES),
    "an export of winners": {"format": "tiletune", "winners": []},
    "is not valid JSON": '// saved by hand\n{"results": []}',
    "is XML": '<?xml version="1.0"?><TuningData/>',
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_not_understood_is_named(folder, cause):
    with pytest.raises(InputError, match=r"results\.json") as caught:
        rows(folder, REFUSED[cause])
    assert cause in str(caught.value)


def test_ktts_results_are_imported_kernel_by_kernel(folder):
    outcomes = [
        ("a", "Ok", 500.0),
        ("a", "Ok", 250.0),
        ("a", "ComputationFailed", 0.0),
        ("a", "ValidationFailed", 1.0),
        ("b", "Ok", 2000.0),
    ]
    results = [
        {"KernelName": kernel, "Status": status, "TotalDuration": time}
        | {"Configuration": [{"Name": "WIDTH", "Value": width}]}
        for width, (kernel, status, time) in enumerate(outcomes)
    ]
    metadata = {"Device": "dev", "TimeUnit": "Microseconds"}
    (folder / "ktt.json").write_text(json.dumps({"Metadata": metadata, "Results": results}))
    found = tiletune.import_results("ktt.json")
    assert [(each.configs, each.failures, each.best_ms) for each in found] == [
        (4, 2, 0.25),
        (1, 0, 2),
    ]
    (best,) = tiletune.best("a", device="dev")
    assert best.verdict.best_config == {"WIDTH": 1}
    assert tiletune.trials(status="wrong_result")[0].config == {"WIDTH": 3}


@pytest.mark.parametrize("size", [8, 8.0, [8.0], ["8"]])
def test_a_size_may_have_been_rewritten_by_another_tool(folder, size):
    rows(folder, cache({"time": 1}, problem_size=size))
    assert load(folder / "results.json")[0].problem.shape == (8,)
