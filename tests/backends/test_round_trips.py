"""What tiletune exports as CSV or T4, it imports whole."""

import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tiletune
from tests.command import call
from tests.samples import write_table
from tiletune.backends.replay.documents import read_document
from tiletune.backends.replay.reading import load
from tiletune.backends.replay.recording import UNKNOWN_TARGET
from tiletune.backends.replay.tables import read_table
from tiletune.common.hashing import canonical_json
from tiletune.db.database import Database
from tiletune.db.imports import add_imported
from tiletune.db.records import Setup, StoredTrial, Trial
from tiletune.exports.csv_format import trials_csv
from tiletune.exports.t4_format import trials_t4
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import Problem

AWKWARD = [
    *("", " ", "#", "#pragma unroll", "# 1", "=1+1", "-x", "@a", "'", "'a'", '"', 'a,"b"', "a;b|c"),
    *(
        "a\nb",
        "a\rb",
        " a ",
        "007",
        "1.0",
        "1e3",
        "1,024",
        "true",
        "nan",
        "---",
        "\ufeff",
        "{",
        "[",
    ),
    *(
        "time",
        "Time (us)",
        "time_ms",
        "status",
        "log",
        "setup",
        "config.x",
        "correct",
        "unit",
        "ok",
    ),
    *("Total", "index", "Unnamed: 0", "GFLOP/s", "TILE", "Tile", "tile", "tile size", "runtime"),
]
TEXTS = st.sampled_from(AWKWARD) | st.text(
    st.characters(codec="utf-8", min_codepoint=1), max_size=4
)
NAMES = TEXTS.filter(bool)
# True, 1 and 1.0 are one value to a space, so each kind has a range of its own.
VALUES = st.one_of(
    TEXTS,
    st.booleans(),
    st.integers(-(2**63), 2**63).map(lambda number: 4 * number + 2),
    st.sampled_from([0.5, -4.0, 16.0, 1.234, 1e-7, 1e22]),
)
TIMES = st.floats(1e-9, 1e9) | st.sampled_from([1.234, 987.0])
COSTS = st.none() | st.just(0.0) | TIMES
METRICS = st.dictionaries(
    NAMES.filter(lambda name: name != "time_ms") | st.just("mismatches"),
    st.floats(-1e30, 1e30) | st.sampled_from([1.234, 0.0]),
    max_size=2,
)


@st.composite
def trials(draw):
    names = draw(st.lists(NAMES, min_size=1, max_size=3, unique=True))
    whole = st.fixed_dictionaries(dict.fromkeys(names, VALUES))
    partial = st.fixed_dictionaries({names[-1]: VALUES})
    configs = draw(st.lists(whole | partial, min_size=1, max_size=4, unique_by=canonical_json))
    statuses = [draw(st.sampled_from([Status.OK, *Status])) for _ in configs]
    return [
        Trial(
            config=config,
            status=status,
            time_ms=draw(TIMES) if status is Status.OK else None,
            samples_ms=draw(st.lists(TIMES, max_size=2)) if status is Status.OK else [],
            metrics=draw(METRICS),
            build_ms=draw(COSTS),
            measure_ms=draw(COSTS),
            log=draw(TEXTS),
        )
        for config, status in zip(configs, statuses, strict=True)
    ]


def setup(problem, device, **changes):
    fields = {"backend": "cuda", "timing": "cold", "driver": "", "compiler": "", "source_hash": ""}
    return Setup(
        problem=problem,
        device=device,
        device_kind="imported",
        target=UNKNOWN_TARGET,
        **fields | changes,
    )


PROBLEMS = st.builds(
    Problem,
    NAMES,
    st.lists(st.integers(1, 5000), max_size=2).map(tuple),
    TEXTS,
    st.dictionaries(NAMES, VALUES, max_size=2),
)
RESULTS = st.tuples(st.builds(setup, PROBLEMS, NAMES), trials())
ONE_OF_EACH_STATUS = [
    Trial(config={"#a": f"#{status}"}, status=status, time_ms=1.5 if status == "ok" else None)
    for status in Status
]


def described(setup, trial, format):
    problem, samples = setup.problem, list(trial.samples_ms) if format == "t4" else []
    place = [problem.workload, problem.shape, problem.dtype, problem.options, setup.device]
    outcome = [trial.status, trial.time_ms, samples, trial.build_ms, trial.measure_ms, trial.log]
    return canonical_json([place, trial.config, outcome, dict(trial.metrics)])


def through_text(results, format):
    """Without the databases, which take most of the time."""
    stored = [
        StoredTrial(**vars(each), id=0, run_id=run, setup=setup, stale=False)
        for run, (setup, trials) in enumerate(results)
        for each in trials
    ]
    text = trials_csv(stored) if format == "csv" else trials_t4(*results[0])
    return [
        StoredTrial(
            **vars(row), id=0, run_id=0, setup=setup(each.problem, each.device_name), stale=False
        )
        for each in (read_table if format == "csv" else read_document)(text, Path("file"), "file")
        for row in each.rows
    ]


def through_databases(results, format):
    with tempfile.TemporaryDirectory() as name:
        first, second, file = (Path(name, each) for each in ("a.db", "b.db", f"trials.{format}"))
        with Database(first, create=True) as database:
            add_imported(database, results)
        tiletune.export(format=format, output=file, db=first, include_stale=True)
        tiletune.import_results(file, db=second)
        return tiletune.trials(db=second)


def require_whole(results, format, through=through_databases):
    found = [described(each.setup, each, format) for each in through(results, format)]
    wanted = [described(setup, each, format) for setup, trials in results for each in trials]
    assert sorted(found) == sorted(wanted)


@pytest.mark.parametrize(
    ("through", "examples"),
    [(through_text, 100), pytest.param(through_databases, 60, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize(("format", "most_problems"), [("csv", 3), ("t4", 1)])
def test_an_export_comes_back_whole(format, most_problems, through, examples):
    @settings(max_examples=examples)
    @given(st.lists(RESULTS, min_size=1, max_size=most_problems, unique_by=lambda r: r[0].device))
    @example([(setup(Problem("k"), "gpu"), ONE_OF_EACH_STATUS)])
    def check(results):
        require_whole(results, format, through)

    check()


@pytest.mark.parametrize("format", ["csv", "t4"])
def test_every_awkward_text_comes_back_as_a_name_and_as_a_value(format):
    rows = [
        Trial(config=dict.fromkeys(AWKWARD, text), status=Status.OK, time_ms=1.0, log=text)
        for text in AWKWARD
    ]
    require_whole([(setup(Problem("k"), "gpu"), rows)], format)


def test_one_problem_that_was_timed_in_several_ways_stays_apart():
    cold = setup(Problem("k"), "gpu")
    setups = [cold, replace(cold, timing="warm"), replace(cold, backend="iree")]
    results = [
        (each, [Trial(config={"tile": 8}, status=Status.OK, time_ms=time)])
        for each, time in zip(setups, (3.0, 1.0, 2.0), strict=True)
    ]
    found = through_databases(results, "csv")
    assert [(each.setup.device[:15], each.time_ms, each.stale) for each in found] == [
        ("gpu (cuda, cold", 3.0, False),
        ("gpu (cuda, warm", 1.0, False),
        ("gpu (iree)", 2.0, False),
    ]


def test_a_listing_of_trials_is_read_too(folder):
    tiletune.import_results(write_table(folder / "table.csv", device="A"))
    (folder / "listing.csv").write_text(call("trials", "--csv").stdout)
    (original,), (listed,) = load(folder / "table.csv"), load(folder / "listing.csv")
    assert (listed.problem, listed.content_hash) == (original.problem, original.content_hash)
