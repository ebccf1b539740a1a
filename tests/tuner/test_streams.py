"""The command line when its streams are closed, broken or full, and when it is interrupted."""

import os
import signal
import subprocess
import threading

import pytest

import tiletune
from tests.command import COMMAND, call, run
from tests.samples import write_table
from tiletune.common.errors import InputError
from tiletune.db import user_sql

COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
TUNE = ("tune", "table.csv", "--budget", "5", "--sampler", "random", "--no-warm-start")


@pytest.fixture
def imported(folder):
    tiletune.import_results(write_table(folder / "table.csv"))


def redirected(redirection, *arguments):
    command = ["/bin/sh", "-c", f'exec "$@" {redirection}', "sh", *COMMAND, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_a_run_needs_no_stderr(imported, redirection):
    finished = redirected(redirection, *TUNE)
    assert finished.returncode == 0
    assert "best" in finished.stdout
    assert "best so far" not in finished.stdout


@pytest.mark.slow
def test_a_run_outlives_the_reader_of_its_output(imported):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    finished = subprocess.run([*COMMAND, *TUNE], stdout=writing_end, stderr=writing_end)
    os.close(writing_end)
    assert finished.returncode == 0
    assert (tiletune.runs()[-1].state, tiletune.runs()[-1].measured) == ("finished", 5)


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [("best",), ("trials", "--json")], ids=["short", "long"])
def test_results_that_cannot_be_written_are_an_error(imported, arguments):
    finished = redirected(">/dev/full", *arguments)
    assert finished.stderr == "Error: Cannot write the output: No space left on device.\n"
    assert finished.returncode == 2


def test_a_name_is_printed_in_any_locale(folder):
    finished = run(
        "import",
        write_table(folder / "a.csv", device="Zo\u00eb"),
        env={"PYTHONIOENCODING": "ascii"},
    )
    assert "Zo\u00eb" in finished.stdout


def test_ctrl_c_ends_an_endless_query(imported, monkeypatch):
    authorize, interruption = (
        user_sql._authorize,
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]),
    )

    def start_the_timer(*arguments):
        if interruption.ident is None:
            interruption.start()
        return authorize(*arguments)

    monkeypatch.setattr(user_sql, "_authorize", start_the_timer)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert call("sql", COUNTING + "SELECT count(*) FROM n").returncode == 130
    finally:
        signal.signal(signal.SIGINT, before)


def test_endless_rows_are_refused(imported, monkeypatch):
    monkeypatch.setattr(user_sql, "MAX_ROWS", 100)
    assert len(tiletune.sql(COUNTING + "SELECT i FROM n LIMIT 100").rows) == 100
    with pytest.raises(InputError, match="more than 100 rows"):
        tiletune.sql(COUNTING + "SELECT i FROM n")


def test_an_unknown_status_gets_the_nearest_word(imported):
    assert "Did you mean 'ok'? Choose from: ok, " in call("trials", "--status", "okk").stderr
