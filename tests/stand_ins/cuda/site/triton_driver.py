"""Triton's CUDA driver, with its real loader and launcher, on PyTorch's CPU tensors."""

import ctypes
import threading

import torch_cuda
from triton.backends.nvidia.driver import CudaDriver, CudaLauncher, CudaUtils
from triton_twin import Twin

_CACHE_BYTES = 4096


class Launcher(CudaLauncher):
    """Notes whose launch the stand-in is about to get. The interpreter bears one at a time."""

    turn = threading.Lock()
    running = None

    def __init__(self, src, metadata):
        super().__init__(src, metadata)
        self.twin = Twin(src, metadata)

    def __call__(self, *arguments):
        if torch_cuda.recorded(lambda: self(*arguments)):
            return
        with Launcher.turn:
            Launcher.running = self.twin
            super().__call__(*arguments)


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_uint), ctypes.POINTER(ctypes.c_void_p))
def _interpret(grid, parameters):
    return Launcher.running.run(grid[:3], parameters)


class StandInDriver(CudaDriver):
    def __init__(self):
        if not torch_cuda.device_count():
            raise RuntimeError("0 active drivers ([]). There should only be one.")
        torch_cuda.libcuda.emulator_set_interpreter(_interpret)
        self.utils = CudaUtils()
        self.launcher_cls = Launcher
        self.get_device_capability = torch_cuda.get_device_capability
        self.get_current_device = torch_cuda.current_device
        self.set_current_device = torch_cuda.set_device
        self.get_current_stream = lambda device: 0

    def get_device_interface(self):
        return torch_cuda

    def get_active_torch_device(self):
        import torch

        return torch.device("cpu")

    def get_empty_cache_for_benchmark(self):
        import torch

        return torch.empty(_CACHE_BYTES, dtype=torch.uint8)
