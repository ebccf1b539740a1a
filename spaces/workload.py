"""A workload: one problem to tune, whatever backend runs it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

import numpy as np

from tiletune.spaces.config import Config, Value
from tiletune.spaces.other_inputs import OtherInputs
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.space import Space
from tiletune.spaces.targets import Target
from tiletune.spaces.verification import Case

Language = Literal["cuda", "opencl"]


@dataclass(frozen=True)
class Problem:
    """What identifies a workload in the database."""

    workload: str
    shape: Shape = ()
    dtype: str = ""
    options: Mapping[str, Value] = field(default_factory=dict)

    def __str__(self) -> str:
        options = [f"{name}={value}" for name, value in self.options.items()]
        return " ".join(
            filter(None, [self.workload, format_shape(self.shape), self.dtype, *options])
        )


class Workload(Protocol):
    """Each backend accepts the kinds of workload that it can build."""

    @property
    def problem(self) -> Problem: ...


@runtime_checkable
class StandaloneSpace(Protocol):
    """A workload whose file defines a space that holds with no target and no kernel."""

    def standalone_space(self) -> tuple[Space, Config | None]:
        """The space and its default."""


@dataclass(frozen=True)
class Buffer:
    """An array on the device.

    An `input` must stay as it is. An `output` is poisoned before the check. An `inout` buffer is
    reset to its first contents before every launch, and checked if the case expects something of
    it. A `scratch` buffer starts as garbage and is not checked.
    """

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    role: Literal["input", "output", "inout", "scratch"]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class LocalMemory:
    """An OpenCL `__local` pointer argument."""

    nbytes: int


@dataclass(frozen=True, kw_only=True)
class Launch:
    """`grid` counts workgroups in both languages. A `str` argument names a buffer.

    `shared_bytes` is CUDA's dynamic shared memory. `symbols` maps each of its `__constant__`
    variables to the buffer that fills it.
    """

    kernel: str
    grid: tuple[int, ...]
    workgroup: tuple[int, ...]
    arguments: tuple[str | np.generic | LocalMemory, ...]
    shared_bytes: int = 0
    symbols: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class KernelPlan:
    """All that a config decides: the `#define` lines above the source, and the launches.

    `notes` are text files that `compile` writes beside the source. `prelude` follows the
    defines, and `text` replaces the source's own.
    """

    defines: Mapping[str, Value]
    launches: tuple[Launch, ...]
    scratch: tuple[Buffer, ...] = ()
    notes: Mapping[str, str] = field(default_factory=dict)
    prelude: str = ""
    text: str | None = None


@dataclass(frozen=True, kw_only=True)
class KernelSource:
    """`headers` maps a name in an `#include` line to its text."""

    text: str
    filename: str = "kernel"
    headers: Mapping[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()


@runtime_checkable
class KernelWorkload(Protocol):
    """A workload that the CUDA and OpenCL backends build from kernel source."""

    @property
    def problem(self) -> Problem: ...

    @property
    def languages(self) -> tuple[Language, ...]: ...

    @property
    def variant(self) -> str:
        """Tells apart builds of one kernel that `problem` does not."""

    # Hidden from `isinstance`, which would compute it, and so make data that may not fit.
    if TYPE_CHECKING:

        @property
        def case_hash(self) -> str:
            """For one problem, changes with the inputs, expected outputs and their tolerance."""

    @property
    def checked_against(self) -> str:
        """`reference`, or `default` where the case has buffers that are only compared."""

    def source(self, language: Language) -> KernelSource | str:
        """The source itself, or the name of a kernel that ships with the backend."""

    def space(self, target: Target, language: Language) -> Space: ...

    def with_symbols(self, extents: tuple[Any, ...]) -> "KernelWorkload":
        """A copy whose `space` has rules over these symbols in place of the shape."""

    def universal_config(self, target: Target, language: Language) -> Config | None:
        """A config that is legal for every shape, if one is known."""

    def default(self, target: Target, language: Language) -> Mapping[str, Value]: ...

    def plan(self, config: Config, target: Target, language: Language) -> KernelPlan:
        """`config` is legal, and holds the hidden derived values too."""

    def buffers(self) -> tuple[Buffer, ...]:
        """Describes the arrays without making them, so that a problem too large is refused."""

    def case(self) -> Case:
        """Makes the inputs and the reference. Always gives the same ones."""

    def other_inputs(self, case: Case) -> Mapping[str, OtherInputs]:
        """The further sets of inputs that finalists meet, by name."""
