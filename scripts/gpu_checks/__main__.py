"""Runs one check: python -m gpu_checks MODULE FUNCTION ARGUMENTS_AS_JSON."""

import json
import sys
from importlib import import_module

from tiletune.backends.interface import CandidateError
from tiletune.common.errors import TiletuneError

module, function, arguments = sys.argv[1:]
try:
    getattr(import_module(f"gpu_checks.{module}"), function)(**json.loads(arguments))
except (CandidateError, TiletuneError) as error:
    sys.exit(str(error))
