"""The child's side of `Child`: calls what it is sent, until the connection closes."""

import os
import resource
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

import cloudpickle

from tiletune.backends.interface import CandidateError
from tiletune.common.errors import TiletuneError
from tiletune.execution.health import machine_fault


def _answer(request: bytes) -> tuple[object, Exception | None]:
    try:
        function, arguments = cloudpickle.loads(request)
        return function(*arguments), None
    except (CandidateError, TiletuneError) as error:
        return None, error
    except Exception as error:
        if fault := machine_fault(error):
            return None, fault
        # A driver's exceptions may not survive pickling, nor its state the fault.
        traceback.print_exc(limit=-2)
        sys.stderr.flush()
        os._exit(1)


def serve(connection: Connection, imports: Sequence[str]) -> None:
    # A crashing candidate is routine, and a dump would hold all of the problem's data.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A compiler that inherited the connection would keep it open after this process had died.
    os.set_inheritable(connection.fileno(), False)
    for name in imports:
        # The call that needs the module meets the error again, and can report it.
        with suppress(Exception):
            import_module(name)
    while True:
        connection.send_bytes(cloudpickle.dumps(_answer(connection.recv_bytes())))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), sys.argv[3:])
