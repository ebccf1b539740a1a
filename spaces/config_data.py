"""Arrays and checks that differ from config to config."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from tiletune.spaces.buffers import Buffer
from tiletune.spaces.dtypes import Array
from tiletune.spaces.verification import Case


@dataclass(frozen=True, kw_only=True)
class OwnArrays:
    """Buffers that not all configs share. Configs whose `key` is equal do share them.

    `exact` has the reference's values of outputs whose error is measured.
    """

    key: str
    buffers: tuple[Buffer, ...]
    case: Case
    exact: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ConfigData:
    """`values` are the parameters and scalars that the judge reads."""

    own: OwnArrays | None = None
    values: Mapping[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> list[object]:
        return [self.own and self.own.key, {n: repr(v) for n, v in self.values.items()}]


@dataclass(frozen=True)
class Judgement:
    """`fault` says how the outputs are wrong, if they are."""

    fault: str | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)


class Judge(Protocol):
    """Checks outputs on the host, where comparing each element will not do. It is picklable."""

    def __call__(self, read: Callable[[str], Array], data: ConfigData) -> Judgement:
        """`read` gives an array by its name, as it is after the launch."""
