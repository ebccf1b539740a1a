"""With no reference, a kernel's default config is the baseline until the trials show it wrong."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tiletune.spaces.config import Config, format_config
from tiletune.spaces.outcomes import Judged, Mismatch, Status

log = logging.getLogger("tiletune")

_AGAINST_BASELINE = ("baseline_fails", "baseline_idle")
_ALIKE = 0.01


@dataclass(frozen=True)
class Objection:
    """`count` configs, such as `config`, have the same numbers where the default has none.

    `passed` configs, the default among them, have none there.
    """

    config: Config
    mismatch: Mismatch
    count: int
    passed: int

    @property
    def is_decisive(self) -> bool:
        """A border may be meant to stay and an infinity may be a mask, so those take a majority."""
        mismatch = self.mismatch
        is_nan = mismatch.evidence == "baseline_fails" and math.isnan(mismatch.wanted or 0)
        return is_nan or self.count > self.passed

    def __str__(self) -> str:
        fault = "unwritten" if self.mismatch.evidence == "baseline_idle" else "NaN or infinite"
        return (
            f"The default config leaves {self.mismatch.count:,} of the {self.mismatch.total:,} "
            f"elements of {self.mismatch.output!r} {fault}, where {self.count} of the "
            f"{self.count + self.passed} configs that otherwise agree have numbers."
        )


def objection_to_default(trials: Sequence[Judged]) -> Objection | None:
    wrong = ((each.config, each.mismatch) for each in trials if each.mismatch)
    found = [(config, each) for config, each in wrong if each.evidence in _AGAINST_BASELINE]
    if not found:
        return None
    passed = sum(each.status is Status.OK for each in trials)
    groups = (
        Objection(config, mismatch, sum(_are_alike(mismatch, other) for _, other in found), passed)
        for config, mismatch in found
    )
    return max(groups, key=lambda each: (each.is_decisive, each.count, each.mismatch.count))


def overruled_default(
    problem: object, trials: Sequence[Judged], parameters: Iterable[str]
) -> Config | None:
    """The config to take the default's place, if an objection is decisive. The user is told."""
    objection = objection_to_default(trials)
    if not (objection and objection.is_decisive):
        return None
    default = {name: objection.config[name] for name in parameters}
    log.warning(
        "%s: %s Tuning with %s as the default. Give it as `default`, or mend the kernel.",
        problem,
        objection,
        format_config(default),
    )
    return default


def _are_alike(first: Mismatch, second: Mismatch) -> bool:
    is_same_gap = (first.output, first.count) == (second.output, second.count)
    return is_same_gap and math.isclose(first.found or 0, second.found or 0, rel_tol=_ALIKE)
