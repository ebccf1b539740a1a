"""An answer that is only the default config's output, and so may be partial or wrong itself."""

from dataclasses import replace

import numpy as np

from tiletune.backends.answers import ExpectedOutput
from tiletune.spaces import baselines
from tiletune.spaces.dtypes import Array, is_float
from tiletune.spaces.outcomes import Evidence, Mismatch
from tiletune.spaces.partial_results import are_partial_results
from tiletune.spaces.verification import Expected


class BaselineAnswer(ExpectedOutput):
    """`given` is what the output held before the default ran, and `start` what a candidate finds.

    `unwritten` marks the elements that the default is known to leave alone.
    """

    def __init__(
        self,
        name: str,
        expected: Expected,
        *,
        given: Array,
        start: Array,
        unwritten: Array | None,
        is_reduction: bool,
        has_finite_inputs: bool,
    ) -> None:
        super().__init__(name, expected, given.dtype)
        self._given, self._start, self._unwritten = given, start, unwritten
        self._is_reduction, self._has_finite_inputs = is_reduction, has_finite_inputs

    def _compare(self, output: Array) -> Mismatch | None:
        mismatch = super()._compare(output)
        if mismatch is None or (self._is_reduction and self._is_partial(output)):
            return None
        return replace(mismatch, evidence=self._evidence(output))

    def _is_partial(self, output: Array) -> bool:
        # An element that still holds its poison was left alone, as the user would have given it.
        given = self._given.reshape(-1)
        poisoned = ~baselines.untouched(given, self._start)
        found = np.where(poisoned & self._holds_poison(output), given, output.reshape(-1))
        return are_partial_results(found, self.expected, given)

    def _holds_poison(self, output: Array) -> Array:
        """The extreme poisons count too."""
        return np.asarray(baselines.untouched(self._start, output) | baselines.is_extreme(output))

    def _evidence(self, output: Array) -> Evidence:
        """Whether all that differs is that this output has numbers where the default has none."""
        wrong, floats = self.expected.wrong_elements(output), is_float(output.dtype)
        if floats and not np.isfinite(output.reshape(-1)[wrong]).all():
            return ""
        if self._unwritten is not None and self._unwritten[wrong].all():
            return "baseline_idle"
        wanted = self.expected.values.reshape(-1)[wrong]
        if floats and self._has_finite_inputs and not np.isfinite(wanted).any():
            return "baseline_fails"
        return ""
