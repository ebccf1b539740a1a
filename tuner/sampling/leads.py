"""What a search knows before its first trial."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tiletune.sampling.prior import OtherShape, Prior
from tiletune.spaces.shapes import Shape


@dataclass(frozen=True, kw_only=True)
class Leads:
    """`starts` counts the configs that the user gave to be tried first.

    `limits` has the most of a resource that the device allows, by its name in a trial.
    `other_shapes` are this problem on this device at shapes other than `shape`, the most telling
    first. `priors` may come from any device.
    """

    priors: Sequence[Prior] = ()
    shape: Shape = ()
    other_shapes: Sequence[OtherShape] = ()
    starts: int = 0
    limits: Mapping[str, int] = field(default_factory=dict)


NO_LEADS = Leads()
