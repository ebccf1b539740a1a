"""What a related run measured."""

from collections.abc import Sequence
from dataclasses import dataclass

from tiletune.spaces.config import Config


@dataclass(frozen=True)
class Prior:
    """One related run. A time of None is a failure.

    Its configs may be illegal in the space at hand, or have other values or other parameters.
    """

    configs: Sequence[Config]
    times_ms: Sequence[float | None]
