"""What a function's outputs must be for one set of arguments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from tiletune.backends.answers import ExpectedOutput, checksum
from tiletune.backends.interface import CandidateError, PlainCheckError, wrong_result
from tiletune.backends.python.outputs import wrong
from tiletune.spaces.draws import Run, draw_spreads
from tiletune.spaces.dtypes import Array
from tiletune.spaces.outcomes import Mismatch
from tiletune.spaces.verification import Expected, as_numbers


def _gravest(faults: list[CandidateError]) -> CandidateError:
    """A loss that is nearly right must not hide a gradient that is far off."""

    def error(fault: CandidateError) -> float:
        relative = fault.mismatch.relative_error if fault.mismatch else None
        return 1.0 if relative is None else min(1.0, relative)

    return max(faults, key=error)


@dataclass(kw_only=True)
class FunctionAnswer:
    """`right` has the right values, of which a reference has `stated` some.

    `expected` has those that are compared element by element. `gaps` marks where the default
    config returns memory that it has not written.
    """

    right: Mapping[str, Array]
    stated: Mapping[str, Array]
    expected: Mapping[str, ExpectedOutput]
    gaps: Mapping[str, Array] = field(default_factory=dict)

    @property
    def limits(self) -> dict[str, Expected]:
        return {name: each.expected for name, each in self.expected.items()}

    def check(self, outputs: Mapping[str, Array]) -> tuple[int, ...]:
        """Raises CandidateError if an output is wrong, and returns the checksums otherwise."""
        for name in self.right:
            self._require_form(name, outputs.get(name))
        for name, gap in self.gaps.items():
            if count := int((gap & (outputs[name] != outputs[name])).sum()):
                unwritten = Mismatch(kind="unwritten", output=name, count=count, total=gap.size)
                raise wrong_result(unwritten)
        for name in self.gaps:
            self._object_to_default(name, outputs[name])
        checksums = {name: checksum(each) for name, each in outputs.items()}
        found = (e.fault(checksums[name], outputs[name].view) for name, e in self.expected.items())
        if faults := [each for each in found if each]:
            # An output that only the plain check has refused must be judged again.
            raise _gravest([e for e in faults if isinstance(e, PlainCheckError)] or faults)
        return tuple(checksums.values())

    def judge_again(self) -> None:
        mismatches = [each.judge_again() for each in self.expected.values()]
        if faults := [wrong_result(each) for each in mismatches if each]:
            raise _gravest(faults)

    def _object_to_default(self, name: str, found: Array) -> None:
        """A config that fills the gaps speaks against it, whether or not they agree elsewhere."""
        is_missing = self.right[name] != self.right[name]
        if ((found != found) & ~is_missing).any():
            return
        if mismatch := self.expected[name].expected.compare(name, found):
            count = int((is_missing & (found == found)).sum())
            raise wrong_result(replace(mismatch, count=count, evidence="baseline_fails"))

    def _require_form(self, name: str, found: Array | None) -> None:
        right = self.right[name]
        whose = "the reference's" if name in self.stated else "the default config's"
        if found is None:
            raise wrong(f"It gives no {name}.")
        if found.shape != right.shape:
            raise wrong(f"{name} has the shape {found.shape}, and {whose} has {right.shape}.")
        if found.dtype != right.dtype and name not in self.stated:
            raise wrong(f"{name} holds {found.dtype}, and {whose} holds {right.dtype}.")

    @property
    def needs_draws(self) -> bool:
        return any(e.refused is not None and e.expected.tolerance for e in self.expected.values())

    def draw(
        self, run: Run, inputs: Mapping[str, Array], trusted: Callable[[], Mapping[str, Array]]
    ) -> None:
        """`run` gives the right answer to moved inputs, and `trusted` a config's own outputs."""
        plain = {name: e.tolerance for name, e in self.limits.items() if e.tolerance}

        def of_the_usual_shape(moved: Mapping[str, Array]) -> Mapping[str, Array]:
            """A filter may keep one element more, and such a draw shows nothing."""
            found = run(moved)
            fit = {
                n: found[n] for n in plain if n in found and found[n].shape == self.right[n].shape
            }
            return {**self.right, **fit}

        drawn = draw_spreads(of_the_usual_shape, inputs, plain)
        try:
            own = trusted() if self.stated else {}
        except CandidateError:
            own = {}
        for name, each in drawn.items():
            if name in self.stated and name in own and own[name].shape == self.right[name].shape:
                each = replace(each, trusted=as_numbers(own[name]))
            self.expected[name].settle(each)
