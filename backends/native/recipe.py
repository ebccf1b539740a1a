"""One config of a CUDA, HIP or OpenCL kernel, ready to be built in any process."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tiletune.backends.interface import Artifact
from tiletune.backends.native.control import build_control
from tiletune.backends.native.toolchain import Toolchain
from tiletune.common.hashing import fingerprint
from tiletune.spaces.config_data import ConfigData
from tiletune.spaces.workload import KernelPlan, KernelSource


@dataclass(frozen=True)
class KernelRecipe:
    toolchain: Toolchain
    source: KernelSource
    plan: KernelPlan
    # The types of a user's arrays. The built-in kernels read theirs as raw words.
    dtypes: Mapping[str, np.dtype[Any]]
    data: ConfigData | None = None

    @cached_property
    def _launches(self) -> str:
        return json.dumps([asdict(each) for each in self.plan.launches], indent=2, default=repr)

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
        )

    def build(self) -> Artifact:
        artifact = self.toolchain.compile(self.source, self.plan.launches, self.dtypes)
        texts = {
            f"kernel.{self.toolchain.extension}": self.source.text,
            "launches.json": self._launches + "\n",
            **self.source.headers,
            **self.plan.notes,
        }
        encoded = {name: text.encode() for name, text in texts.items()}
        return replace(artifact, files={**encoded, **artifact.files})

    def check_compiler(self) -> None:
        build_control(self.toolchain, self.source.flags)
