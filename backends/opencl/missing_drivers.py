"""Says which of this machine's GPUs the `opencl` backend cannot use, each with the cure."""

from collections.abc import Sequence

from tiletune.backends import pci
from tiletune.backends.cuda import libcuda
from tiletune.backends.interface import Device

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
    nvidia_gpus = libcuda.gpus_if_any()
    present |= {gpu.target.family for gpu in nvidia_gpus}
    missing = present - {each.target.family for each in listed}
    prohibited = [
        f"{e.name} is passed over. {why}" for e in nvidia_gpus if (why := e.why_prohibited)
    ]
    if nvidia_gpus and len(prohibited) == len(nvidia_gpus):
        missing.discard("nvidia")
    return [*prohibited, *(_CURES[family] for family in sorted(missing))]
