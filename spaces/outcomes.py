"""The words for how a trial ended and for where its time came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

DeviceKind = Literal["gpu", "cpu", "emulated", "replayed", "imported"]

TIME_LABELS: dict[DeviceKind, str] = {
    "gpu": "GPU time",
    "cpu": "CPU time, not a GPU's",
    "emulated": "emulated time, not a GPU's",
    "replayed": "replayed from a recording",
    "imported": "imported from another tuner",
}


class Status(StrEnum):
    OK = "ok"
    COMPILE_FAILED = "compile_failed"
    RUNTIME_FAILED = "runtime_failed"
    TIMEOUT = "timeout"
    WRONG_RESULT = "wrong_result"
    NOT_APPLIED = "not_applied"


@dataclass(frozen=True, kw_only=True)
class Checks:
    """What a finalist's outputs have been checked on.

    `launches` counts the checked launches on the timing inputs, and `bitwise_identical` says
    whether all of them gave the very same bytes. `other_inputs` names the further sets of inputs
    that it passed, and `skipped_inputs` gives the reason for each set that it was not checked on.
    """

    launches: int
    bitwise_identical: bool
    other_inputs: tuple[str, ...] = ()
    skipped_inputs: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        agreement = "identical bit for bit" if self.bitwise_identical else "not all bit-identical"
        others = f"; also on {', '.join(self.other_inputs)} inputs" if self.other_inputs else ""
        if self.launches <= 1:
            return f"right in its checked launch{others}"
        return f"right in {self.launches} launches, {agreement}{others}"


def device_kind(name: str, *, is_cpu: bool = False) -> DeviceKind:
    """Emulators present themselves as GPUs in everything but their name."""
    if "emulat" in name.lower() or "simulat" in name.lower():
        return "emulated"
    return "cpu" if is_cpu else "gpu"
