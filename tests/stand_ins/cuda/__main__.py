"""Run a command on the emulated device: python -m tests.stand_ins.cuda COMMAND..."""

import os
import sys

from tests.stand_ins.cuda import environment

if len(sys.argv) < 2:
    print(__doc__, file=sys.stderr)
    sys.exit(2)
os.execvpe(sys.argv[1], sys.argv[1:], os.environ | environment())
