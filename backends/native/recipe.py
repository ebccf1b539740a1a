"""One config of a CUDA, HIP or OpenCL kernel, ready to be built in any process."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from tiletune.backends.interface import Artifact
from tiletune.backends.native.control import build_control
from tiletune.backends.native.redefinitions import refusing_redefinitions
from tiletune.backends.native.toolchain import Toolchain
from tiletune.common.hashing import fingerprint
from tiletune.spaces.config_data import ConfigData
from tiletune.spaces.workload import KernelPlan, KernelSource, LaunchArgument


@dataclass(frozen=True)
class KernelRecipe:
    toolchain: Toolchain
    source: KernelSource
    plan: KernelPlan
    # The types of a user's arrays. The built-in kernels read theirs as raw words.
    dtypes: Mapping[str, np.dtype[Any]]
    data: ConfigData | None = None
    # The user's macros that the source has a #define for, as `refusing_redefinitions` takes them.
    contested: Mapping[str, str | None] = field(default_factory=dict)

    @cached_property
    def _launches(self) -> str:
        listed = [
            asdict(each) | {"arguments": list(map(_as_json, each.arguments))}
            for each in self.plan.launches
        ]
        return json.dumps(listed, indent=2, default=int)

    @cached_property
    def launch_key(self) -> str:
        return self._launches + (json.dumps(self.data.key) if self.data else "")

    @cached_property
    def key(self) -> str:
        return fingerprint(
            self.toolchain.description,
            asdict(self.source),
            self._launches,
            dict(self.plan.notes),
            repr(self.dtypes),
            *([dict(self.contested)] if self.contested else ()),
        )

    def build(self) -> Artifact:
        with refusing_redefinitions(self.source, self.contested) as source:
            artifact = self.toolchain.compile(source, self.plan.launches, self.dtypes)
        texts = {
            f"kernel.{self.toolchain.extension}": self.source.text,
            "launches.json": self._launches + "\n",
            **self.source.headers,
            **self.plan.notes,
        }
        encoded = {name: text.encode() for name, text in texts.items()}
        return replace(artifact, files={**encoded, **artifact.files})

    def check_compiler(self) -> None:
        build_control(self.toolchain)

    @property
    def fatal_flags(self) -> tuple[str, ...]:
        """LLVM ends the process at an option that it does not know, whatever the config."""
        return sum((pair for pair in pairwise(self.source.flags) if pair[0] == "-mllvm"), ())

    def check_flags(self) -> None:
        build_control(self.toolchain, self.fatal_flags)


def _as_json(argument: LaunchArgument) -> object:
    """A scalar that JSON has no number for, such as a struct or a NaN, is given by its bytes."""
    if argument is None or isinstance(argument, str):
        return argument
    if not isinstance(argument, np.generic):
        return asdict(argument)
    value = argument.item()
    if isinstance(value, int | float) and math.isfinite(value):
        return {"dtype": str(argument.dtype), "value": value}
    return {"dtype": str(argument.dtype), "bytes": argument.tobytes().hex()}
