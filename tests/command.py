"""Runs the command line as a user does."""

import contextlib
import io
import json
import logging
import os
import signal
import subprocess
import sys
from unittest import mock

from tiletune.cli import main

COMMAND = [sys.executable, "-m", "tiletune"]


def run(*arguments, cwd=None, env=None):
    """In a process of its own, which costs a second."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
    )


def call(*arguments):
    """In this process. An exception that would be a traceback fails the test."""
    stdout, stderr, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["tiletune", *map(str, arguments)]),
        mock.patch.object(signal, "signal"),
        mock.patch.object(logging.getLogger("tiletune"), "handlers", []),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    return subprocess.CompletedProcess(arguments, code, stdout.getvalue(), stderr.getvalue())


def call_json(*arguments):
    finished = call(*arguments, "--json")
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)
