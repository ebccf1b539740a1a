"""Records what NVRTC built each cubin from, so that the stand-in can build the cubin's twin.

Python imports this file at start-up, so it imports next to nothing until NVRTC is imported.
"""

import os
import sys


class RecordingFinder:
    """Finds cuda.bindings.nvrtc as usual, and attaches a recorder once it is loaded."""

    def find_spec(self, name, path, target=None):
        if name != "cuda.bindings.nvrtc":
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_record(module):
            from nvrtc_recorder import Recorder

            load(module)
            Recorder(module).attach()

        spec.loader.exec_module = load_and_record
        return spec


if "TILETUNE_EMULATOR_HOME" in os.environ:
    sys.meta_path.insert(0, RecordingFinder())
