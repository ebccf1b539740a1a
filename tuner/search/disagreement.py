"""Notices when most configs are called wrong, which as a rule is the check's fault."""

import logging
from collections.abc import Sequence

from tiletune.db.database import Database
from tiletune.db.queries import Selection, find_setups, setup_trials
from tiletune.db.records import Setup, Trial
from tiletune.spaces.config import format_config
from tiletune.spaces.objections import objection_to_default
from tiletune.spaces.outcomes import Mismatch, Status

log = logging.getLogger("tiletune")

_ROUNDING = 0.01


def describe_disagreement(setup: Setup, trials: Sequence[Trial]) -> str | None:
    """None unless the default looks wrong, or too many of the configs that ran are called wrong."""
    if setup.checked_against == "default" and (objection := objection_to_default(trials)):
        return (
            f"{objection} If those are right, give a reference, or a default such as "
            f"{format_config(objection.config)}."
        )
    passed = [each for each in trials if each.status is Status.OK]
    wrong = [each for each in trials if each.mismatch and each.mismatch.kind != "stray"]
    if not passed or setup.checked_against == "recording":
        return None
    if len(wrong) <= len(passed) and not _has_two_camps(setup, passed, wrong):
        return None
    standard = "reference" if setup.checked_against == "reference" else "default config"
    return (
        f"{len(wrong)} of the {len(wrong) + len(passed)} configs that ran disagree with the "
        f"{standard}, so the winner is only the best of the other {len(passed)}. "
        f"{_likely_cause(setup, passed, wrong)}"
    )


def _has_two_camps(setup: Setup, passed: Sequence[Trial], wrong: Sequence[Trial]) -> bool:
    """With no reference, nothing says that the default is on the right side of such a split.

    How many were tried on each side is chance, so one parameter that divides them is enough.
    """
    rivals = [each for each in wrong if each.mismatch and each.mismatch.kind == "values"]
    return setup.checked_against == "default" and (
        len(rivals) >= len(passed) or (len(rivals) > 1 and bool(_deciding(setup, passed, rivals)))
    )


def _deciding(setup: Setup, passed: Sequence[Trial], wrong: Sequence[Trial]) -> list[str]:
    return [
        name
        for name in setup.parameters
        if {e.config.get(name) for e in passed}.isdisjoint(e.config.get(name) for e in wrong)
    ]


def _likely_cause(setup: Setup, passed: Sequence[Trial], wrong: Sequence[Trial]) -> str:
    near = [each.mismatch for each in wrong if each.mismatch and _is_near(each.mismatch)]
    if 2 * len(near) > len(wrong):
        worst = max(near, key=lambda each: each.relative_error or 0)
        return (
            f"They differ by less than 1%, which looks like rounding. {worst} Raise atol or rtol, "
            "or bound the error with a rule."
        )
    if deciding := _deciding(setup, passed, wrong):
        return (
            f"The output seems to depend on {' or '.join(deciding)}. If it is meant to, give "
            "`verify`, or a reference that names the parameter; --no-check turns checking off."
        ) + " If not, the default may be the wrong one: give a reference." * (
            setup.checked_against == "default"
        )
    if setup.checked_against == "reference":
        return (
            "No one parameter explains it. Look for a data race, or an unhandled edge of the data."
        )
    return (
        "No one parameter explains it. The default may be the wrong one, or the output may depend "
        "on several: give a reference, or `verify`."
    )


def _is_near(mismatch: Mismatch) -> bool:
    return mismatch.relative_error is not None and mismatch.relative_error < _ROUNDING


def warn_of_disagreements(database: Database, selection: Selection) -> None:
    """For the commands that show or export winners which no reference has vouched for."""
    for stored in find_setups(database, selection):
        if stored.setup.checked_against != "default":
            continue
        if doubt := describe_disagreement(stored.setup, setup_trials(database, stored.id)):
            log.warning("%s: %s", stored.setup.title, doubt)
