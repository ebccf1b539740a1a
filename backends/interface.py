"""What the search loop knows of a backend.

    Backend --program()--> Program --recipe()--> Recipe --build()--> Artifact
                              |                                         |
                              +--runner()--> LoadedProblem --load(Candidate)---+--> LoadedKernel

A `Program` stays in the tuner's process. Recipes, artifacts and the function that opens a runner
are pickled to child processes, which may be on other machines and may crash or hang.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol, runtime_checkable
from uuid import UUID

from tiletune.common.hashing import fingerprint
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import DeviceKind, Status
from tiletune.spaces.space import Space
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Workload

CacheMode = Literal["cold", "warm", "recorded"]


class CandidateError(Exception):
    """The candidate is at fault, and the search goes on.

    After a `runtime_failed`, or where `corrupts` is set, the device's process is replaced.
    """

    def __init__(self, status: Status, log: str, corrupts: bool = False) -> None:
        super().__init__(status, log, corrupts)
        self.status = status
        self.log = log
        self.corrupts = corrupts

    def __str__(self) -> str:
        return f"{self.status}: {self.log}"


class MisfitError(CandidateError):
    """The arguments do not fit the kernel. For the default config, that ends the search."""


@dataclass(frozen=True, kw_only=True)
class Device:
    """`index` is its place among its backend's devices.

    `uid` names the physical GPU or MIG slice, and is the same in every process and under every
    backend. `free_bytes` is what was unused when the device was listed, if its driver tells.
    """

    backend: str
    index: int
    name: str
    kind: DeviceKind
    driver: str
    target: Target
    uid: str = ""
    memory_bytes: int = 0
    free_bytes: int | None = None
    max_buffer_bytes: int = 0
    # What a user should be told when the device is chosen.
    note: str = ""

    @property
    def id(self) -> str:
        return f"{self.backend}:{self.index}"

    @property
    def shares_host_cpu(self) -> bool:
        return self.kind in ("cpu", "emulated")


def gpu_uid(uuid: bytes) -> str:
    """A device's 16-byte UUID, spelt as nvidia-smi spells a GPU's."""
    return f"GPU-{UUID(bytes=uuid)}"


@dataclass(frozen=True, kw_only=True)
class Artifact:
    """`files` is what `tiletune compile` writes; `binary_name` is the one that a device loads.

    `entry_points` maps a kernel's name in the source to its name in the binary, where they differ.
    """

    files: Mapping[str, bytes]
    binary_name: str | None
    resources: Mapping[str, int] = field(default_factory=dict)
    entry_points: Mapping[str, str] = field(default_factory=dict)
    log: str = ""

    @property
    def binary(self) -> bytes:
        return self.files[self.binary_name] if self.binary_name else b""


class Recipe(Protocol):
    """All that building and launching one config takes."""

    @property
    def key(self) -> str:
        """A hash of everything that decides the artifact, the compiler's version included."""

    @property
    def launch_key(self) -> str:
        """Tells apart recipes that launch one binary in different ways."""

    def build(self) -> Artifact:
        """Raises CandidateError with `compile_failed` or `not_applied`."""

    def check_compiler(self) -> None:
        """Builds a trivial kernel in the same way. If that fails too, the machine is at fault."""


@dataclass(frozen=True)
class Candidate:
    recipe: Recipe
    artifact: Artifact

    @property
    def digest(self) -> str:
        """Equal for candidates that do the very same thing on a device."""
        return fingerprint(self.artifact.binary, self.recipe.launch_key)


class LoadedKernel(Protocol):
    """A candidate on a device. Any exception but a TiletuneError counts as `runtime_failed`."""

    @property
    def resources(self) -> Mapping[str, int]:
        """What only the device can tell. Stored with the artifact's own."""

    def verify(self) -> None:
        """Runs once onto poison. Raises CandidateError for a wrong output or a changed input."""

    def checked_launch(self) -> tuple[float, tuple[int, ...]]:
        """A timed launch whose outputs are checked. Gives milliseconds and their checksums."""

    def launch(self) -> float:
        """Runs once from fresh state, and returns the milliseconds."""

    def check_guards(self) -> None:
        """Raises CandidateError if a launch since the last check wrote outside its buffers."""


class LoadedProblem(Protocol):
    """Holds a device and one problem's data."""

    def prepare(self) -> None:
        """Runs the baseline, where its output stands in for a reference."""

    def poison_what_is_overwritten(self) -> bool:
        """Learns from the baseline which elements of its outputs can start as poison."""

    def other_inputs(self) -> Mapping[str, bool]:
        """Names the further sets of inputs. True where the baseline must pass one first."""

    def use_inputs(self, name: str | None) -> bool:
        """Changes to a set of inputs, or with None back to the timing ones. False if it is void."""

    def check_device(self) -> None:
        """Runs trivial work. If that fails after a candidate did, the machine is at fault."""

    def load(self, candidate: Candidate) -> LoadedKernel: ...


class TimingInputsOnly:
    """Part of a `LoadedProblem` that has one set of inputs, and whose outputs are overwritten whole."""

    def poison_what_is_overwritten(self) -> bool:
        return True

    def other_inputs(self) -> Mapping[str, bool]:
        return {}

    def use_inputs(self, name: str | None) -> bool:
        return name is None


class Program(Protocol):
    """A workload as one backend builds it for one target."""

    @property
    def space(self) -> Space: ...

    @property
    def default(self) -> Config | None:
        """The baseline, with derived values. A compiler's own choice may lie outside the space."""

    @property
    def variant(self) -> str:
        """Tells apart builds of one kernel that the workload's problem does not."""

    @property
    def source_hash(self) -> str:
        """A hash of what all configs share: the source, the inputs and the expected outputs."""

    def plan_hash(self, config: Config) -> str:
        """A hash of all else that decides what a config builds and launches."""

    @property
    def compiler(self) -> str:
        """Name, version and flags."""

    @property
    def checked_against(self) -> str:
        """`reference`, `default` (the baseline's own output, which is weaker) or `recording`."""

    def recipe(self, config: Config) -> Recipe: ...

    def require_fit(self, device: Device) -> None:
        """Raises InputError if the problem is too large for the device or the host."""

    def problem_loader(self, cache: CacheMode) -> Callable[[Device], LoadedProblem]:
        """Makes the problem's data, and returns a function that opens a runner with them."""


class Backend(Protocol):
    @property
    def isolated(self) -> bool:
        """Whether building and running happen in child processes."""

    @property
    def cache_modes(self) -> tuple[CacheMode, ...]: ...

    def accepts(self, workload: Workload) -> bool: ...

    def builds_for(self, target: Target) -> bool: ...

    def devices(self) -> list[Device]:
        """Raises UnavailableError, with the cure, if there is none."""

    def passed_over(self) -> list[str]:
        """Why `devices` leaves out GPUs that are in this machine, each with the cure."""

    def program(self, workload: Workload, target: Target, device: Device | None) -> Program:
        """Cheap, and needs no compiler until `compiler` or a recipe is asked for."""


@runtime_checkable
class BuildsOnDevice(Protocol):
    """A backend whose compiler is part of the device's driver, and needs a context there."""

    def open_compiler(self, device: Device) -> None:
        """Makes this process's context. Raises MachineError if the device refuses."""


@runtime_checkable
class BringsDevice(Protocol):
    """A workload that was measured already, and so names its own device."""

    @property
    def device(self) -> Device: ...
