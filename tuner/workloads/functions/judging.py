"""A function's `verify`, and the rules that bound its error."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tiletune.common.errors import InputError
from tiletune.spaces.config_data import ConfigData, Judgement
from tiletune.spaces.dtypes import Array
from tiletune.workloads.kernels.formulas import Formula
from tiletune.workloads.kernels.judging import JobJudge, Verifier


@dataclass(frozen=True)
class ResultJudge:
    """Only the child knows the names of the arguments, so it makes the judge that a Kernel has."""

    verify: Callable[..., Any] | None
    error_rules: Mapping[str, Formula]

    @property
    def verifies(self) -> bool:
        return self.verify is not None

    @property
    def bounds_error(self) -> bool:
        return bool(self.error_rules)

    def __call__(
        self, values: Mapping[str, Any], outputs: Mapping[str, Array], exact: Mapping[str, Array]
    ) -> Judgement:
        if self.error_rules and not exact:
            raise InputError("A rule reads `error`, and the reference gives no output of floats.")
        verifier = Verifier(self.verify, list(values), ()) if self.verify else None
        judge = JobJudge(verifier=verifier, exact=exact, error_rules=self.error_rules)
        return judge(outputs.__getitem__, ConfigData(values=values))
