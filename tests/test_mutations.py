"""Every case of scripts/mutation_check.py, each with a database of its own."""

import pytest

from mutation_check import GROUPS, KNOWN_MISSES, run_case
from mutations import tiletune_runner

KNOWN = pytest.mark.xfail(reason="docs/verification.md lists this limit", strict=True)
CASES = [
    pytest.param(group, name, id=name, marks=[KNOWN] * (name in KNOWN_MISSES))
    for group in GROUPS
    for name in group.cases
]


@pytest.mark.slow
@pytest.mark.parametrize(("group", "name"), CASES)
def test_tiletune_passes_the_case_without_a_false_alarm(group, name):
    outcome = run_case(group, name, tiletune_runner.tune)
    assert outcome.passed, outcome.detail
    assert not outcome.false_alarm, outcome.detail
