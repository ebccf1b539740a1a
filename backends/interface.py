"""All that generic code knows of a backend.

    Backend --program()--> Program --recipe()--> Recipe --build()--> Artifact
                              |                                         |
                              +--problem_loader()--> LoadedProblem --load()--> LoadedKernel

A `Program` stays in the tuner's process. Recipes, artifacts and the problem's loader are pickled to
child processes, which may be on other machines and may crash or hang.

A subclass may replace a cached property with a plain attribute.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol
from uuid import UUID

from tiletune.common.errors import InputError, UnavailableError
from tiletune.common.hashing import fingerprint
from tiletune.spaces.config import Config
from tiletune.spaces.outcomes import DeviceKind, Mismatch, Status
from tiletune.spaces.shapes import Shape
from tiletune.spaces.space import Space
from tiletune.spaces.symbols import UntraceableError
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import KernelPlan, Problem, Workload

CacheMode = Literal["cold", "warm", "recorded"]


class CandidateError(Exception):
    """The candidate is at fault, and the search goes on.

    After a `runtime_failed`, or where `corrupts` is set, the device's process is replaced.
    `mismatch` says how the outputs of a `wrong_result` are wrong, and `timeout_s` is the limit
    that a `timeout` ran out of. `resources` are those of a build that then broke a limit.
    """

    def __init__(
        self,
        status: Status,
        log: str,
        corrupts: bool = False,
        *,
        mismatch: Mismatch | None = None,
        timeout_s: float | None = None,
        resources: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(status, log, corrupts)
        self.resources = dict(resources or {})
        self.mismatch = mismatch
        self.timeout_s = timeout_s
        self.status = status
        self.log = log
        self.corrupts = corrupts

    def __str__(self) -> str:
        return f"{self.status}: {self.log}"

    def after(self, remark: str) -> "CandidateError":
        """The same failure, with a line before its log."""
        log = f"{remark}\n{self.log}"
        return CandidateError(
            self.status, log, self.corrupts, mismatch=self.mismatch, timeout_s=self.timeout_s
        )


def wrong_result(mismatch: Mismatch, *, corrupts: bool = False) -> CandidateError:
    return CandidateError(Status.WRONG_RESULT, str(mismatch), corrupts, mismatch=mismatch)


class PlainCheckError(CandidateError):
    """A `wrong_result` by the plain check, which stands unless `LoadedProblem.draw` excuses it."""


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
    # It runs source one program after another. Nothing is built, and one launch tells all.
    is_interpreter: bool = False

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
        """A hash of everything that decides the artifact, the compiler's version included.

        It is empty where the compiler keeps a cache of its own.
        """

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


class LoadedKernel(ABC):
    """A candidate on a device. Any exception but a TiletuneError counts as `runtime_failed`."""

    @abstractmethod
    def launch(self) -> float:
        """Runs once, from the problem's original inputs, and returns the milliseconds."""

    @abstractmethod
    def checked_launch(self) -> tuple[float, tuple[int, ...]]:
        """Poisons the outputs, runs once, and returns the milliseconds and the outputs' checksums.

        Raises CandidateError with `wrong_result` if an output is wrong.
        """

    def launch_repeatedly(self, count: int) -> None:
        """Keeps the device as busy as it can with this many launches, while its power is read."""
        for _ in range(count):
            self.launch()

    def verify(self) -> None:
        """A checked launch, plus any checks that are too slow for every launch."""
        self.checked_launch()

    def check_guards(self) -> None:
        """Raises CandidateError if a launch since the last check wrote outside its buffers."""

    def outputs(self) -> Mapping[str, Any]:
        """The arrays that the last launch wrote, by name."""
        raise UnavailableError(f"{type(self).__name__} cannot return its outputs.")

    def resources(self) -> Mapping[str, int]:
        """What only the driver reports, such as shared memory. Stored with the artifact's own."""
        return {}

    def metrics(self) -> Mapping[str, float]:
        """Anything besides time that the launches so far have measured. Stored with the trial."""
        return {}


@dataclass(frozen=True)
class Rehearsal:
    """A step that may take as long as `launches` launches, and `seconds` more."""

    name: str
    launches: int = 1
    seconds: float = 0.0


# Learns which of the outputs' elements can start as poison.
POISON_REHEARSAL = Rehearsal("poison", launches=3, seconds=30.0)


class LoadedProblem(ABC):
    """One problem's data on a device. The defaults suit a problem with one set of inputs."""

    @abstractmethod
    def load(self, candidate: Candidate) -> LoadedKernel: ...

    def prepare(self) -> None:
        """Runs the default config, if its output stands in for a reference."""

    def rehearse(self, fatal: Collection[str]) -> Iterator[Rehearsal]:
        """Learns what it needs from runs of the baseline, after `prepare` in each new process.

        It yields before each step. One that crashes or hangs is named in `fatal` the next time.
        """
        return iter(())

    def close(self) -> None:
        """Frees the device's memory, in a process that stays for another problem."""

    def check_device(self) -> None:
        """Runs trivial work. If that fails after a candidate did, the machine is at fault."""

    def copy_bandwidth(self, device: Device) -> float | None:
        """The GB/s that a large copy within the device reads and writes. None if not known."""
        return None

    def draw(self) -> bool:
        """After a PlainCheckError: runs the default config on moved inputs, for the tolerance."""
        return True

    def judge_again(self) -> None:
        """Raises CandidateError if the output that failed the plain check is still wrong.

        It follows `draw`, even one that crashed. That check must not fail in the plain way again.
        """

    def other_inputs(self) -> Mapping[str, bool]:
        """Names the further sets of inputs. True marks one that may not suit the kernel."""
        return {}

    def timed_parts(self) -> Sequence[str]:
        """Where a launch is timed on several sets of inputs, their names for `use_inputs`.

        A config that is slower than the default on any of them cannot win.
        """
        return ()

    def use_inputs(self, name: str | None) -> bool:
        """Switches to a set of inputs, or with None to the timing inputs. False if it is unfit."""
        return name is None

    def needs_witness(self, name: str) -> bool:
        """Whether this set counts only once some config has passed it, and none has so far."""
        return False

    def witness(self, name: str, kernel: LoadedKernel | None) -> None:
        """Tries a kernel, or else the default, on such a set. Raises CandidateError if it fails."""

    def skipped_inputs(self) -> Mapping[str, str]:
        """For the user: why `use_inputs` has refused each set that it has."""
        return {}

    def unchecked(self) -> str:
        """Why no set of inputs so far could tell a right answer from a wrong one, if none could."""
        return ""


ProblemLoader = Callable[[Device], LoadedProblem]


class Program(ABC):
    """A workload as one backend builds it for one target."""

    # For kernel source: a method that gives the macros and launches that an export carries, from a
    # config with its derived values.
    launch_plan: Callable[[Config], KernelPlan | None] | None = None

    def _undefined(self, member: str) -> UnavailableError:
        return UnavailableError(f"The program {type(self).__name__} must define `{member}`.")

    @cached_property
    def space(self) -> Space:
        raise self._undefined("space")

    @cached_property
    def default(self) -> Config | None:
        """The baseline, with its derived values. It may be COMPILERS_CHOICE, outside the space."""
        raise self._undefined("default")

    @cached_property
    def source_hash(self) -> str:
        """A hash of what all configs share: the source, the inputs and the expected outputs."""
        raise self._undefined("source_hash")

    @cached_property
    def compiler(self) -> str:
        """The compiler's name, version and flags. Results are measured again when this changes."""
        raise self._undefined("compiler")

    @cached_property
    def universal_config(self) -> Config | None:
        """A config that is legal for every shape, if one is known."""
        return None

    @cached_property
    def fallback_config(self) -> Config | None:
        """What an exported selector tries last, when no tuned config is legal for a shape."""
        return None

    @cached_property
    def starts(self) -> Sequence[Config]:
        """Legal configs that the workload itself wants tried first, whatever the budget."""
        return ()

    @cached_property
    def offered(self) -> Sequence[str]:
        """Names what the user offers to the search. A run stores it, to tell later what is new."""
        return ()

    @cached_property
    def metric_names(self) -> Collection[str]:
        """What `LoadedKernel.metrics` gives, which an objective or another metric may read."""
        return ()

    @cached_property
    def flags(self) -> tuple[str, ...]:
        """The compiler flags that go with `launch_plan`."""
        return ()

    @abstractmethod
    def recipe(self, config: Config) -> Recipe: ...

    @abstractmethod
    def plan_hash(self, config: Config) -> str:
        """A hash of whatever `source_hash` leaves out of a config's build and launch."""

    @abstractmethod
    def problem_loader(self, cache: CacheMode) -> ProblemLoader:
        """Makes the problem's data, and returns a function that puts them on a device."""

    def require_fit(self, device: Device) -> None:
        """Raises InputError if the problem is too large for the device or the host."""

    def require_within_limits(self, recipe: Recipe, artifact: Artifact) -> None:
        """Raises CandidateError if a build shows that the target could not launch it."""

    def spelled(self, config: Config) -> str:
        """For a compiler that makes choices of its own: a config in that compiler's syntax."""
        return ""

    def recorded_costs(self, config: Config) -> tuple[float | None, float | None] | None:
        """For a backend that replays: the milliseconds that its build and its timing once took."""
        return None

    def with_symbols(self, extents: tuple[Any, ...]) -> "Program":
        """A copy with symbols in place of the shape, whose rules become an export's conditions.

        Without it, an export serves a config only at the shapes where it was verified.
        """
        raise UntraceableError


class Backend(ABC):
    """Builds configs, and lists the devices that can run them."""

    # `auto` considers the backends above 0 that accept a workload, the highest first, and takes
    # the first GPU that they offer. It turns to the other backends only if none of those accepts.
    priority: int = 0
    # The last is the default on a CPU.
    cache_modes: tuple[CacheMode, ...] = ("warm",)
    # The suffixes of the files that `read` takes.
    suffixes: tuple[str, ...] = ()
    # The Python packages whose versions decide which compiler a machine has.
    compiler_packages: tuple[str, ...] = ()
    # Modules that are slow to import. A runner imports them while the first config builds,
    # and a process that has them stays a while for the next problem.
    runner_modules: tuple[str, ...] = ()
    # Where a backend before it accepts the workload too, `auto` asks it only if that one has no
    # device, and says what it needs only if `passed_over` finds a GPU.
    is_second_choice: bool = False
    # A launch is a call of the user's Python. The first one compiles, and any may end its process.
    calls_users_code: bool = False
    # For a compiler that is part of the driver: a method that makes this process's context on a
    # device, or raises MachineError if that is refused.
    open_compiler: Callable[[Device], object] | None = None
    # For files whose problems are named by their contents, as a model's dispatches are: a method
    # that gives a file's workloads as a stored problem was read.
    read_again: Callable[[Path, Problem, Target], Sequence[Workload]] | None = None

    @abstractmethod
    def accepts(self, workload: Workload) -> bool: ...

    @abstractmethod
    def devices(self) -> list[Device]:
        """Runs in a child process. Raises UnavailableError, with the cure, if there is none."""

    @abstractmethod
    def program(self, workload: Workload, target: Target, device: Device | None) -> Program:
        """Must be cheap, and need no compiler until `compiler` or a recipe is asked for."""

    def device_lister(self, workload: Workload) -> Callable[[], list[Device]] | None:
        """Where a workload can use only some devices: what a child calls in place of `devices`."""
        return None

    def runner_environment(self, device: Device) -> Mapping[str, str]:
        """The variables to set for the process that launches on a device."""
        return {}

    def advice_on_refusal(self, workload: Workload) -> str:
        """For a workload that it does not accept, where naming those that do would mislead."""
        return ""

    def builds_for(self, target: Target) -> bool:
        return True

    def passed_over(self) -> list[str]:
        """Why `devices` leaves out GPUs that are in this machine, each with the cure."""
        return []

    def recorded_device(self, workload: Workload) -> Device | None:
        """The device that a recording was made on. It stands in for those of this machine."""
        return None

    def read(self, path: Path, shape: Shape | None) -> Sequence[Workload]:
        """The workloads in a file: all of them, or those of one shape."""
        raise InputError(f"This backend reads no files, such as {path}.")

    def system_versions(self) -> Mapping[str, str]:
        """Of the compilers here that are no Python packages. `compiler_version` gets these too."""
        return {}

    def compiler_version(self, versions: Mapping[str, str]) -> object:
        """Equal for machines that build alike, given the versions of their installed packages."""
        return [versions.get(name) for name in self.compiler_packages]
