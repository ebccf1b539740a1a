"""What the database must do, on SQLite and on PostgreSQL alike."""

import json
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import tiletune
from tests.command import call, call_json
from tests.samples import bowl_time, write_table
from tests.servers import PASSWORD
from tiletune.common.errors import InputError
from tiletune.db import engines, migrations, schema
from tiletune.db.database import Database
from tiletune.db.records import Setup, Trial, Verdict
from tiletune.db.run_writer import RunWriter
from tiletune.spaces.outcomes import Status
from tiletune.spaces.targets import TARGETS
from tiletune.spaces.workload import Problem

SETUP = Setup(
    problem=Problem("kernel", (8, 8), "f32"),
    backend="cuda",
    device="Test device",
    device_kind="emulated",
    target=TARGETS["sm_90"],
    driver="driver 1",
    compiler="compiler 1",
    source_hash="source 1",
    timing="cold",
    parameters=("tile",),
)


def store(db, setup=SETUP, times=(2.0, 2.02, 1.98), tile=4):
    """One run with one trial, which wins."""
    with Database(db, create=True) as database:
        journal = RunWriter(database, setup, sampler="test", seed=0, budget=1)
        earlier = journal.earlier_trials()
        if times:
            journal.add_trial(Trial(config={"tile": tile}, status=Status.OK, time_ms=times[0]))
            journal.add_verdict(
                Verdict(best_config={"tile": tile}, best_ms=times[0], best_samples_ms=times)
            )
        else:
            journal.add_trial(Trial(config={"tile": tile}, status=Status.TIMEOUT, log="a\0b"))
        journal.end("finished")
    return earlier


def execute(db, statement):
    engine = engines.create_engine(engines.resolve_url(db))
    with engine.begin() as connection:
        connection.exec_driver_sql(statement)
        tables = sa.inspect(connection).get_table_names()
    engine.dispose()
    return tables


def test_the_migrations_give_the_schema(db):
    with Database(db, create=True) as database, database.engine.connect() as connection:
        options = {"version_table": migrations.VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, schema.metadata) == []


def test_a_database_that_is_not_ours_is_refused_untouched(db):
    execute(db, "CREATE TABLE trials (note TEXT)")
    with pytest.raises(InputError, match="not a tiletune database"):
        store(db)
    assert execute(db, "SELECT 1") == ["trials"]


def test_a_newer_database_is_refused(db):
    store(db)
    execute(db, "UPDATE tiletune_version SET version_num = '9999'")
    with pytest.raises(InputError, match="newer tiletune"):
        store(db, tile=8)


@pytest.mark.parametrize("change", ["source_hash", "compiler", "driver"])
def test_a_new_source_compiler_or_driver_makes_results_stale(db, change):
    store(db)
    assert len(store(db)) == 1
    assert store(db, replace(SETUP, **{change: "2"}), times=(3.0,)) == []
    assert [each.verdict.best_ms for each in tiletune.best(db=db)] == [3]
    assert [each.stale for each in tiletune.best(db=db, include_stale=True)] == [True, False]
    assert tiletune.sql("SELECT time_ms FROM v_best WHERE stale", db=db).rows == [(2,)]


def write_rows(db, writer):
    with Database(db, create=True) as database:
        journal = RunWriter(database, SETUP, sampler="test", seed=writer, budget=None)
        for number in range(10):
            journal.add_trial(Trial(config={"tile": 10 * writer + number}, status=Status.TIMEOUT))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_32_writers_start_together_on_a_new_database_and_lose_no_row(db):
    with ProcessPoolExecutor(32, get_context("fork")) as writers:
        list(writers.map(write_rows, [db] * 32, range(32)))
    assert sorted(each.config["tile"] for each in tiletune.trials(db=db)) == list(range(320))


def test_a_parameters_text_matches_only_itself(db, folder):
    modes = ["a", "A", "*", "[a]", "%", "?", "_"]
    rows = "".join(f"{mode},{time_ms}\n" for time_ms, mode in enumerate(modes, 1))
    (folder / "t.csv").write_text(f"mode,time_ms\n{rows}")
    assert call("import", "t.csv", "--db", db).returncode == 0
    for mode in modes:
        assert [each.config for each in tiletune.trials(config={"mode": mode}, db=db)] == [
            {"mode": mode}
        ]


def test_filters_and_formats(db, folder):
    for device, scale in (("Card A", 1), ("Card_B", 2)):
        tiletune.tune(
            write_table(folder / "t.csv", device=device, scale=scale), sampler="exhaustive", db=db
        )

    def found(command, *flags):
        return call_json(command, "--db", db, *flags)

    assert [each["time_ms"] for each in found("best")] == [1, 2]
    assert [each["device"] for each in found("best", "bowl", "--device", "d_b")] == ["Card_B"]
    (limited,) = found("best", "--device", "card a", "--param", "x=1")
    assert (limited["config"], limited["confirmed"]) == ({"x": 1, "y": 3}, False)
    assert len(found("trials", "--param", "x=1")) == 16
    assert (
        len(found("trials", "--param", "x=16", "--param", "y=7", "--status", "Runtime_Failed")) == 2
    )
    assert len(found("trials", "--run", 2, "--limit", 5)) == 5
    assert [each["measured"] for each in found("runs")] == [48, 48]
    heading, row = call("trials", "--db", db, "--csv", "--limit", 1).stdout.splitlines()
    cells = dict(zip(heading.split(","), row.split(","), strict=True))
    assert float(cells["time_ms"]) == bowl_time(int(cells["config.x"]), int(cells["config.y"]))
    assert found("trial", 1)["samples_ms"]
    assert call("best", "--db", db, "--shape", "9x9").returncode == 1
    assert call("trial", 10**12, "--db", db).returncode == 2


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM trials",
        "DROP VIEW v_best",
        "COMMIT; DELETE FROM trials",
        "WITH gone AS (DELETE FROM trials RETURNING id) SELECT * FROM gone",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "PRAGMA user_version = 3",
        "SELECT nothing FROM v_trials",
        "",
    ],
)
def test_sql_only_reads(db, folder, statement):
    store(db)
    assert call("sql", statement, "--db", db).returncode == 2
    query = "SELECT trial, status FROM v_trials WHERE device LIKE '%device' AND shape != ':x'"
    assert call_json("sql", query, "--db", db) == [{"trial": 1, "status": "ok"}]
    assert not (folder / "other.db").exists()


def test_the_views_keep_their_columns(db):
    store(db)
    setup = "workload shape dtype options backend device device_kind target driver compiler "
    setup += "source_hash timing checked_against stale"
    promised = {
        "v_trials": f"trial run {setup} config status time_ms resources build_ms measure_ms log",
        "v_runs": f"run {setup} sampler seed budget state started_at ended_at measured",
        "v_best": f"{setup} config time_ms default_config default_ms speedup speedup_low "
        "speedup_high confirmed",
    }
    added = {"v_trials": "metrics", "v_runs": "objective", "v_best": "objective"}
    for view, columns in promised.items():
        table = tiletune.sql(f"SELECT * FROM {view}", db=db)
        assert (table.columns, len(table.rows)) == ((*columns.split(), "variant", added[view]), 1)


def test_databases_merge_without_duplicates(db, folder):
    store(db)
    store("other.db", replace(SETUP, device="Another"))
    store("other.db")
    store("other.db", times=(1.0,), tile=8)
    added = call_json("merge", "other.db", "--db", db)
    assert (added["setups"], added["runs"], added["trials"]) == (1, 3, 2)
    assert not any(tiletune.merge("other.db", db, db=db).values())
    winners = {each.setup.device: each.verdict.best_config for each in tiletune.best(db=db)}
    assert winners == {"Test device": {"tile": 8}, "Another": {"tile": 4}}
    assert tiletune.merge(db, db="back.db")["trials"] == 3


@pytest.mark.parametrize(
    ("times", "outcome", "code"),
    [
        ((2.04, 2.06, 2.02), "same", 0),
        ((2.4, 1.5, 3.3), "same", 0),
        ((2.4, 2.42, 2.38), "slower", 1),
        ((1.0, 1.01, 0.99), "faster", 0),
        (None, "broken", 1),
    ],
)
def test_compare_fails_only_beyond_the_noise(db, times, outcome, code):
    store(db)
    store(db, replace(SETUP, compiler="compiler 2"), times)
    for sides in (("1", "2"), ("compiler=compiler 1", "compiler=compiler 2")):
        finished = call("compare", *sides, "--db", db, "--fail-on-regression", "--json")
        assert (json.loads(finished.stdout)[0]["outcome"], finished.returncode) == (outcome, code)
    assert outcome in call("compare", 1, 2, "--db", db).stdout
    assert call("compare", 1, 99, "--db", db).returncode == 2


def test_compare_sees_a_run_as_it_ended_and_reads_other_databases(db):
    store(db)
    store(db, times=(1.0,), tile=8)
    store("new.db", times=(4.0,))
    assert tiletune.compare(1, 2, db=db)[0].ratio == 0.5
    assert tiletune.compare({"db": db}, "db=new.db")[0].ratio == 4


@pytest.mark.slow
def test_a_password_reaches_no_message_report_or_export(postgres, folder):
    url = postgres.new_database()
    table = write_table(folder / "bowl.csv")
    commands = [("best",), ("import", table), ("tune", "bowl", "--backend", "replay"), ("export",)]
    commands += [("report",), ("runs", "--json"), ("sql", "SELECT * FROM setups"), ("trial", 1)]
    finished = [call(*command, "--db", url) for command in commands]
    assert [each.returncode for each in finished] == [2] + [0] * 7
    for broken in (
        url + "x",
        url.replace("tuner", "nobody"),
        url.replace("127.0.0.1:", "127.0.0.1:x"),
    ):
        finished.append(call("best", "--db", broken))
        assert finished[-1].returncode == 2
    texts = [each.stdout + each.stderr for each in finished] + [tiletune.report(db=url)]
    assert not any(PASSWORD in text for text in texts)
