"""A real PostgreSQL and a real Dask cluster, on the loopback interface only."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil

PASSWORD = "s3cret-p4ss"


def wait_until(condition, seconds=120):
    give_up_at = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > give_up_at:
            raise TimeoutError(f"Waited {seconds} s for {condition}.")
        time.sleep(0.05)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def survivors(processes, seconds=10):
    """Those that still run after a while. One that has ended may wait to be reaped."""

    def running():
        alive = []
        for each in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                alive += [each] * (each.is_running() and each.status() != psutil.STATUS_ZOMBIE)
        return alive

    with contextlib.suppress(TimeoutError):
        wait_until(lambda: not running(), seconds)
    return running()


class Postgres:
    """Its programs are in TILETUNE_POSTGRES_BIN, which scripts/install_postgres prints."""

    def __init__(self):
        self._programs = Path(os.environ["TILETUNE_POSTGRES_BIN"])
        # The server refuses to run as root, and its own user must be able to reach this folder.
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}
        self._folder = Path(tempfile.mkdtemp(prefix="tiletune-postgres-", dir="/tmp"))
        self._port = free_port()
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, **self._user)
        login = ("-U", "tuner", "-A", "scram-sha-256", "--pwfile", "password")
        self._run("initdb", *login, "-E", "UTF8", "--no-sync")
        self.control("start")

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(
            command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL, **self._user
        )

    def control(self, action):
        """`start`, or `restart` and `stop`, which act as a crash does."""
        options = f"-p {self._port} -h 127.0.0.1 -k '' -c max_connections=200"
        self._run("pg_ctl", action, "-w", "-m", "immediate", "-l", "log", "-o", options)

    def new_database(self):
        import psycopg

        server = f"postgresql://tuner:{PASSWORD}@127.0.0.1:{self._port}"
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.control("stop")
        shutil.rmtree(self._folder)


class Cluster:
    """Each worker has a folder and a cache of its own, as if on another machine."""

    def __init__(self, folder, python=sys.executable):
        self._folder, self._python = Path(folder), python
        self._processes = []
        details = self._folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", details)
        wait_until(lambda: details.exists() and details.read_text().rstrip().endswith("}"))
        self.address = json.loads(details.read_text())["address"]

    def _start(self, role, *arguments, env=None):
        home = self._folder / f"{role}-{len(self._processes)}"
        home.mkdir()
        local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        with (home / "log").open("w") as log:
            process = subprocess.Popen(
                [self._python, "-m", "dask", role, *local, *map(str, arguments)],
                cwd=home,
                env=os.environ | {"TILETUNE_CACHE": str(home)} | (env or {}),
                stdout=log,
                stderr=log,
            )
        process.log = home / "log"
        self._processes.append(process)
        return process

    def add_worker(self, *, device=True, env=None):
        resources = ("--resources", "device=1") if device else ()
        options = ("--no-nanny", "--nthreads", "2", *resources)
        worker = self._start("worker", self.address, *options, env=env)
        wait_until(lambda: "Registered to" in worker.log.read_text())
        return worker

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self._processes):
            process.kill()
            process.wait()
