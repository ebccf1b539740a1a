"""Notices when most configs are called wrong, which as a rule is the check's fault."""

import logging
import math
import re
from collections.abc import Sequence

from tiletune.db.database import Database
from tiletune.db.queries import Selection, find_setups, setup_trials
from tiletune.db.records import Setup, Trial
from tiletune.spaces.outcomes import Status

log = logging.getLogger("tiletune")

_VALUES = re.compile(r"elements are wrong; .* is (\S+) and should be (\S+?)\.?$", re.MULTILINE)
_ROUNDING = 0.01


def describe_disagreement(setup: Setup, trials: Sequence[Trial]) -> str | None:
    """None unless most of the configs that ran differ from the default or from the reference."""
    passed = [each for each in trials if each.status is Status.OK]
    wrong = [e for e in trials if e.status is Status.WRONG_RESULT and _VALUES.search(e.log)]
    if not passed or len(wrong) <= len(passed) or setup.checked_against == "recording":
        return None
    standard = "reference" if setup.checked_against == "reference" else "default config"
    return (
        f"{len(wrong)} of the {len(wrong) + len(passed)} configs that ran disagree with the "
        f"{standard}, so the winner is only the best of the other {len(passed)}. "
        f"{_likely_cause(setup, passed, wrong)}"
    )


def _likely_cause(setup: Setup, passed: Sequence[Trial], wrong: Sequence[Trial]) -> str:
    if 2 * sum(map(_is_near, wrong)) > len(wrong):
        return (
            "They differ by less than 1%, which looks like rounding. Raise atol or rtol, or bound "
            "the error with a rule."
        )
    deciding = [
        name
        for name in setup.parameters
        if {e.config.get(name) for e in passed}.isdisjoint(e.config.get(name) for e in wrong)
    ]
    if deciding:
        return (
            f"The output seems to depend on {' or '.join(deciding)}. If it is meant to, give "
            "`verify`, or a reference that names the parameter; --no-check turns checking off."
        )
    if setup.checked_against == "reference":
        return (
            "No one parameter explains it. Look for a data race, or an unhandled edge of the data."
        )
    return (
        "No one parameter explains it. The default may be the wrong one, or the output may depend "
        "on several: give a reference, or `verify`."
    )


def _is_near(trial: Trial) -> bool:
    values = _VALUES.search(trial.log)
    try:
        return bool(values and math.isclose(float(values[1]), float(values[2]), rel_tol=_ROUNDING))
    except ValueError:
        return False


def warn_of_disagreements(database: Database, selection: Selection) -> None:
    """For the commands that show or export winners which no reference has vouched for."""
    for stored in find_setups(database, selection):
        if stored.setup.checked_against != "default":
            continue
        if doubt := describe_disagreement(stored.setup, setup_trials(database, stored.id)):
            log.warning("%s: %s", stored.setup.title, doubt)
