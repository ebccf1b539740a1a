"""Says which of this machine's GPUs have no OpenCL driver, and how to get one."""

from collections.abc import Sequence
from contextlib import suppress

from tiletune.backends import pci
from tiletune.backends.cuda import libcuda
from tiletune.backends.interface import Device
from tiletune.common.errors import UnavailableError

_CURES = {
    "nvidia": "An NVIDIA GPU is passed over, since no OpenCL driver lists it. Install NVIDIA's "
    "(on Debian: apt install nvidia-opencl-icd). In a container, run: mkdir -p /etc/OpenCL/vendors "
    "&& echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd",
    "amd": "An AMD GPU is passed over, since no OpenCL driver lists it. Install ROCm's OpenCL "
    "runtime, and check your access to /dev/kfd.",
}


def unlisted_gpus(listed: Sequence[Device]) -> list[str]:
    present = pci.gpu_families()
    # Under WSL and in some sandboxes, a GPU is not on the PCI bus.
    with suppress(UnavailableError):
        present |= {gpu.target.family for gpu in libcuda.gpus()}
    return [_CURES[family] for family in sorted(present - {each.target.family for each in listed})]
