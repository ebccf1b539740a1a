"""The `iree` backend. Every run loads this module, so it imports the rest only when needed."""

from collections.abc import Sequence
from pathlib import Path

from tiletune.backends.interface import Backend, Device, Program
from tiletune.spaces.shapes import Shape
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Workload


class IreeBackend(Backend):
    # A changed dispatch is another problem, and a spec is checked by compiling with it.
    checked_at_export = False
    # IREE's times do not carry over to a CUDA or OpenCL kernel, so `auto` picks it last.
    priority = 0
    suffixes = (".mlir",)
    compiler_packages = ("iree-base-compiler",)

    def accepts(self, workload: Workload) -> bool:
        from tiletune.backends.iree.model_dispatches import DispatchGroup
        from tiletune.backends.iree.operations import is_builtin

        return isinstance(workload, DispatchGroup) or is_builtin(workload)

    def builds_for(self, target: Target) -> bool:
        from tiletune.spaces.iree.targets import is_supported

        return is_supported(target)

    def devices(self) -> list[Device]:
        from tiletune.backends.iree.devices import list_devices

        return list_devices()

    def passed_over(self) -> list[str]:
        from tiletune.backends.iree.devices import passed_over

        return passed_over()

    def read(self, path: Path, shape: Shape | None) -> Sequence[Workload]:
        from tiletune.backends.iree.model import load

        return load(path, shape)

    def program(self, workload: Workload, target: Target, device: Device | None) -> Program:
        from tiletune.backends.iree.model_dispatches import DispatchGroup
        from tiletune.backends.iree.operations import operation_program
        from tiletune.spaces.iree.targets import compiled_target

        compiled = compiled_target(target)
        if isinstance(workload, DispatchGroup):
            return workload.iree_program(compiled, device)
        return operation_program(workload, compiled, for_timing=device is not None)


BACKEND = IreeBackend()
