"""A workload: one problem to tune, whatever backend runs it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from tiletune.common.errors import InputError
from tiletune.spaces.buffers import Buffer as Buffer
from tiletune.spaces.config import Config, Value
from tiletune.spaces.config_data import ConfigData, Judge
from tiletune.spaces.other_inputs import OtherInputs
from tiletune.spaces.outcomes import Judged
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.space import Space
from tiletune.spaces.targets import Target
from tiletune.spaces.tensor_maps import TiledMap
from tiletune.spaces.verification import Case

Language = Literal["cuda", "hip", "opencl"]
# In a variant's name, this comes before the fixed scalars.
WITH_SCALARS = " with "


def without_scalars(variant: str) -> str:
    return variant.partition(WITH_SCALARS)[0]


@dataclass(frozen=True)
class Problem:
    """What identifies a workload in the database."""

    workload: str
    shape: Shape = ()
    dtype: str = ""
    options: Mapping[str, Value] = field(default_factory=dict)

    @property
    def family(self) -> tuple[object, ...]:
        """Equal for problems that differ only in their extents."""
        return self.workload, len(self.shape), self.dtype, frozenset(self.options.items())

    def __str__(self) -> str:
        options = [f"{name}={value}" for name, value in self.options.items()]
        return " ".join(
            filter(None, [self.workload, format_shape(self.shape), self.dtype, *options])
        )


class Workload:
    """All that generic code asks of a workload. A backend asks more of the kinds that it accepts.

    A subclass may replace a cached property with a plain attribute.
    """

    # The file that it was read from. Later commands read it again, to apply today's rules.
    origin: str = ""
    # A user's kernel may be out of reach at export time, so its rules are stored after tuning.
    is_users_kernel: bool = False
    # Its data is made in the device's process, so the tuner cannot tell what a shape would cost.
    makes_data_on_device: bool = False
    # Stored trials were held to an answer that has been given up, so their verdicts are void.
    has_new_answer: bool = False

    @cached_property
    def problem(self) -> Problem:
        raise NotImplementedError

    @cached_property
    def variant(self) -> str:
        """Tells apart builds of one kernel that share a `problem`, such as those for two dtypes."""
        return ""

    def has_variant(self, stored: str) -> bool:
        """A stored name need not say which scalars were passed. The trials' keys then tell."""
        return stored in (self.variant, without_scalars(self.variant))

    def is_stored_as(self, problem: Problem, variant: str) -> bool:
        """At whatever shape. Functions of one name differ in their `dtype` and `options`."""
        ours, theirs = ((e.dtype, dict(e.options)) for e in (self.problem, problem))
        return self.has_variant(variant) and (ours == theirs or not self.is_users_kernel)

    @cached_property
    def kernel_hash(self) -> str:
        """It changes when a user's source is edited, and is the same at every shape. Else empty.

        The variants that a JIT compiler specialises from one source share it.
        """
        return ""

    def files(self, *, with_source: bool) -> Sequence[Path]:
        """The files that a job reads, itself among them."""
        return ()

    @cached_property
    def checked_against(self) -> str:
        """`reference`, `recording`, `unchecked`, or `default` if that config's output is right."""
        return "reference"

    @cached_property
    def metrics(self) -> Mapping[str, Any]:
        """By name, the expressions or functions that give its metrics from a trial's time."""
        return {}

    @cached_property
    def named_values(self) -> Mapping[str, Any]:
        """What a metric may read besides parameters and measurements, such as the extents."""
        return {"problem_size": list(self.problem.shape)}

    @cached_property
    def extent_names(self) -> Sequence[str]:
        """What a rule calls each extent of the shape."""
        return [f"problem_size[{axis}]" for axis in range(len(self.problem.shape))]

    def with_any_default(self) -> "Workload":
        """The same, with the nearest legal default where the user's own is illegal."""
        return self

    def standalone_space(self) -> tuple[Space, Config | None] | None:
        """The space and its default, if the workload's file defines them without a target."""
        return None

    def preferred_settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Arguments of `tune` that the workload's file sets. Those `given` take precedence."""
        return {}

    def runnable(self) -> "Workload":
        """The workload to hand to a backend. A T1 file's kernel is not read before this call."""
        return self

    def reconsidered(self, trials: Sequence[Judged]) -> "Workload | None":
        """What to tune in its place, if these trials all failed, or cast doubt on their answer."""
        return None

    def unchecked(self) -> "Workload":
        """The same, with its outputs left unchecked."""
        if self.checked_against == "unchecked":
            return self
        raise InputError(
            f"{self.problem.workload} is not your own kernel, so it is always checked."
        )


@dataclass(frozen=True)
class LocalMemory:
    """An OpenCL `__local` pointer argument."""

    nbytes: int


LaunchArgument = str | np.generic | LocalMemory | TiledMap | None


@dataclass(frozen=True, kw_only=True)
class Launch:
    """`grid` counts workgroups in every language. A `str` argument names a buffer.

    `shared_bytes` is CUDA's and HIP's dynamic shared memory. `symbols` maps each `__constant__`
    variable to the buffer that fills it. None is a null pointer.
    """

    kernel: str
    grid: tuple[int, ...]
    workgroup: tuple[int, ...]
    arguments: tuple[LaunchArgument, ...]
    shared_bytes: int = 0
    symbols: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class KernelPlan:
    """All that a config decides: the `#define` lines above the source, and the launches.

    `notes` are text files that `compile` writes beside the source. `prelude` follows the
    defines, and `text` replaces the source's own, but must build the same code, since exports
    leave it out. `source` is given where each config has another. `argument_names` has a name for
    each argument of each launch.
    """

    defines: Mapping[str, Value]
    launches: tuple[Launch, ...]
    scratch: tuple[Buffer, ...] = ()
    notes: Mapping[str, str] = field(default_factory=dict)
    prelude: str = ""
    text: str | None = None
    source: "KernelSource | None" = None
    argument_names: tuple[tuple[str, ...], ...] = ()


class SourceFile(NamedTuple):
    """`sha256` is that of the file's bytes. Source that was given as text has no `path`."""

    name: str
    sha256: str
    path: Path | None = None


@dataclass(frozen=True, kw_only=True)
class KernelSource:
    """`headers` maps a name in an `#include` line to its text.

    `files` are what it was read from. `pre_includes` are the lines that stand for `-include`
    flags, and `text` has them already.
    """

    text: str
    filename: str = "kernel"
    headers: Mapping[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    files: tuple[SourceFile, ...] = ()
    pre_includes: str = ""


class KernelWorkload(Workload, ABC):
    """A workload that is built from CUDA, HIP or OpenCL source."""

    languages: tuple[Language, ...]

    @cached_property
    def case_hash(self) -> str:
        """For one problem, it changes with the inputs, expected outputs and their tolerance."""
        raise NotImplementedError

    @abstractmethod
    def source(self, language: Language) -> KernelSource | str:
        """The source itself, or the name of a kernel that ships with the backend."""

    @abstractmethod
    def space(self, target: Target, language: Language) -> Space: ...

    @abstractmethod
    def default(self, target: Target, language: Language) -> Mapping[str, Value]:
        """The config that a winner has to beat."""

    @abstractmethod
    def plan(self, config: Config, target: Target, language: Language) -> KernelPlan:
        """`config` is legal, and includes the hidden derived values."""

    @abstractmethod
    def buffers(self) -> tuple[Buffer, ...]:
        """Describes the arrays without making them, so that a problem too large is refused."""

    def shared_buffers(self) -> tuple[Buffer, ...]:
        """Those that `case` describes. Any others come with each config's data."""
        return self.buffers()

    def config_data(self, config: Config) -> ConfigData | None:
        return None

    def judge(self, default: Config) -> Judge | None:
        return None

    @abstractmethod
    def case(self) -> Case:
        """Makes the inputs and the expected outputs. Every call gives the same ones."""

    @abstractmethod
    def with_symbols(self, extents: tuple[Any, ...]) -> "KernelWorkload":
        """A copy with symbols in place of its shape. Raises UntraceableError if it cannot."""

    def universal_config(self, target: Target, language: Language) -> Config | None:
        """A config that is legal for every shape, if one is known."""
        return None

    def other_inputs(self, case: Case) -> Mapping[str, OtherInputs]:
        """Further sets of inputs, by name, on which finalists are checked."""
        return {}
