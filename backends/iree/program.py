"""An MLIR module with one root op to tune."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import cached_property, partial

from tiletune.backends.interface import (
    CacheMode,
    CandidateError,
    Device,
    ProblemLoader,
    Program,
)
from tiletune.backends.iree.compiler import compile_module, describe_compiler, target_flags
from tiletune.backends.iree.host import host_cpu_identity
from tiletune.backends.iree.loaded import IreeProblem, Signature
from tiletune.backends.iree.readback import read_dispatches
from tiletune.backends.iree.recipe import IreeRecipe
from tiletune.backends.iree.spec import SpecEntry, render_spec
from tiletune.backends.memory import require_fit
from tiletune.common.errors import InputError, UnavailableError
from tiletune.common.hashing import fingerprint
from tiletune.spaces.config import COMPILERS_CHOICE, Config, is_compilers_choice
from tiletune.spaces.iree import tuning_for
from tiletune.spaces.iree.attributes import CompilationInfo, Tuning
from tiletune.spaces.iree.root_ops import ConvolutionRoot, RootOp
from tiletune.spaces.shapes import format_shape
from tiletune.spaces.space import Space
from tiletune.spaces.targets import Target
from tiletune.spaces.verification import Case

_INSERT_BATCH_PASS = "iree-codegen-insert-batch-dim-for-batchless-conv"


@dataclass(frozen=True, kw_only=True)
class IreeProgram(Program):
    """`matcher` is as in `SpecEntry`, and `repeats` as in `IreeRecipe`.

    `case_hash` changes whenever `case` would give this module other test data.
    """

    module: str
    root: RootOp
    matcher: str
    signature: Signature
    case: Callable[[], Case]
    case_hash: str
    target: Target
    flags: tuple[str, ...] = ()
    repeats: int = 1

    @cached_property
    def _tuning(self) -> Tuning:
        return tuning_for(self.root, self.target)

    @cached_property
    def space(self) -> Space:
        return self._tuning.space

    @cached_property
    def default(self) -> Config:
        """The compiler's own choice, with its pipeline and workgroup size if they can be read."""
        probe = self._entry(None)
        try:
            spec = render_spec([probe])
            result = compile_module(
                self.module, self.target, spec=spec, flags=self.flags, configure_only=True
            )
        except (UnavailableError, CandidateError):
            # Building this config reports the failure, where it is stored with its log.
            return dict(COMPILERS_CHOICE)
        matched = (each for each in read_dispatches(result.configured) if each.is_matched_by(probe))
        return next((dispatch.summary for dispatch in matched), {}) | COMPILERS_CHOICE

    @cached_property
    def universal_config(self) -> Config:
        return COMPILERS_CHOICE

    @cached_property
    def fallback_config(self) -> Config:
        return COMPILERS_CHOICE

    @cached_property
    def source_hash(self) -> str:
        return fingerprint(self.module, self.repeats, self.case_hash)

    def plan_hash(self, config: Config) -> str:
        if is_compilers_choice(config):
            return ""
        info = self._tuning.compilation_info(self.space.complete(config, hidden=True))
        return fingerprint(astuple(info), self.matcher, self._early_passes)

    @cached_property
    def compiler(self) -> str:
        host = [f"(host: {host_cpu_identity()})"] if self.target.family == "cpu" else []
        return " ".join([describe_compiler(), *target_flags(self.target), *self.flags, *host])

    def spec_entry(self, config: Config) -> SpecEntry:
        """Refuses an illegal config, which the compiler might accept, crash on or hang on."""
        if is_compilers_choice(config):
            raise InputError("The compiler's own choice needs no entry in a spec.")
        if missing := [name for name in self.space.names if name not in config]:
            raise InputError(f"The config lacks {', '.join(missing)}.")
        if broken := self.space.violations(config):
            raise InputError(f"The config breaks the rule {broken[0].name}: {broken[0].reason}")
        return self._entry(self._tuning.compilation_info(self.space.complete(config, hidden=True)))

    def _entry(self, info: CompilationInfo | None) -> SpecEntry:
        kind = type(self.root).__name__.removesuffix("Root").lower()
        problem = f"{kind}_{format_shape(self.root.sizes)}_{self.root.input_dtype}"
        name = f"{problem}_{fingerprint(self.matcher)[:8]}"
        return SpecEntry(
            name=name, matcher=self.matcher, info=info, early_passes=self._early_passes
        )

    @property
    def _early_passes(self) -> tuple[str, ...]:
        """Passes that the spec must run before it matches.

        For the CPU, the compiler rebuilds a convolution with a batch of 1 after it has applied the
        spec, which drops the config. Running that pass first avoids this.
        """
        root = self.root
        is_one_image = (
            isinstance(root, ConvolutionRoot) and root.batch == (0,) and root.sizes[0] == 1
        )
        return (_INSERT_BATCH_PASS,) if is_one_image and self.target.family == "cpu" else ()

    def recipe(self, config: Config) -> IreeRecipe:
        return IreeRecipe(
            module=self.module,
            target=self.target,
            compiler=self.compiler,
            entries=() if is_compilers_choice(config) else (self.spec_entry(config),),
            flags=self.flags,
            repeats=self.repeats,
        )

    def require_fit(self, device: Device) -> None:
        require_fit(self.signature.buffers, device)

    def problem_loader(self, cache: CacheMode) -> ProblemLoader:
        if cache != "warm":
            raise InputError(
                "The iree backend times with a warm cache only: its runtime cannot flush one "
                "between dispatches."
            )
        case = self.case()
        baseline = self.recipe(COMPILERS_CHOICE).build().binary if case.compared else b""
        return partial(IreeProblem, self.signature, case, baseline=baseline)
