"""An MLIR module with one root op to tune."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property, partial

from tiletune.backends.interface import (
    CacheMode,
    CandidateError,
    Device,
    ProblemLoader,
    Program,
)
from tiletune.backends.iree.calls import FunctionCall, FunctionSignature
from tiletune.backends.iree.compiler import compile_module, describe_build
from tiletune.backends.iree.guards import Form, lone_root_guard
from tiletune.backends.iree.loaded import IreeProblem
from tiletune.backends.iree.readback import Dispatch, read_dispatches
from tiletune.backends.iree.recipe import IreeRecipe
from tiletune.backends.iree.spec import INSERT_BATCH_PASS, MARKER, Placement, SpecEntry, render_spec
from tiletune.backends.memory import require_fit
from tiletune.common.errors import InputError, UnavailableError
from tiletune.common.hashing import fingerprint
from tiletune.spaces.config import COMPILERS_CHOICE, Config, is_compilers_choice
from tiletune.spaces.iree import tuning_for
from tiletune.spaces.iree.attributes import CompilationInfo, Tuning
from tiletune.spaces.iree.root_ops import ConvolutionRoot, RootOp
from tiletune.spaces.space import Space
from tiletune.spaces.targets import Target
from tiletune.spaces.verification import Case


@dataclass(frozen=True, kw_only=True)
class IreeProgram(Program):
    """`matcher` is as in `SpecEntry`, and `repeats` as in `IreeRecipe`.

    `case_hash` changes whenever `case` would give this module other test data. `other_calls` are
    the module's further functions. With `forms`, an entry applies only to dispatches of these
    forms, and without them to any in which the root has only elementwise ops beside it.
    """

    module: str
    root: RootOp
    matcher: str
    signature: FunctionSignature
    case: Callable[[], Case]
    case_hash: str
    target: Target
    flags: tuple[str, ...] = ()
    repeats: int = 1
    forms: tuple[Form, ...] = ()
    other_calls: Callable[[], Sequence[FunctionCall]] = tuple
    gains_batch_loop: bool = False

    universal_config = fallback_config = COMPILERS_CHOICE

    @cached_property
    def _tuning(self) -> Tuning:
        return tuning_for(self.root, self.target)

    @cached_property
    def space(self) -> Space:
        return self._tuning.space

    @cached_property
    def default(self) -> Config:
        """The compiler's own choice, with its pipeline and workgroup size if they can be read."""
        return (self._by_default.summary if self._by_default else {}) | COMPILERS_CHOICE

    @cached_property
    def _by_default(self) -> Dispatch | None:
        """The root's dispatch as the compiler configures it, with the root marked."""
        probe = self._entry(None)
        try:
            spec = render_spec([probe])
            result = compile_module(
                self.module, self.target, spec=spec, flags=self.flags, configure_only=True
            )
        except (UnavailableError, CandidateError):
            # Building this config reports the failure, where it is stored with its log.
            return None
        return next((e for e in read_dispatches(result.configured) if e.is_matched_by(probe)), None)

    def spelled(self, config: Config) -> str:
        if not is_compilers_choice(config):
            return "\n".join(filter(None, astuple(self._info(config))))
        if not self._by_default:
            return ""
        signature, *lines = self._by_default.text.splitlines()
        marked = "".join(each for each in lines if MARKER in each)
        found = _attribute(marked, "lowering_config"), _attribute(signature, "translation_info")
        return "\n".join(filter(None, found))

    def _info(self, config: Config) -> CompilationInfo:
        return self._tuning.compilation_info(self.space.complete(config, hidden=True))

    @cached_property
    def source_hash(self) -> str:
        return fingerprint(self.module, self.repeats, self.case_hash)

    def plan_hash(self, config: Config) -> str:
        if is_compilers_choice(config):
            return ""
        values = self.space.complete(config, hidden=True)
        fused = [each.fused for each in self._placements(values) if each.fused]
        return fingerprint(astuple(self._info(config)), self.matcher, self.early_passes, *fused)

    @cached_property
    def compiler(self) -> str:
        return describe_build(self.target, self.flags)

    def spec_entry(self, config: Config) -> SpecEntry:
        """Refuses an illegal config, which the compiler might accept, crash on or hang on."""
        if is_compilers_choice(config):
            raise InputError("The compiler's own choice needs no entry in a spec.")
        if missing := [e for e in self.space.names if e not in {**self.space.implied, **config}]:
            raise InputError(f"The config lacks {', '.join(missing)}.")
        if broken := self.space.violations(config):
            raise InputError(f"The config breaks the rule {broken[0].name}: {broken[0].reason}")
        return self._entry(self.space.complete(config, hidden=True))

    def _entry(self, values: Config | None) -> SpecEntry:
        """With no values, the entry only marks the root."""
        root = self.root
        problem = f"{root.kind}_{root.extents_text.replace('?', 'D')}_{root.input_dtype}"
        digest = fingerprint(self.matcher, *(each.guard for each in self.forms))
        return SpecEntry(
            name=f"{problem}_{digest[:8]}",
            matcher=self.matcher,
            placements=self._placements(values),
            info=self._tuning.compilation_info(values) if values else None,
            early_passes=self.early_passes,
        )

    def _placements(self, values: Config | None) -> tuple[Placement, ...]:
        if not self.forms:
            return (Placement(guard=lone_root_guard(self.root)),)
        return tuple(
            Placement(
                guard=form.guard,
                handles=form.handles,
                root=f"%op{form.root}",
                fused=self._fused_configs(form, values) if values else (),
            )
            for form in self.forms
        )

    def _fused_configs(self, form: Form, values: Config) -> tuple[tuple[str, str], ...]:
        others = {place: op for place, op in enumerate(form.fused) if place != form.root}
        # A fill that has no other op beside it is tiled with the root.
        if all(op.is_fill for op in others.values()):
            return ()
        configs = ((place, self._tuning.fused_config(values, op)) for place, op in others.items())
        return tuple((f"%op{place}", config) for place, config in configs if config)

    @property
    def early_passes(self) -> tuple[str, ...]:
        """Passes that the spec must run before it matches.

        For the CPU, the compiler rebuilds a convolution with a batch of 1 after it has applied the
        spec, which drops the config. Running that pass first avoids this.
        """
        root = self.root
        is_one_image = (
            isinstance(root, ConvolutionRoot) and root.batch == (0,) and root.sizes[0] == 1
        )
        is_rebuilt = self.gains_batch_loop or (is_one_image and self.target.family == "cpu")
        return (*root.early_passes, *([INSERT_BATCH_PASS] if is_rebuilt else []))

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
        calls = [FunctionCall(self.signature, case, "sizes1"), *self.other_calls()]
        return partial(IreeProblem, calls, baseline=baseline)


def _attribute(line: str, name: str) -> str:
    """The value of an attribute of the form `#dialect.name<...>`, whose brackets nest."""
    text = line.partition(f"{name} = #")[2]
    depths = itertools.accumulate({"<": 1, ">": -1}.get(each, 0) for each in text)
    ends = (n for n, depth in enumerate(depths) if not depth and text[n] == ">")
    return text and "#" + text[: next(ends, len(text)) + 1]
