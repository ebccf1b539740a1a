"""A function of a module, with the data that it is called on."""

from dataclasses import dataclass

import numpy as np

from tiletune.common.hashing import fingerprint
from tiletune.spaces.verification import Case, as_bytes
from tiletune.spaces.workload import Buffer


@dataclass(frozen=True)
class FunctionSignature:
    """The function takes the buffers in order, and returns the `output` and `inout` ones in order.

    With `outputs_in_place`, results are written to their own arguments (`iree.abi.output`), so
    that a launch allocates nothing. Without it, `output` buffers are only returned, and not passed.
    """

    buffers: tuple[Buffer, ...]
    function: str = "main"
    outputs_in_place: bool = True

    def with_role(self, *roles: str) -> tuple[Buffer, ...]:
        return tuple(buffer for buffer in self.buffers if buffer.role in roles)

    @property
    def arguments(self) -> tuple[Buffer, ...]:
        return self.buffers if self.outputs_in_place else self.with_role("input", "inout")

    @property
    def results(self) -> tuple[Buffer, ...]:
        return self.with_role("output", "inout")


@dataclass(frozen=True)
class FunctionCall:
    """A call that is not `timed` is only checked. `name` is distinct among a problem's calls.

    `sizes` names the shapes of its inputs, for the user.
    """

    signature: FunctionSignature
    case: Case
    name: str = "first"
    timed: bool = True
    sizes: str = ""

    @property
    def digest(self) -> str:
        """Changes with the function, its inputs, its expected outputs and their tolerance."""
        case, answers = self.case, self.case.expected.values()
        tolerances = case.compared, [(each.rtol, each.tolerance) for each in answers]
        arrays = [*case.inputs.values(), *(each.values for each in answers)]
        for each in answers:
            if each.rms_error is not None:
                arrays += [np.asarray(each.atol), np.asarray(each.rms_error)]
        return fingerprint(repr((self.signature, tolerances)), *(as_bytes(e).data for e in arrays))
