"""`compile_all`: the resources and the failures of a whole space."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from tiletune.api.inspection import load_inspected, program_for
from tiletune.backends.interface import Artifact, CandidateError, Program, Recipe
from tiletune.common.display import Listing, Tabular, keyed, text_table
from tiletune.common.errors import InputError, suggests_keywords
from tiletune.execution.executor import default_jobs
from tiletune.execution.parallel_builds import build_each
from tiletune.search.settings import Settings
from tiletune.spaces.config import Config, format_config
from tiletune.spaces.enumeration import LegalSet, enumerate_legal
from tiletune.spaces.outcomes import Status
from tiletune.spaces.workload import Problem
from tiletune.workloads.loading import Options, ShapeLike, WorkloadLike

# At a second or two each, more would take hours, which nobody should start by accident.
MAX_UNSAMPLED = 10_000
# Such as "error:", "ptxas fatal   :", "error #20:" and "ValueError:". A line that ends in a colon,
# as Triton's "CompilationError: at 2:25:" does, only introduces the cause.
_ERROR_LINE = re.compile(r"(?i)(error|fatal)( #[\w-]+)?\s*:.*[^:]$")
# Not a part of a name, nor a place in a source, as in k.cu(3) or k.hip:3:9, nor an error's number.
_FIGURE = re.compile(r"(?<![\w:#])(?<!\w\()(0x[0-9a-f]+|\d+(,\d{3})*)\b")


@dataclass(frozen=True, kw_only=True)
class BuiltConfig(Tabular):
    """`error` is the first error in `log`. Both are empty if the status is `ok`."""

    config: Config
    status: Status
    resources: dict[str, int]
    error: str = ""
    log: str = ""

    def _row(self) -> Mapping[str, object]:
        row = {"status": self.status, **self.resources, "config": format_config(self.config)}
        return row | ({"error": self.error} if self.error else {})

    def _records(self) -> list[dict[tuple[str, str], Any]]:
        outcome = keyed({"status": self.status, "error": self.error})
        return [outcome | keyed(self.config, "config") | keyed(self.resources, "resources")]


@dataclass(frozen=True, kw_only=True)
class CompiledSpace(Tabular):
    """`legal` counts the space's legal configs, and is an estimate unless `exact`."""

    problem: Problem
    target: str
    legal: int
    exact: bool
    builds: list[BuiltConfig]

    def __post_init__(self) -> None:
        object.__setattr__(self, "builds", Listing(self.builds))

    def _records(self) -> list[dict[tuple[str, str], Any]]:
        return [row for each in self.builds for row in each._records()]

    @property
    def failures(self) -> dict[str, list[BuiltConfig]]:
        """The configs that failed, by their first error. The most common error comes first.

        Errors that differ only in their figures make one group, under the first of them.
        """
        groups: dict[str, list[BuiltConfig]] = {}
        for each in self.builds:
            if each.status is not Status.OK:
                groups.setdefault(_FIGURE.sub("", each.error), []).append(each)
        return {each[0].error: each for each in sorted(groups.values(), key=len, reverse=True)}

    @property
    def summary(self) -> str:
        failed = sum(each.status is not Status.OK for each in self.builds)
        return (
            f"{self.problem} on {self.target}: {len(self.builds) - failed:,} built and {failed:,} "
            f"failed, of {'about ' * (not self.exact)}{self.legal:,} legal configs."
        )

    def __str__(self) -> str:
        causes = [(len(group), error) for error, group in self.failures.items()]
        tables = [str(self.builds), *[text_table(("configs", "error"), causes)] * bool(causes)]
        return "\n\n".join([self.summary, *tables])


@suggests_keywords
def compile_all(
    workload: WorkloadLike,
    *,
    sample: int | None = None,
    seed: int = 0,
    shape: ShapeLike | None = None,
    dtype: str | None = None,
    options: Options | None = None,
    target: str | None = None,
    backend: str = "auto",
    dispatch: str | int | None = None,
    iree_flags: Sequence[str] = (),
    jobs: int | None = None,
    timeout: float | str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> CompiledSpace:
    """Builds every legal config, or a seeded `sample` of them, and launches none.

        for each in tiletune.compile_all("matmul", target="sm_90", sample=100).builds:
            print(each.config, each.status, each.resources)

    `jobs` configs build at a time, each for at most `timeout`. The binaries stay in the cache,
    where `tune` finds them. `progress` gets the number of finished builds, and their total.

    Raises:
        InputError: With no `sample`, the space has over 10,000 legal configs.
        UnavailableError: The compiler is missing, or the machine is at fault.
    """
    settings = Settings(seed=seed, jobs=jobs, timeout=timeout)
    if sample is not None and not (isinstance(sample, Integral) and sample > 0):
        raise InputError(f"sample must be a whole number above 0, and is {sample!r}.")
    loaded = load_inspected(workload, shape, dtype, options, target, backend, dispatch, iree_flags)
    program, target_name = program_for(loaded, backend, target, wants="compiler")
    legal = enumerate_legal(program.space)
    configs = _chosen(legal, sample, seed)
    builds: dict[int, BuiltConfig] = {}
    recipes = map(program.recipe, configs)
    with closing(build_each(recipes, jobs or default_jobs(), settings.timeout_seconds)) as ended:
        for place, recipe, build in ended:
            builds[place] = _row(program, configs[place], recipe, build.outcome)
            if progress:
                progress(len(builds), len(configs))
    return CompiledSpace(
        problem=loaded.problem,
        target=target_name,
        legal=legal.count,
        exact=legal.exact,
        builds=[builds[place] for place in sorted(builds)],
    )


def _chosen(legal: LegalSet, sample: int | None, seed: int) -> list[Config]:
    legal.require_any()
    if sample is not None:
        return legal.sample(sample, seed=seed)
    if legal.count > MAX_UNSAMPLED or not legal.exact:
        cause = f"has {legal.count:,} legal configs, and at most {MAX_UNSAMPLED:,} are built whole"
        raise InputError(
            f"The space {cause if legal.exact else 'is too large to list'}. Build a sample of any "
            "size, as with --sample 200 or sample=200."
        )
    return list(map(legal.config, range(len(legal))))


def _row(
    program: Program, config: Config, recipe: Recipe, outcome: Artifact | CandidateError
) -> BuiltConfig:
    resources = dict(outcome.resources)
    try:
        if isinstance(outcome, CandidateError):
            raise outcome
        program.require_within_limits(recipe, outcome)
    except CandidateError as failure:
        error = first_error(failure.log) or failure.status.value
        return BuiltConfig(
            config=config, status=failure.status, resources=resources, error=error, log=failure.log
        )
    return BuiltConfig(config=config, status=Status.OK, resources=resources)


def first_error(log: str) -> str:
    """Warnings may come before it. A log that marks no error, as that of a crash, opens with it."""
    lines = [" ".join(line.split()) for line in log.splitlines() if line.strip()]
    return next(filter(_ERROR_LINE.search, lines), lines[0] if lines else "")
