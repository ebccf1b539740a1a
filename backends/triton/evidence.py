"""With no reference, no config is right for being first. This weighs what the trials show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tiletune.spaces.config import Config, format_config
from tiletune.spaces.outcomes import Judged, Mismatch, Status

_ALIKE = 0.05


@dataclass(frozen=True, kw_only=True)
class Doubt:
    """`rival` is a config whose answer is better supported than the baseline's, if there is one.

    `is_proven` says that no further trial could change that.
    """

    summary: str
    rival: Config | None = None
    is_proven: bool = False


def weigh(trials: Sequence[Judged]) -> Doubt | None:
    """None if the baseline stands.

    A config that faults, writes astray, or has no number where the baseline has one is simply
    wrong. The others differ in their numbers, and each is a witness against the baseline.
    """
    passed = sum(each.status is Status.OK for each in trials)
    differing = [
        (e.config, e.mismatch) for e in trials if e.mismatch and e.mismatch.kind != "stray"
    ]
    # If none passed, the baseline has left the list, or does not give the same answer twice.
    witnesses = [each for each in differing if each[1].kind == "values" or not passed]
    if not witnesses:
        return None
    camps: list[list[tuple[Config, Mismatch]]] = []
    for witness in witnesses:
        if (camp := next((e for e in camps if _is_like(e[0][1], witness[1])), None)) is None:
            camps.append(camp := [])
        camp.append(witness)
    largest = max(camps, key=len)
    config, mismatch = largest[0]
    summary = (
        f"Its configs disagree, and nothing shows which are right: {passed} give one answer and "
        f"{len(witnesses)} differ, such as {format_config(config)}. {mismatch}"
    )

    def showing(evidence: str) -> list[Config]:
        return [config for config, each in witnesses if each.evidence == evidence]

    if refuting := showing("baseline_fails"):
        return Doubt(summary=summary, rival=refuting[0], is_proven=True)
    if passed > len(witnesses):
        return None
    if not passed or 2 * len(largest) > passed + len(witnesses):
        return Doubt(summary=summary, rival=config)
    if len(showing("idle")) == len(witnesses):
        return None
    return Doubt(summary=summary, rival=next(iter(showing("baseline_idle")), None))


def _is_like(first: Mismatch, second: Mismatch) -> bool:
    """Two configs that differ from a third in the same way agree with each other."""
    return (
        (first.output, first.inputs) == (second.output, second.inputs)
        and math.isclose(first.count, second.count, rel_tol=_ALIKE)
        and (first.error == second.error or math.isclose(first.error, second.error, rel_tol=0.01))
    )
