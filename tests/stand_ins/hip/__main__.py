"""Run a command on an emulated AMD GPU: python -m tests.stand_ins.hip COMMAND...

TILETUNE_ROCM_PATH must be a ROCm, such as the one that scripts/install_rocm prints.
"""

import os
import sys

from tests.stand_ins.hip import environment

if len(sys.argv) < 2 or "TILETUNE_ROCM_PATH" not in os.environ:
    print(__doc__, file=sys.stderr)
    sys.exit(2)
os.execvpe(sys.argv[1], sys.argv[1:], os.environ | environment(os.environ["TILETUNE_ROCM_PATH"]))
