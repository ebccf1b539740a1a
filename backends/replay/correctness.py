"""Recognises the outcome of a correctness check, such as a column `allclose` that holds False."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from tiletune.backends.replay.names import words_of

_PASS_WORDS = "ok pass passed correct match success \u2713 \u2714 \u2705"
_FAIL_WORDS = "fail failed wrong incorrect mismatch \u2717 \u2718 \u274c"
# Spreadsheets translate TRUE and FALSE.
_TRUE_WORDS = "true t yes y wahr vrai verdadero vero waar"
_FALSE_WORDS = "false f no n falsch faux falso onwaar"
_PASS_OR_FAIL = dict.fromkeys(_PASS_WORDS.split(), True) | dict.fromkeys(_FAIL_WORDS.split(), False)
_TRUTH = {
    **_PASS_OR_FAIL,
    **dict.fromkeys(("1", "1.0", *_TRUE_WORDS.split()), True),
    **dict.fromkeys(("0", "0.0", *_FALSE_WORDS.split()), False),
}

_PASSED = {"correct", "correctness", "verified", "validated", "passed", "allclose", "matches"}
# These may also name a setting, as `pass` and `check` do.
_MAYBE_PASSED = {
    *("ok", "pass", "valid", "success", "successful", "match", "matched", "close", "isclose"),
    *("equal", "equals", "same", "accurate", "check", "checked", "verification", "validation"),
    "tolerance",
}
_FAILED = {
    *("fail", "failed", "failures", "wrong", "incorrect", "invalid", "mismatch", "mismatches"),
    *("errors", "nan", "nans", "diverged"),
}
_FILLER = {
    *("is", "has", "all", "as", "to", "with", "within", "vs", "num", "n", "count", "test", "tests"),
    *("output", "outputs", "result", "results", "answer", "numerics", "accuracy"),
    *("ref", "reference", "golden", "expected", "baseline", "cpu", "torch", "np", "numpy"),
}


@dataclass(frozen=True)
class Check:
    """A name that reports a check. `counts_failures` is set where true means wrong."""

    counts_failures: bool = False
    may_be_a_setting: bool = False

    def passed(self, text: str) -> bool | None:
        """None if the text is no outcome of this check."""
        word = text.strip().lower()
        if not self.counts_failures or word in _PASS_OR_FAIL:
            return _TRUTH.get(word)
        if re.fullmatch(r"\d*", word):
            return not word.strip("0")
        return None if word not in _TRUTH else not _TRUTH[word]


@lru_cache(maxsize=256)
def check_named(name: str) -> Check | None:
    """None unless the name is like `allclose`, `matches_reference`, `Valid?` or `has_nan`."""
    words = set(words_of(name)) - _FILLER
    if words & _FAILED:
        return Check(counts_failures=True, may_be_a_setting=True) if words <= _FAILED else None
    if words & _PASSED:
        is_about_something_else = not words <= _PASSED | _MAYBE_PASSED
        return Check(counts_failures="not" in words, may_be_a_setting=is_about_something_else)
    return Check(may_be_a_setting=True) if words and words <= _MAYBE_PASSED else None


def holds_pass_and_fail(values: set[str]) -> bool:
    """Such a column reports a check whatever its heading is."""
    return {_PASS_OR_FAIL.get(value.lower()) for value in values} == {True, False}


def truth_of_word(text: str) -> bool | None:
    """Reads `true` or `No`, but not a number or a single letter."""
    return _TRUTH.get(text.lower()) if text.isalpha() and len(text) > 1 else None


def fails_a_check(fields: Mapping[str, object]) -> bool:
    """Whether a result in JSON has a field such as `"allclose": false`."""
    checks = ((check_named(name), value) for name, value in fields.items() if value is not None)
    return any(check and check.passed(str(value)) is False for check, value in checks)
