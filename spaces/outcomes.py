"""The words for how a trial ended and for where its time came from."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Literal, Protocol, Self

from tiletune.spaces.config import Config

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


MismatchKind = Literal["values", "unwritten", "not_finite", "stray_read", "stray", "rms"]
Evidence = Literal["", "baseline_fails", "baseline_idle", "idle"]

_FAULTS: dict[MismatchKind, str] = {
    "values": "",
    "unwritten": ", and some still hold their poison",
    "not_finite": ", with NaN or infinity among them",
    "stray_read": ", and some come from beyond an input",
}
_NUMBERS = ("found", "wanted", "allowed", "relative_error")


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """How one output is wrong: `count` of its `total` elements are.

    The kinds are numbers out of tolerance, elements that were never written, NaN or infinity in
    place of numbers, numbers that depend on memory beyond an input, and a write outside the
    outputs. `place`, `found`, `wanted` and `allowed` are those of the element that is furthest
    off. `relative_error` is the largest of any wrong element.
    `inputs` names the set of inputs, unless they are the timing inputs. `where` places a stray
    write, as in "past the end of". A limit on the sum of all differences has no place, and `found`
    is that sum. For the kind `rms`, it is their root mean square.

    `evidence` helps to tell which of two configs is wrong. `baseline_fails`: this config has
    numbers where the baseline has none. `idle` and `baseline_idle`: the wrong elements are those
    that this config, or the baseline, left as they were.
    """

    kind: MismatchKind
    output: str
    count: int = 0
    total: int = 0
    place: tuple[int, ...] = ()
    found: float | None = None
    wanted: float | None = None
    allowed: float | None = None
    relative_error: float | None = None
    inputs: str = ""
    where: str = "outside"
    evidence: Evidence = ""

    @property
    def error(self) -> float:
        """How far off the worst element is."""
        if self.found is None or self.wanted is None:
            return 0.0
        error = abs(self.found - self.wanted)
        return math.inf if math.isnan(error) else error

    def __str__(self) -> str:
        if self.kind == "stray":
            return f"The kernel wrote {self.where} {self.output!r}."
        return f"In {self.output!r}, {self.details}."

    @property
    def details(self) -> str:
        if self.kind == "rms":
            return f"the RMS error is {self.found:.3g}, where {self.allowed:.3g} is allowed"
        if self.found is not None and self.wanted is None:
            return f"the differences add up to {self.found:g}, and may to {self.allowed:g}"
        text = f"{self.count:,} of {self.total:,} elements are wrong{_FAULTS[self.kind]}"
        if self.found is None or self.wanted is None:
            return text
        text += (
            f"; the worst, at {list(self.place)}, is {self.found:.9g} and should be "
            f"{self.wanted:.9g}"
        )
        if not self.allowed and f"{self.found:.9g}" == f"{self.wanted:.9g}":
            return f"{text}, to these digits; later ones differ"
        if self.allowed and math.isfinite(self.error):
            text += f": off by {self.error:.3g}, where {self.allowed:.3g} is allowed"
        return text

    def as_json(self) -> dict[str, Any]:
        """JSON has no NaN or infinity, so those are the strings "nan", "inf" and "-inf"."""
        fields = asdict(self)
        fields["place"] = [int(each) for each in self.place]
        for name in _NUMBERS:
            if (number := fields[name]) is not None:
                fields[name] = float(number) if math.isfinite(number) else str(float(number))
        return fields

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        numbers = {n: float(fields[n]) for n in _NUMBERS if fields.get(n) is not None}
        return cls(**{**fields, **numbers, "place": tuple(fields.get("place", ()))})


class Judged(Protocol):
    """A config that has been tried."""

    @property
    def config(self) -> Config: ...

    @property
    def status(self) -> Status: ...

    @property
    def mismatch(self) -> Mismatch | None: ...


@dataclass(frozen=True, kw_only=True)
class Checks:
    """What a finalist's outputs have been checked on.

    `launches` counts the checked launches on the timing inputs, and `bitwise_identical` says
    whether all of them gave the very same bytes. `other_inputs` names the further sets of inputs
    that it passed, and `skipped_inputs` gives the reason for each set that it was not checked on.
    `unchecked` says why none of this could tell a right answer from a wrong one, if that is so.
    """

    launches: int
    bitwise_identical: bool
    other_inputs: tuple[str, ...] = ()
    skipped_inputs: Mapping[str, str] = field(default_factory=dict)
    unchecked: str = ""

    def __str__(self) -> str:
        if self.unchecked:
            return f"unchecked, so the winner may be wrong. {self.unchecked}"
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
