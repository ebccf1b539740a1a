"""Measures how far a module's outputs are from the expected ones, and refuses none."""

from collections.abc import Mapping
from dataclasses import asdict, fields

from tiletune.backends.interface import Candidate
from tiletune.backends.iree.calls import FunctionCall
from tiletune.backends.iree.loaded import IreeKernel, IreeProblem
from tiletune.spaces.deviations import Deviation
from tiletune.spaces.dtypes import is_float


class DeviationProblem(IreeProblem):
    """A measurement has the deviations as its metrics, which `deviations_in` reads."""

    def load(self, candidate: Candidate) -> IreeKernel:
        return _DeviationKernel(self, candidate.artifact.binary)


class _DeviationKernel(IreeKernel):
    def verify(self) -> None:
        pass

    def metrics(self) -> Mapping[str, float]:
        return {
            _key(call.name, name, field): number
            for call in self._problem.active
            for name, output in self.outputs(call).items()
            if is_float(output.dtype)
            for field, number in asdict(
                Deviation.of(output, call.case.expected[name].values)
            ).items()
        }


def deviations_in(metrics: Mapping[str, float], call: FunctionCall) -> dict[str, Deviation]:
    """By output. It lacks integers, and floats whose error is infinite, as for a stray NaN."""
    found = {}
    for name in call.case.expected:
        keys = [_key(call.name, name, each.name) for each in fields(Deviation)]
        if all(key in metrics for key in keys):
            found[name] = Deviation(*(metrics[key] for key in keys))
    return found


def _key(call: str, output: str, field: str) -> str:
    return f"{call}/{output}/{field}"
