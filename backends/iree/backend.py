"""The `iree` backend. Every run loads this module, so it imports the rest only when needed."""

from collections.abc import Sequence
from pathlib import Path

from tiletune.backends.interface import Backend, Device, Program
from tiletune.common.errors import InputError
from tiletune.common.user_files import MODEL_SUFFIXES
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Problem, Workload


class IreeBackend(Backend):
    # IREE's times do not carry over to a CUDA or OpenCL kernel, so `auto` picks it last.
    priority = 0
    suffixes = MODEL_SUFFIXES
    compiler_packages = ("iree-base-compiler",)

    def accepts(self, workload: Workload) -> bool:
        from tiletune.backends.iree.model.dispatches import ModelWorkload
        from tiletune.backends.iree.operations import is_builtin

        return isinstance(workload, ModelWorkload) or is_builtin(workload)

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
        from tiletune.backends.iree.model.reading import read_model

        found = [each for each in read_model(path).groups if shape in (None, each.problem.shape)]
        if not found:
            of_shape = f" of the shape {format_shape(shape)}" if shape else ""
            raise InputError(f"{path} has no dispatch{of_shape} that can be tuned.")
        return found

    def read_again(self, path: Path, problem: Problem, target: Target) -> Sequence[Workload]:
        from tiletune.backends.iree.model.flag_choices import workloads_like

        return workloads_like(problem, path, target)

    def program(self, workload: Workload, target: Target, device: Device | None) -> Program:
        from tiletune.backends.iree.limits import ask_compiler
        from tiletune.backends.iree.model.dispatches import ModelWorkload
        from tiletune.backends.iree.operations import operation_program

        compiled = ask_compiler(target)
        if isinstance(workload, ModelWorkload):
            return workload.iree_program(compiled, device)
        return operation_program(workload, compiled, for_timing=device is not None)


BACKEND = IreeBackend()
