"""The child process that replaces one that crashed."""

import os
from contextlib import closing

import psutil
import pytest

from tiletune.backends.interface import CandidateError
from tiletune.execution.supervisor import Supervisor
from tiletune.spaces.outcomes import Status


def child_pid(child):
    return child.call(os.getpid, timeout=60)


@pytest.mark.parametrize("keeps_spare", [True, False])
def test_a_spare_takes_over_after_a_crash_and_ends_with_its_supervisor(keeps_spare):
    def children():
        return {each.pid for each in psutil.Process().children()}

    def crash():
        with pytest.raises(CandidateError, match="SIGABRT"):
            supervisor.run(lambda child: child.call(os.abort, timeout=60), child_pid)

    before = children()
    with closing(Supervisor(Status.RUNTIME_FAILED, keeps_spare=keeps_spare)) as supervisor:
        crash()
        started_in_advance = children()
        crash()
        assert (supervisor.run(child_pid, child_pid) in started_in_advance) == keeps_spare
    assert children() <= before
