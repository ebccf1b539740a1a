"""What this backend asks of a workload, and what it sends to the device's process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from tiletune.backends.interface import Device
from tiletune.backends.python.sending import Parcel
from tiletune.spaces.config import Config
from tiletune.spaces.config_data import Judgement
from tiletune.spaces.dtypes import Array
from tiletune.spaces.shapes import Shape
from tiletune.spaces.space import Space
from tiletune.spaces.targets import Target
from tiletune.spaces.tolerance import Limit
from tiletune.spaces.workload import Workload

# What `verify`, a limit and a message call the value that a function returns.
RESULT = "result"


class FunctionJudge(Protocol):
    """A user's `verify`, and the rules that bound the error."""

    @property
    def verifies(self) -> bool: ...

    @property
    def bounds_error(self) -> bool: ...

    def __call__(
        self, values: Mapping[str, Any], outputs: Mapping[str, Array], exact: Mapping[str, Array]
    ) -> Judgement:
        """`values` are all that `verify` may name. `exact` has the reference's floats."""


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A function at one size, with the fields of `tiletune.Function`.

    `constants` are the named extents of the size.
    """

    fn: Callable[..., Any]
    baseline: Callable[..., Any] | None
    arguments: Any
    shape: Shape
    constants: Mapping[str, Any]
    parameters: Sequence[str]
    reference: Callable[..., Any] | None
    judge: FunctionJudge | None
    atol: Limit
    rtol: Limit
    precision: str | None
    outputs: Sequence[str]
    in_place: Sequence[str]
    scratch: Sequence[str]
    fixed_inputs: Sequence[str]
    cuda_graph: bool | None
    is_checked: bool

    @property
    def verifies(self) -> bool:
        return bool(self.judge and self.judge.verifies)

    @property
    def has_answer(self) -> bool:
        """Whether anything but the default config says what is right."""
        return bool(self.reference or self.verifies)


class PythonWorkload(Workload, ABC):
    """Nothing here makes an argument, or calls the function."""

    @cached_property
    def parcel(self) -> Parcel[Subject]:
        raise NotImplementedError

    @cached_property
    def source_hash(self) -> str:
        """It changes with the function, its arguments, its answer and the tolerance."""
        raise NotImplementedError

    @cached_property
    def compiler(self) -> str:
        """The libraries that the function uses, with their versions."""
        raise NotImplementedError

    @abstractmethod
    def space(self, target: Target) -> Space: ...

    @abstractmethod
    def default(self, target: Target) -> Config: ...

    def starts(self, target: Target, device: Device | None) -> Sequence[Config]:
        """Legal configs to try first."""
        return ()

    @abstractmethod
    def with_symbols(self, extents: tuple[Any, ...]) -> "PythonWorkload":
        """A copy with symbols in place of its shape. Raises UntraceableError if it cannot."""
