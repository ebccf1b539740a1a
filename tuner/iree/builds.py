"""Builds a whole model under different flags and specs, and runs the builds on a device."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from tiletune.backends.interface import Artifact, Candidate, CandidateError
from tiletune.backends.iree.compiler import BINARY_NAME, compile_module, describe_build
from tiletune.backends.iree.loaded import IreeProblem
from tiletune.backends.iree.readback import read_dispatches, require_applied
from tiletune.backends.iree.recipe import IreeRecipe
from tiletune.backends.iree.spec import SpecEntry, render_spec
from tiletune.backends.memory import require_fit
from tiletune.common.hashing import fingerprint
from tiletune.execution.artifact_cache import ArtifactCache
from tiletune.execution.executor import DeviceGroup, Executor
from tiletune.iree.runs import ModelRun


@dataclass(frozen=True, kw_only=True)
class ModelBuilder:
    """`flags` and `kept`, which is a spec's sequences, are the user's, and make the default."""

    source: bytes
    flags: tuple[str, ...]
    kept: str
    parameters: Sequence[tuple[str, str]]
    devices: DeviceGroup
    timeout: float | None

    @cached_property
    def source_hash(self) -> str:
        return fingerprint(self.source)

    @cached_property
    def default(self) -> Candidate | CandidateError:
        return self.build(self.flags)

    def build(
        self, flags: Sequence[str], entries: Sequence[SpecEntry] = ()
    ) -> Candidate | CandidateError:
        target = self.devices.device.target
        spec = render_spec(entries, kept=self.kept) if entries or self.kept else None
        compiler = describe_build(target, flags)
        cache, key = ArtifactCache(), fingerprint(self.source_hash, compiler, spec)
        if (artifact := cache.load(key)) is None:
            try:
                result = compile_module(self.source, target, spec=spec, flags=flags, threads=True)
                require_applied(entries, read_dispatches(result.configured))
            except CandidateError as error:
                return error
            artifact = Artifact(files={BINARY_NAME: result.binary}, binary_name=BINARY_NAME)
            cache.store(key, artifact)
        # A candidate is sent to the device's process, which has no use for the source.
        return Candidate(IreeRecipe(module="", target=target, compiler=compiler), artifact)

    @contextlib.contextmanager
    def executor(self, runs: Sequence[ModelRun]) -> Iterator[Executor]:
        """Its launches make all of these runs. Raises InputError if the default cannot."""
        calls = [call for run in runs for call in run.calls]
        buffers = [each for call in calls for each in call.signature.buffers]
        require_fit(buffers, self.devices.device)
        default = self.default
        baseline = default.artifact.binary if isinstance(default, Candidate) else b""
        load = partial(
            IreeProblem,
            calls,
            baseline=baseline,
            parameters=self.parameters,
        )
        with contextlib.closing(self.devices.open_executor(load, self.timeout)) as executor:
            yield executor

    def runnable(self, runs: Sequence[ModelRun]) -> list[ModelRun]:
        """Marks each run as not run if the default build, which is its reference, has failed."""
        if isinstance(self.default, Candidate):
            return list(runs)
        reason = f"the default build fails. {self.default}"
        return [replace(each, calls=(), not_run=each.not_run or reason) for each in runs]
