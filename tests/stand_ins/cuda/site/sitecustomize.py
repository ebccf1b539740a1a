"""Attaches the stand-in to NVRTC, hiprtc and Triton, in every process that imports them.

Python imports this file at start-up, so it imports next to nothing until they are imported.
"""

import os
import sys


class AttachingFinder:
    """Finds one module as usual, and passes it to `attach` once it is loaded."""

    def __init__(self, name, attach):
        self.name, self.attach = name, attach

    def find_spec(self, name, path, target=None):
        if name != self.name:
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_attach(module):
            load(module)
            self.attach(module)

        spec.loader.exec_module = load_and_attach
        return spec


def record_nvrtc(module):
    """A cubin's twin is built from what NVRTC built the cubin from."""
    from nvrtc_recorder import Recorder

    Recorder(module).attach()


def record_hiprtc(module):
    from hiprtc_recorder import HipRecorder

    HipRecorder(module).attach()


def replace_tritons_driver(module):
    """Triton makes its driver at the first use, so a process that only compiles has none."""

    def create():
        from triton_driver import StandInDriver

        return StandInDriver()

    module._create_driver = create


def shorten_tritons_key(module):
    """Its hash of Triton's own files takes each process a second or two. The version will do."""
    module.triton_key = lambda: f"stand-in {sys.modules['triton'].__version__}"


if "TILETUNE_EMULATOR_HOME" in os.environ:
    sys.meta_path.insert(0, AttachingFinder("cuda.bindings.nvrtc", record_nvrtc))
    sys.meta_path.insert(0, AttachingFinder("rocm.bindings.hiprtc", record_hiprtc))
    if os.environ.get("TILETUNE_EMULATOR_TRITON"):
        sys.meta_path.insert(0, AttachingFinder("triton.runtime.driver", replace_tritons_driver))
        sys.meta_path.insert(0, AttachingFinder("triton.runtime.cache", shorten_tritons_key))
