"""Warns of wrong and faulty configs, and notices when it is the first config that is wrong."""

from collections.abc import Iterable, Sequence

from tiletune.backends.triton.disagreement import Disagreement
from tiletune.db.records import Trial, config_key
from tiletune.spaces.config import Config, format_config
from tiletune.spaces.outcomes import Status
from tiletune.triton.notices import warn_once
from tiletune.triton.stored import Stored

_FAULTS = {
    Status.WRONG_RESULT: "gives a wrong result",
    Status.RUNTIME_FAILED: "faults",
    Status.TIMEOUT: "takes too long",
}


def _camps(stored: Stored) -> list[list[Trial]]:
    """The configs that differ from the baseline, grouped by their answers. The largest is first."""
    camps: list[tuple[Disagreement, list[Trial]]] = []
    for trial in stored.with_status(Status.WRONG_RESULT):
        if found := Disagreement.read(trial.log):
            if (camp := next((c for each, c in camps if each.is_like(found)), None)) is None:
                camps.append((found, camp := []))
            camp.append(trial)
    return sorted((camp for _, camp in camps), key=len, reverse=True)


def overruling(stored: Stored, listed: Sequence[Config]) -> Config | None:
    """The list's first config, if the user has since put it there from a camp of equal weight."""
    broken = [each.config for each in stored.with_status(Status.COMPILE_FAILED)]
    first = next((each for each in listed if each not in broken), None)
    passed = len(stored.with_status(Status.OK))
    camps = (camp for camp in _camps(stored) if len(camp) >= passed)
    return first if any(each.config == first for camp in camps for each in camp) else None


def warn_of_dispute(kernel: str, stored: Stored) -> bool:
    """Whether most of the configs differ from the baseline, which may then be the wrong one."""
    camps, passed = _camps(stored), len(stored.with_status(Status.OK))
    differing = sum(map(len, camps))
    others = differing + max(passed - 1, 0)
    if differing < 2 or 2 * differing <= others:
        return False
    example = camps[0][0]
    if len(camps[0]) > 1 and 2 * len(camps[0]) > others:
        verdict = f"{len(camps[0])} of the other {others} configs agree with one another against it"
    else:
        verdict = f"{differing} of the other {others} configs differ from it"
    warn_once(
        ("dispute", kernel),
        f"THE FIRST CONFIG OF {kernel} MAY BE WRONG, and its answer is being used: {verdict}.\n"
        f"{format_config(example.config)} gives:\n{example.log}\n"
        "Give reference=, or put a config that you trust first. If this is rounding, raise atol= "
        "and rtol=. If an output depends on the config, as partial sums do, a reference can return "
        "None for it.",
    )
    return True


def warn_of_failures(kernel: str, title: str, trials: Iterable[Trial]) -> None:
    """Once for each config. One that does not fit the GPU is usual, and is passed over."""
    for trial in (each for each in trials if each.status in _FAULTS):
        warn_once(
            ("failure", kernel, config_key(trial.config)),
            f"{title}: {format_config(trial.config)} {_FAULTS[trial.status]}, and is not used.\n"
            f"{trial.log.strip()}",
        )
