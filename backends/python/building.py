"""A function's recipe. Building it compiles the Triton kernels that the function would launch."""

from dataclasses import dataclass

from tiletune.backends.interface import Artifact
from tiletune.backends.python.sending import Parcel
from tiletune.backends.python.workload import Subject
from tiletune.backends.triton.building import check_triton
from tiletune.common.hashing import canonical_json
from tiletune.spaces.config import Config
from tiletune.spaces.targets import Target


@dataclass(frozen=True)
class FunctionRecipe:
    """With no `parcel`, nothing is built ahead, and the function's first call compiles."""

    parcel: Parcel[Subject] | None
    config: Config
    target: Target

    @property
    def key(self) -> str:
        return ""

    @property
    def launch_key(self) -> str:
        return canonical_json(self.config)

    def build(self) -> Artifact:
        if self.parcel is None:
            return Artifact(files={}, binary_name=None)
        from tiletune.backends.python.dry_runs import compile_launches

        return compile_launches(self.parcel, self.config, self.target)

    def check_compiler(self) -> None:
        if self.parcel is not None:
            check_triton(self.target)
