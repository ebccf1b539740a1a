"""One call's data on a device."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tiletune.backends.answers import ExpectedOutput
from tiletune.backends.iree.calls import FunctionCall
from tiletune.backends.iree.devices import import_runtime
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.verification import Case, as_bytes
from tiletune.spaces.workload import Buffer


class IreeMemory:
    def __init__(self, device: Any) -> None:
        self._runtime, self._device = import_runtime(), device

    def upload(self, array: Array) -> Any:
        return self._device.allocator.allocate_buffer_copy(
            memory_type=self._runtime.MemoryType.DEVICE_LOCAL,
            allowed_usage=self._runtime.BufferUsage.DEFAULT,
            device=self._device,
            buffer=as_bytes(array),
        )

    def view(self, storage: Any, buffer: Buffer) -> Any:
        element_type = self._runtime.dtypes.map_dtype_to_hal_element_type(buffer.dtype)
        return self._runtime.HalBufferView(storage, buffer.shape, element_type)

    def download(self, storage: Any, buffer: Buffer) -> Array:
        raw = Buffer(buffer.name, (buffer.nbytes,), np.dtype(np.uint8), buffer.role)
        on_device = self._runtime.DeviceArray(self._device, self.view(storage, raw))
        return np.array(on_device.to_host()).view(buffer.dtype).reshape(buffer.shape)

    def copy(self, source: Any, destination: Any) -> None:
        done = self._device.create_semaphore(0)
        self._device.queue_copy(source, destination, [(done, 0)], [(done, 1)])
        done.wait(1)


class CallBuffers:
    def __init__(self, call: FunctionCall, memory: IreeMemory) -> None:
        self.name, self.signature, self._memory = call.name, call.signature, memory
        self.set_case(call.case)
        arguments = self.signature.arguments
        self.storage = {each.name: memory.upload(self._contents(each)) for each in arguments}
        self._originals = {
            each.name: memory.upload(self._contents(each))
            for each in self.signature.with_role("inout")
        }
        self.arguments = import_runtime().VmVariantList(len(arguments))
        for buffer in arguments:
            self.arguments.push_ref(memory.view(self.storage[buffer.name], buffer).ref)

    def set_case(self, case: Case) -> None:
        self.case = case
        self.answers = {
            each.name: ExpectedOutput(each.name, case.expected[each.name], each.dtype)
            for each in self.signature.results
            if each.name in case.expected
        }
        self._poisons: dict[str, Any] = {}

    def _contents(self, buffer: Buffer) -> Array:
        """What a buffer holds before a launch: its input, or poison if it is an output."""
        if buffer.name in self.case.inputs:
            return self.case.inputs[buffer.name]
        if buffer.name in self.answers:
            return self.answers[buffer.name].poison
        return np.full(buffer.shape, np.nan if is_float(buffer.dtype) else 0, buffer.dtype)

    def reset_inouts(self) -> None:
        for name, original in self._originals.items():
            self._memory.copy(original, self.storage[name])

    def poison(self, storage: Mapping[str, Any]) -> None:
        for buffer in self.signature.with_role("output"):
            if buffer.name not in self._poisons:
                self._poisons[buffer.name] = self._memory.upload(self._contents(buffer))
            self._memory.copy(self._poisons[buffer.name], storage[buffer.name])
