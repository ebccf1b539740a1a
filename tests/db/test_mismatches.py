"""How a trial is wrong, and why a winner is unchecked, are stored and shown as they were found."""

import math
import pickle

import tiletune
from tests.command import call, call_json
from tests.db.test_contract import SETUP
from tiletune.backends.interface import wrong_result
from tiletune.db import migrations
from tiletune.db.database import Database
from tiletune.db.records import Trial, Verdict
from tiletune.db.run_writer import RunWriter
from tiletune.spaces.outcomes import Checks, Mismatch, Status

OVERFLOW = Mismatch(
    kind="not_finite",
    output="y",
    count=2,
    total=64,
    place=(7, 1),
    found=-math.inf,
    wanted=0.5,
    allowed=1e-6,
    relative_error=math.inf,
    inputs="negative",
)


def store(db, trials, verdict=None):
    with Database(db, create=True) as database:
        writer = RunWriter(database, SETUP, sampler="test", seed=0, budget=1)
        for trial in trials:
            writer.add_trial(trial)
        if verdict:
            writer.add_verdict(verdict)


def as_of_revision_0005(db):
    with Database(db) as database, database.engine.begin() as connection:
        connection.exec_driver_sql("DROP VIEW superseded")
        connection.exec_driver_sql("DROP TABLE probes")
        for column in ("mismatch", "timeout_s"):
            connection.exec_driver_sql(f"ALTER TABLE trials DROP COLUMN {column}")
        connection.exec_driver_sql("ALTER TABLE setups DROP COLUMN kernel_hash")
        connection.exec_driver_sql(f"UPDATE {migrations.VERSION_TABLE} SET version_num = '0005'")


def wrong(number, **fields):
    return Trial(config={"tile": number}, status=Status.WRONG_RESULT, **fields)


def test_an_error_carries_its_mismatch_between_processes():
    error = pickle.loads(pickle.dumps(wrong_result(OVERFLOW, corrupts=True)))
    assert (error.mismatch, error.log, error.corrupts) == (OVERFLOW, str(OVERFLOW), True)


def test_numbers_that_json_lacks_survive_storing_and_merging(db):
    nan = Mismatch(kind="unwritten", output="y", found=math.nan, wanted=1.0)
    store(db, [wrong(1, mismatch=OVERFLOW), wrong(2, mismatch=nan), wrong(3)])
    tiletune.merge(db, db="merged.db")
    first, second, third = (each.mismatch for each in tiletune.trials(db="merged.db"))
    assert (first, math.isnan(second.found), third) == (OVERFLOW, True, None)
    assert call_json("trials", "--db", "merged.db")[0]["mismatch"]["found"] == "-inf"


def test_the_migration_reads_the_logs_of_earlier_trials(db):
    counts = "1,200 of 4,096 elements are wrong; the first, at [3], is"
    logs = {
        "It writes outside out.": Mismatch(kind="stray", output="out"),
        "The kernel wrote past the end of 'y'.": Mismatch(kind="stray", output="y"),
        f"out: {counts} nan and should be 2\nIt differs from the reference.": Mismatch(
            kind="not_finite", output="out", count=1200, total=4096
        ),
        "On the signed inputs, not those that it was timed on:\n"
        f"In 'y', {counts} 1.0 and should be 2.0.": Mismatch(
            kind="values", output="y", count=1200, total=4096, inputs="signed"
        ),
        "verify refuses the outputs.": None,
    }
    store(db, [wrong(number, log=log) for number, log in enumerate(logs)])
    as_of_revision_0005(db)
    assert [each.mismatch for each in tiletune.trials(db=db)] == list(logs.values())


def test_the_migration_reads_the_limits_of_earlier_timeouts(db):
    logs = {
        "No answer in 12.5 s.\nIts last words.": 12.5,
        "iree-compile did not finish in 1e-05 s.": 1e-5,
        "A recording says so.": None,
    }
    timeouts = (Trial(config={"tile": log}, status=Status.TIMEOUT, log=log) for log in logs)
    store(db, timeouts)
    as_of_revision_0005(db)
    assert [each.timeout_s for each in tiletune.trials(db=db)] == list(logs.values())


def test_a_winner_whose_check_could_not_tell_is_shown_as_unchecked(folder):
    checks = Checks(launches=48, bitwise_identical=True, unchecked="The answer is only NaN.")
    verdict = Verdict(best_config={"tile": 1}, best_ms=1.0, checks=checks)
    store("tiletune.db", [Trial(config={"tile": 1}, status=Status.OK, time_ms=1.0)], verdict)
    assert "unchecked" in call("best").stdout
    assert call_json("best")[0]["checks"]["unchecked"] == checks.unchecked
    call("report", "-o", "report.html")
    assert checks.unchecked in (folder / "report.html").read_text()
