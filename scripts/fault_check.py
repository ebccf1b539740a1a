"""Breaks things while tiletune runs, and checks that nothing is lost. Exits 1 if something is.

The last two faults need TILETUNE_POSTGRES_BIN=$(scripts/install_postgres).
"""

import argparse
import contextlib
import itertools
import os
import random
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).resolve().parents[1]))

import tiletune
from tests.command import COMMAND
from tests.samples import write_table
from tests.servers import Cluster, Postgres, survivors, wait_until

SEARCH = ("reduction", "--shape", "64x2048", "--backend", "opencl")
MARK = "TILETUNE_FAULT_CHECK"


def start(*arguments: object, prefix: tuple[str, ...] = (), **options: object) -> subprocess.Popen:
    """Whatever it starts carries a mark, by which an orphan is found."""
    env = os.environ | {MARK: str(Path.cwd())}
    command = [*prefix, *COMMAND, "tune", *map(str, arguments)]
    output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=env, **output, **options)


def finish(tuner: subprocess.Popen, code: int = 0) -> str:
    messages = tuner.communicate(timeout=600)[1]
    assert tuner.returncode == code, messages
    assert "Traceback" not in messages, messages
    assert not survivors(marked()), "A process outlived its tuner."
    return messages


def marked() -> list[psutil.Process]:
    found = psutil.process_iter(["environ", "cmdline"])
    return [e for e in found if (e.info["environ"] or {}).get(MARK) == str(Path.cwd())]


class Witness:
    """Remembers every trial that was ever seen committed."""

    def __init__(self, db: str = "tiletune.db") -> None:
        self._db, self._seen = db, set()

    def count(self) -> int:
        query = "SELECT trial, CAST(config AS TEXT), status, time_ms FROM v_trials"
        try:
            rows = tiletune.sql(query, db=self._db).rows
        except tiletune.InputError:
            # The tuner has yet to make the database.
            rows = []
        assert self._seen <= set(rows), "A committed trial was lost or changed."
        assert len({row[1] for row in rows}) == len(rows), "A config was stored twice."
        self._seen = set(rows)
        return len(rows)

    def wait_for(self, count: int) -> None:
        wait_until(lambda: time.sleep(0.1) or self.count() >= count)

    def all_passed(self) -> bool:
        return self.count() > 0 and all(row[2] == "ok" for row in self._seen)


def require_integrity() -> None:
    with contextlib.closing(sqlite3.connect("tiletune.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert not connection.execute("PRAGMA foreign_key_check").fetchall()


def kills(arguments: argparse.Namespace) -> str:
    rng, witness, victims = random.Random(arguments.seed), Witness(), Counter[str]()
    endless = (*SEARCH, "--budget", 10**6)
    tuner = start(*endless)
    try:
        for role in itertools.islice(
            itertools.cycle(("builder", "runner", "tuner")), arguments.kills
        ):
            time.sleep(rng.uniform(0, 1))
            if role == "tuner":
                tuner.kill()
                finish(tuner, -9)
                require_integrity()
                tuner = start(*endless)
            else:
                children = wait_until(
                    lambda r=role: [e for e in marked() if r in e.info["cmdline"]]
                )
                rng.choice(children).kill()
                # Some kills of the tuner are to fall into its start, and some into its search.
                if rng.random() < 0.7:
                    witness.wait_for(witness.count() + 1)
            victims[role] += 1
            witness.count()
    finally:
        tuner.kill()
    finish(tuner, -9)
    total = witness.count() + 2
    finish(start(*SEARCH, "--budget", total))
    assert witness.count() == total
    assert witness.all_passed(), "A config was blamed for a kill."
    require_integrity()
    assert tiletune.export().entries == 1
    return f"{dict(victims)}; {total} trials"


def full_disk(_: argparse.Namespace) -> str:
    """A limit on the size of files makes writes fail as a full disk does."""
    table, witness = write_table(Path("bowl.csv"), xs=range(1, 99)), Witness()
    finish(start(table, "--budget", 5))
    limit = (300_000, 300_000)
    small = start(
        table, "--budget", 700, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    message = finish(small, 2).splitlines()[-1]
    kept = witness.count()
    assert 5 < kept < 700
    finish(start(table, "--budget", 700, "--sampler", "random"))
    assert witness.count() == 700
    require_integrity()
    return f"kept {kept} trials, said {message!r}, and resumed"


def read_only_folder(_: argparse.Namespace) -> str:
    # Root writes anywhere, unless it gives that power up.
    prefix = ("setpriv", "--bounding-set=-dac_override") if os.geteuid() == 0 else ()
    Path("locked").mkdir(mode=0o555)
    message = finish(start(*SEARCH, "--db", "locked/x.db", prefix=prefix), 2).splitlines()[-1]
    no_cache = (*prefix, "env", "TILETUNE_CACHE=locked")
    finish(start(*SEARCH, "--budget", 2, prefix=no_cache))
    assert Witness().all_passed()
    assert not list(Path("locked").iterdir())
    return f"said {message!r} for a database there, and tuned with its cache there"


def corrupt_artifacts(arguments: argparse.Namespace) -> str:
    finish(start(*SEARCH, "--budget", 4, "--db", "first.db"))
    rng, paths = random.Random(arguments.seed), sorted(Path("cache").rglob("*.zip"))
    assert len(paths) == 4
    for number, path in enumerate(paths):
        data = bytearray(path.read_bytes())
        data[rng.randrange(len(data) // 2, len(data) * 3 // 4)] ^= 0xFF
        path.write_bytes(data[: len(data) // 2] if number % 2 else data)
    finish(start(*SEARCH, "--budget", 4))
    assert Witness().all_passed()
    return "4 damaged artifacts were built again"


def many_writers(arguments: argparse.Namespace) -> str:
    tables = [write_table(Path(f"{n}.csv")) for n in range(arguments.writers)]
    tuners = [start(table, "--sampler", "random", "--budget", 40) for table in tables]
    for tuner in tuners:
        tuner.wait()
    for tuner in tuners:
        finish(tuner)
    assert len(tiletune.trials()) == 40 * len(tables)
    require_integrity()
    return f"{len(tables)} tuners on a new file stored {40 * len(tables):,} trials"


def memory(arguments: argparse.Namespace) -> str:
    table = write_table(Path("wide.csv"), xs=range(1, 201), ys=range(30))
    sizes = []

    def note(_: object) -> None:
        sizes.append(psutil.Process().memory_info().rss / 2**20)

    tiletune.tune(table, budget=arguments.trials, progress=note)
    early, late = max(sizes[: len(sizes) // 5]), max(sizes)
    assert late < 1.15 * early, f"Memory grew from {early:.0f} to {late:.0f} MiB."
    count = len(sizes)
    return f"{early:.0f} MiB after {count // 5:,} replayed trials, {late:.0f} after {count:,}"


def restarted_postgres(_: argparse.Namespace) -> str:
    with Postgres() as server:
        url = server.new_database()
        witness, tuner = Witness(url), start(*SEARCH, "--budget", 14, "--db", url)
        witness.wait_for(3)
        server.control("restart")
        assert witness.count() < 14, "The search ended before the restart."
        finish(tuner)
        assert (witness.count(), witness.all_passed()) == (14, True)
        assert tiletune.best(db=url)[0].confirmed
    return "the same process went on to 14 trials"


def lost_worker(_: argparse.Namespace) -> str:
    with Postgres() as server, Cluster(Path.cwd()) as cluster:
        url, workers = server.new_database(), [cluster.add_worker() for _ in range(2)]
        witness = Witness(url)
        tuner = start(*SEARCH, "--budget", 20, "--db", url, "--cluster", cluster.address)
        witness.wait_for(4)
        children = psutil.Process(workers[0].pid).children(recursive=True)
        workers[0].kill()
        assert "is gone" in finish(tuner)
        assert children
        assert not survivors(children)
        assert (witness.count(), witness.all_passed()) == (20, True)
        assert tiletune.best(db=url)[0].confirmed
    return "two workers tuned an OpenCL kernel into PostgreSQL; one was killed; 20 of 20 passed"


FAULTS = (
    memory,
    kills,
    full_disk,
    read_only_folder,
    corrupt_artifacts,
    many_writers,
    restarted_postgres,
    lost_worker,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[each.__name__ for each in FAULTS])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--writers", type=int, default=32)
    parser.add_argument("--trials", type=int, default=5000, help="for the check of memory")
    arguments = parser.parse_args()
    os.environ.pop("TILETUNE_DB", None)
    for fault in (each for each in FAULTS if arguments.only in (None, each.__name__)):
        if fault in FAULTS[-2:] and "TILETUNE_POSTGRES_BIN" not in os.environ:
            print(f"{fault.__name__}: skipped, as TILETUNE_POSTGRES_BIN is not set")
            continue
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            os.environ["TILETUNE_CACHE"] = f"{folder}/cache"
            print(f"{fault.__name__}: {fault(arguments)}", flush=True)


if __name__ == "__main__":
    main()
