import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """Keeps tests, and the processes that they start, away from the user's cache and database."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILETUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        # Tests assert on no timing, and need not take turns on a device.
        patch.setenv("TILETUNE_LOCKS", str(tmp_path_factory.mktemp("locks")))
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("temporary")))
        patch.setattr(tempfile, "tempdir", None)
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        patch.delenv("TILETUNE_DB", raising=False)
        yield


@pytest.fixture(scope="session")
def shared_data():
    """The folder of recorded tables and sample files, which is not part of the repository."""
    folder = Path(os.environ.get("TILETUNE_SHARED_DATA", ROOT.parent / "shared"))
    if not (folder / "recorded").is_dir():
        pytest.skip(f"no recorded data in {folder}; set TILETUNE_SHARED_DATA")
    return folder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder, where tiletune.db is made."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def postgres():
    from tests.servers import Postgres

    if "TILETUNE_POSTGRES_BIN" not in os.environ:
        pytest.skip("set TILETUNE_POSTGRES_BIN to what scripts/install_postgres prints")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def db(request, folder):
    """A new database on each engine."""
    if request.param == "sqlite":
        return str(folder / "results.db")
    return request.getfixturevalue("postgres").new_database()
