"""What a user should know about a model before its tuning takes their time."""

import shlex

from tiletune.backends.iree.flags import flag_choices
from tiletune.backends.iree.model.dispatches import DispatchGroup
from tiletune.backends.iree.model.reading import Model
from tiletune.spaces.iree.root_ops import ConvolutionRoot

# The share of a model's arithmetic from which its convolutions' layout is worth a flag.
_WORTH_A_FLAG = 1 / 4


def flag_advice(model: Model) -> str | None:
    """A spec tiles a dispatch as it is laid out, and only a flag changes the layout."""
    lowered = model.lowered
    flags = flag_choices(lowered.target, lowered.flags, has_convolutions=True).get("channels last")
    works = [(each, each.calls * each.root.iterations) for each in model.groups]
    share = sum(work for each, work in works if _is_channels_first(each)) / sum(w for _, w in works)
    if share < _WORTH_A_FLAG:
        return None
    one = f", or give --iree-flag {shlex.quote(flags[0])}" if flags else "."
    return (
        f"Channels-first convolutions do {share:.0%} of this model's arithmetic, and no spec "
        "changes their layout. A flag is likely to gain more than the spec: add "
        f"--search-flags{one}"
    )


def _is_channels_first(group: DispatchGroup) -> bool:
    root = group.root
    if not (isinstance(root, ConvolutionRoot) and root.image):
        return False
    return root.output_channel[-1] < root.image[0]


def quantization_advice(model: Model) -> str | None:
    """For a model that comes without expected outputs."""
    if not model.lowered.quantizes:
        return None
    return (
        "This model quantises its activations, so a right config that rounds differently can move "
        "its outputs, and is then left out. Give --expected-output to allow what the default "
        "build is off itself."
    )
