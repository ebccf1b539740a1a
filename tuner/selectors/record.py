"""Where the database says that a family's configs pass and fail."""

from collections.abc import Mapping, Sequence

from tiletune.db.database import Database
from tiletune.db.outcomes import Outcome, find_outcomes
from tiletune.db.queries import Selection, find_setups
from tiletune.db.records import Setup
from tiletune.selectors.families import Family
from tiletune.selectors.guards import is_among, is_not_among
from tiletune.selectors.selector import Option
from tiletune.selectors.terms import function_of
from tiletune.spaces.config import Config, is_compilers_choice
from tiletune.spaces.outcomes import Status
from tiletune.spaces.shapes import Shape
from tiletune.spaces.symbols import Term

FAILED, PASSED = "failed_shapes", "passed_shapes"


class TrackRecord:
    """Covers the shapes that have no winner, and the other devices of the same target.

    A lookup for such a device falls back on this family's selector if it has none of its own.
    """

    def __init__(self, database: Database, family: Family, configs: Sequence[Config]) -> None:
        self._setup = setup = family.setup
        alike = Selection(
            workload=setup.problem.workload, backend=setup.backend, target=setup.target.name
        )
        self._setups = {
            e.id: e.setup for e in find_setups(database, alike) if self._is_kin(e.setup)
        }
        self._setups |= {each.setup_id: each.setup for each in family.winners}
        self._current_shapes = {each.setup.problem.shape for each in family.winners}
        self._outcomes = find_outcomes(database, self._setups, configs)

    def _is_kin(self, other: Setup) -> bool:
        is_alike = other.problem.family == self._setup.problem.family
        return is_alike and other.variant == self._setup.variant

    def _is_here(self, setup: Setup) -> bool:
        """An import and a replay of one device's times speak of the same device."""
        kinds = {setup.device_kind, self._setup.device_kind}
        is_alike = len(kinds) == 1 or (setup.is_recorded and self._setup.is_recorded)
        return setup.device == self._setup.device and is_alike

    def _of(self, config: Config) -> list[tuple[Setup, Outcome]]:
        return [(self._setups[e.setup_id], e) for e in self._outcomes if _is_same(config, e.config)]

    def _passes(self, config: Config) -> dict[Shape, Setup]:
        passes = (setup for setup, each in self._of(config) if each.status is Status.OK)
        return {setup.problem.shape: setup for setup in passes if self._is_here(setup)}

    def passed_at(self, config: Config) -> list[Shape]:
        """Only shapes with a winner in the family: a pass elsewhere may predate an edit."""
        return sorted(self._passes(config).keys() & self._current_shapes)

    def failures(self, config: Config) -> list[tuple[Setup, Status]]:
        """A pass on this device outweighs a failure on another, unless that was a wrong result."""
        passes = self._passes(config)
        found: list[tuple[Setup, Status]] = []
        for setup, outcome in self._of(config):
            passed = passes.get(setup.problem.shape)
            is_wrong = outcome.status is Status.WRONG_RESULT
            if outcome.status is not Status.OK and (
                not passed
                or self._is_here(setup)
                or (is_wrong and setup.source_hash == passed.source_hash)
            ):
                found.append((setup, outcome.status))
        return found

    def is_unsound(self, setup: Setup, status: Status) -> bool:
        """A timeout, or a failure to run on another device, says nothing of other shapes."""
        is_here = status is not Status.TIMEOUT and self._is_here(setup)
        return status is Status.WRONG_RESULT or is_here

    def allows(self, config: Config, shape: Shape) -> bool:
        return meets(self.rules(Option(config=config, rules={})), shape)

    def rules(self, option: Option) -> dict[str, Term]:
        """The further conditions that keep a config away from shapes where it may fail.

        If it fails at a shape that its own rules allow, those are incomplete. No untried shape is
        then safe, so it keeps only those where it has passed.
        """
        failures = [
            e for e in self.failures(option.config) if meets(option.rules, e[0].problem.shape)
        ]
        failed = sorted({setup.problem.shape for setup, _ in failures})
        if any(self.is_unsound(*each) for each in failures):
            passed = {*self.passed_at(option.config), *map(tuple, option.checked)}
            return {PASSED: is_among(sorted(passed.difference(failed)))}
        return {FAILED: is_not_among(failed)} if failed else {}


def meets(rules: Mapping[str, Term], shape: Shape) -> bool:
    try:
        return all(function_of(term, len(shape))(shape) for term in rules.values())
    except ZeroDivisionError:
        return False


def _is_same(config: Config, stored: Config) -> bool:
    """A trial of the compiler's own choice also says what that choice was."""
    return config == stored or (is_compilers_choice(config) and is_compilers_choice(stored))
