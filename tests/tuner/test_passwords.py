"""A password reaches no message, stored row or file's name, wherever it is typed."""

import shutil
import traceback
from pathlib import Path

import pytest
import typer

import tiletune
from tests.command import call
from tests.samples import write_table
from tiletune.cli import app
from tiletune.common.errors import TiletuneError
from tiletune.common.passwords import without_passwords

# Nothing here may connect, so the host is a socket's folder that does not exist.
NOWHERE = "host=/tiletune-no-such-folder"
PIECES = ("s3cret", "t4il")
URL = f"postgresql://u:s3cret-t4il@/db?{NOWHERE}"
CONNECTIONS = [
    URL,
    URL.replace("-t4il", ",t4il"),
    URL.replace("-t4il", "/ t4il"),
    URL.replace("-t4il", "@t4il"),
    URL.replace("-t4il", "@x/t4il"),
    URL.replace("-t4il", "@x?t4il"),
    URL.replace("://", ":/"),
    URL.replace("postgresql", "mysql"),
    "sqlite://u:s3cret@/t.db",
    "u:s3cret@localhost",
    f"postgresql:///db?{NOWHERE}&password=s3cret",
    f"postgresql://u@:5432/db?{NOWHERE}&password=s3cret@t4il",
    f"postgresql:/db?{NOWHERE}&sslpassword=s3cret",
    "host=localhost password=s3cret",
    "host=localhost PASSWORD = 's3cret t4il' dbname=db",
    "sqlite:///host=localhost password=s3cret",
]


@pytest.fixture
def stored(folder):
    tiletune.import_results(write_table(folder / "bowl.csv"))
    return folder


def assert_kept_secret(folder, *texts):
    files = list(folder.rglob("*"))
    contents = [each.read_text(errors="replace") for each in files if each.is_file()]
    for text in (*texts, *map(str, files), *contents):
        assert not any(piece in text for piece in PIECES), text[:500]


@pytest.mark.parametrize("connection", CONNECTIONS)
def test_every_form_in_every_likely_place(stored, monkeypatch, connection):
    commands = [
        ("import", "bowl.csv", "--db", connection),
        ("import", connection),
        ("import", "bowl.csv", "--device", connection),
        ("merge", connection),
        ("best", f"--db={connection}", "--json"),
        ("compare", f"db={connection},device=H100", "1"),
        ("compare", "1", connection, "--json"),
        ("export", "-o", connection),
        ("optuna", "1", "-o", connection),
        ("tune", connection),
        ("trial", connection),
        ("trial", "1", connection),
        (connection,),
    ]
    finished = [call(*each) for each in commands]
    monkeypatch.setenv("TILETUNE_DB", connection)
    finished.append(call("import", "bowl.csv"))
    assert [each.args for each in finished if each.returncode != 2] == []
    assert_kept_secret(stored, *(each.stdout + each.stderr for each in finished))


def each_flag():
    needed = {"compare": ["1", "1"], "optuna": ["1", "-o", "log"], "import": ["bowl.csv"]}
    needed |= {name: ["bowl.csv"] for name in ("tune", "space", "check", "compile", "sweep")}
    for name, command in typer.main.get_command(app).commands.items():
        for flag in command.params:
            if flag.param_type_name == "option" and not flag.is_flag:
                yield pytest.param(
                    [name, *needed.get(name, []), flag.opts[0]], id=name + flag.opts[0]
                )


@pytest.mark.slow
@pytest.mark.parametrize("command", list(each_flag()))
def test_a_url_as_the_value_of_any_flag(stored, command):
    finished = call(*command, URL)
    assert_kept_secret(stored, finished.stdout, finished.stderr)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: tiletune.import_results(Path(URL)),
        lambda: tiletune.best(db=Path(URL)),
        lambda: tiletune.compare({"db": "tiletune.db", "device": URL}, 1),
        lambda: tiletune.compile("reduction", URL, target="sm_90"),
        lambda: tiletune.tune("bowl.csv", cluster="tcp://u:s3cret@127.0.0.1:0"),
        lambda: tiletune.tune("bowl.csv", budget=URL),
    ],
)
def test_the_api_raises_without_it(stored, mistake):
    with pytest.raises(TiletuneError) as raised:
        mistake()
    error = raised.value
    assert_kept_secret(stored, repr(error), *traceback.format_exception(type(error), error, None))


def test_a_database_that_is_named_so_already_still_opens(stored):
    shutil.copy("tiletune.db", "host=h password=s3cret")
    assert len(tiletune.best(db="host=h password=s3cret")) == 1
    assert "s3cret" not in tiletune.report(db="host=h password=s3cret")


@pytest.mark.parametrize("name", ["host=a100.db", "12:30.db", "me@lab.db", "postgres.db"])
def test_an_odd_name_is_still_a_file(stored, name):
    tiletune.import_results("bowl.csv", db=name)
    assert (stored / name).is_file()


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://USER@HOST:5432/DATABASE",
        "tcp://127.0.0.1:8786: refused",
        "model.mlir:3:1: error: no @main_dispatch_0::@embedded_elf::@matmul",
        'password authentication failed for user "u"',
    ],
)
def test_a_message_without_one_is_left_alone(text):
    assert without_passwords(text) == text
