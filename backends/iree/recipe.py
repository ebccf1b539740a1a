"""Builds one config, and proves from the IR that the compiler used it."""

from dataclasses import dataclass
from functools import cached_property

from tiletune.backends.interface import Artifact
from tiletune.backends.iree.compiler import (
    BINARY_NAME,
    INPUT_NAME,
    SPEC_NAME,
    TIMEOUT_SECONDS,
    compile_module,
)
from tiletune.backends.iree.readback import read_dispatches, require_applied
from tiletune.backends.iree.spec import TARGET_LABEL, SpecEntry, render_spec
from tiletune.common.hashing import fingerprint
from tiletune.spaces.targets import Target

TRIVIAL_MODULE = """
func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {
  %y = arith.addf %x, %x : tensor<64xf32>
  return %y : tensor<64xf32>
}
"""


@dataclass(frozen=True, kw_only=True)
class IreeRecipe:
    """With no entries, the compiler makes its own choices.

    With `repeats` above 1, one call of the module runs each dispatch that often. `kept` is the
    user's own spec, as `render_spec` takes it. A `module` of bytes is a whole model's file.
    A `whole_spec` is used as it is, in place of entries.
    """

    module: str | bytes
    target: Target
    compiler: str
    entries: tuple[SpecEntry, ...] = ()
    flags: tuple[str, ...] = ()
    repeats: int = 1
    kept: str = ""
    whole_spec: str = ""

    @property
    def _spec(self) -> str | None:
        if self.whole_spec:
            return self.whole_spec
        header = [TARGET_LABEL + self.target.name]
        return render_spec(self.entries, header, self.kept) if self.entries or self.kept else None

    @cached_property
    def key(self) -> str:
        return fingerprint(self.module, self.compiler, self._spec, self.flags, self.repeats)

    @property
    def launch_key(self) -> str:
        return f"repeats={self.repeats}"

    def build(self, *, timeout: float = TIMEOUT_SECONDS) -> Artifact:
        module, spec, flags = self.module, self._spec, list(self.flags)
        if self.repeats > 1:
            flags.append(f"--iree-hal-benchmark-dispatch-repeat-count={self.repeats}")
        result = compile_module(
            module,
            self.target,
            spec=spec,
            flags=flags,
            threads=isinstance(module, bytes),
            timeout=timeout,
        )
        require_applied(self.entries, read_dispatches(result.configured))
        # A model's weights are in its binary, and would fill the cache twice.
        files = {INPUT_NAME: module.encode()} if isinstance(module, str) else {}
        files[BINARY_NAME] = result.binary
        if spec:
            files[SPEC_NAME] = spec.encode()
        return Artifact(files=files, binary_name=BINARY_NAME, log=result.log)

    def check_compiler(self) -> None:
        compile_module(TRIVIAL_MODULE, self.target)
