"""Chooses the baseline and the data that candidates are checked on, and holds them to it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tiletune.backends.interface import CandidateError, PlainCheckError, wrong_result
from tiletune.backends.triton.answers import Answer
from tiletune.backends.triton.effects import Effects
from tiletune.backends.triton.inputs import FILLED, OWN, Inputs
from tiletune.backends.triton.references import Authority, Reference
from tiletune.backends.triton.rig import Rig
from tiletune.backends.triton.workload import ALL_DIFFER
from tiletune.common.errors import InputError
from tiletune.spaces.config import Config, format_config
from tiletune.spaces.other_inputs import NEGATIVE, SIGNED, WIDE
from tiletune.spaces.outcomes import Mismatch, Status

# The call's own data is one of them if other data has taken its place.
OTHER_INPUTS = (OWN, WIDE, SIGNED, NEGATIVE)
# As many as there are finalists.
_LATEST_PASSES = 9


class Checker:
    """With a `dispute`, numbers that differ from the baseline's are held against no config."""

    def __init__(self, rig: Rig, configs: Sequence[Config], dispute: str) -> None:
        self._rig, self._configs, self._dispute = rig, configs, dispute
        self._reference: Reference | None = None
        self._baseline: Config | None = None
        self._answer: Answer | None = None
        self._is_refuted = self._invents = False
        self._main, self._blindness, self._not_finite = OWN, "", 0.0
        self._passed: list[Config] = []
        self._awaiting_draws: Config = {}
        # The sets that finalists meet, and whether each can tell a right config from a wrong one.
        self._usable: dict[str, bool] = {}
        self.skipped: dict[str, str] = {}

    def admit(self, config: Config) -> None:
        """Prepares for a candidate. The first that runs is the baseline, until one is refuted."""
        rig = self._rig
        effects = rig.effects_of(config)
        if effects.loads_pointers:
            log = "It reads or writes through addresses that it loads, so it cannot run on copies."
            raise CandidateError(Status.COMPILE_FAILED, log)
        is_new = rig.admit(config)
        if self._baseline is None or self._is_refuted:
            self._adopt(config)
        elif is_new or self._answer is None or rig.find_what_hooks_write(config):
            self._adopt(self._baseline)
            if rig.find_what_hooks_write(config):
                self._adopt(self._baseline)

    def start_inventing(self) -> None:
        """From now on, outputs are poisoned and inputs made up."""
        self._invents = True
        if self._baseline is not None:
            # If this shows that it writes astray, the first candidate takes its place.
            with suppress(CandidateError):
                self._adopt(self._baseline)

    def _load_own_data(self) -> None:
        copies = self._rig.copies
        copies.load(range(len(copies.work)))
        copies.keep_as_start()

    def _adopt(self, baseline: Config) -> None:
        rig, self._baseline, self._answer = self._rig, None, None
        configs = [baseline, *(each for each in self._configs if each != baseline)]
        self._load_own_data()
        if rig.find_what_hooks_write(baseline):
            self._load_own_data()
        if (function := rig.call.checking.reference) and not self._reference:
            self._reference = Reference(function, rig, configs)
            rig.expect(Effects(written=frozenset(self._reference.outputs)))
            self._load_own_data()
        reference = self._reference
        given = reference.reads if reference else set()
        self._authority = Authority(configs=configs, reference=reference, invents=self._invents)
        referenced = self._authority.referenced
        self._inputs = Inputs(
            rig, rig.effects.read | given, lambda name: name in given or name not in referenced
        )
        self._choose_data()
        mismatch = self._try(baseline) if reference else None
        self.check_guards()
        self._refuse_stray(mismatch)
        self._baseline, self._is_refuted = baseline, bool(reference and mismatch)

    def _use(self, kind: str) -> Answer:
        # The old answer's memory is freed before the new one's is taken.
        self._answer = None
        authority = replace(self._authority, passed=self._passed)
        self._answer = Answer(self._rig, self._inputs, kind, authority)
        return self._answer

    def _choose_data(self) -> None:
        """The call's own, unless other data can tell more."""
        blank = self._inputs.blank
        if not (self._invents and blank and self._can_tell(FILLED)):
            own = self._use(OWN)
            self._blindness = own.blindness()
            # NaN from finite inputs may be the baseline's own fault, which others will show.
            is_doubted = own.has_finite_inputs and own.is_mostly_not_finite()
            del own
            can_vary = self._invents and self._inputs.can_vary and not is_doubted
            if self._blindness and can_vary and not any(map(self._can_tell, (SIGNED, WIDE))):
                self._use(OWN)
        assert self._answer is not None
        self._main, self._not_finite = self._answer.kind, self._answer.share_not_finite()
        if self._main != OWN:
            self._blindness = ""
        elif blank and not self._invents:
            self._blindness = f"{blank[0]} is blank, and no other data is made up in this process."

    def _can_tell(self, kind: str) -> bool:
        try:
            return not (self._use(kind).blindness() or self._strays())
        except InputError:
            return False

    def _strays(self) -> bool:
        """Whether the baseline writes out of bounds on the data in use."""
        self._rig.copies.restore()
        with self._rig.launched(self._authority.configs[0]):
            return bool(self._rig.stray_write() or self._rig.write_beside_outputs())

    def _try(self, config: Config) -> Mismatch | None:
        self._rig.copies.restore()
        with self._rig.launched(config):
            return self._rig.stray_write() or self._compare()[0]

    def _compare(self) -> tuple[Mismatch | None, tuple[int, ...]]:
        rig, answer = self._rig, self._answer
        assert answer is not None
        mismatch, checksums = answer.check()
        if self._dispute and mismatch and (mismatch.kind == "values" or answer.kind != self._main):
            mismatch = None
        return rig.write_beside_outputs() or mismatch, checksums

    def check(self, config: Config) -> tuple[int, ...]:
        """Of the launch that has just been made. Returns the outputs' checksums."""
        assert self._answer is not None
        self._refuse_stray(self._rig.stray_write())
        if self._answer.needs_draws():
            self._awaiting_draws = config
            raise PlainCheckError(Status.WRONG_RESULT, "Its outputs fail the plain check.")
        mismatch, checksums = self._compare()
        if mismatch is None:
            others = [each for each in self._passed if each != config]
            self._passed = [config, *others][:_LATEST_PASSES]
            return checksums
        self._refuse_stray(mismatch)
        if mismatch.output in self._authority.referenced:
            authority, mismatch = "the reference", replace(mismatch, evidence="")
        else:
            authority = format_config(self._baseline or {})
            if (
                self._invents
                and mismatch.kind == "values"
                and mismatch.evidence != "baseline_fails"
            ):
                mismatch = self._answer.weigh_stray_reads(mismatch, config)
        log = f"{mismatch}\nIt differs from {authority}."
        raise CandidateError(Status.WRONG_RESULT, log, mismatch=mismatch)

    def draw(self) -> None:
        assert self._answer is not None
        self._answer.draw()

    def judge_again(self) -> None:
        """The launch that failed the plain check is still in the copies, with its hook to come."""
        assert self._answer is not None
        self._answer.do_without_draws()
        self.check(self._awaiting_draws)
        self._rig.after(self._awaiting_draws)

    def check_guards(self) -> None:
        self._refuse_stray(self._rig.stray_write() or self._rig.write_beside_outputs())

    def _refuse_stray(self, mismatch: Mismatch | None) -> None:
        if mismatch and mismatch.kind == "stray":
            # The copies are damaged, and must be laid out again if this process goes on.
            self._answer = None
            raise wrong_result(mismatch, corrupts=True)

    def use_inputs(self, name: str | None) -> bool:
        if self._baseline is None:
            return name is None
        kind = name or self._main
        if name is None or name in self._usable:
            if self._answer is None or self._answer.kind != kind:
                self._use(kind)
            return True
        # The narrow range is for kernels that cannot take the wide one.
        if (
            name in self.skipped
            or name == self._main
            or (name == SIGNED and self._usable.get(WIDE))
        ):
            return False
        if reason := self._unfitness(name):
            self.skipped[name] = reason
            return False
        assert self._answer is not None
        # Data on which the baseline shows nothing may still show that another config differs.
        self._usable[name] = not self._answer.blindness()
        return True

    def _unfitness(self, name: str) -> str:
        if name == OWN:
            self._use(OWN)
            return ""
        if not self._invents:
            return "The baseline crashes or hangs on data that is made up."
        if not self._inputs.can_vary:
            return "The call has no floats that are safe to vary."
        if unshared := self._rig.inputs_of_some_configs():
            return f"Only some configs read {unshared[0]}, which may follow from the other inputs."
        try:
            not_finite = self._use(name).share_not_finite()
        except InputError as error:
            return str(error).splitlines()[0]
        if not_finite > (0.0 if self._blindness else self._not_finite):
            return "The answer is not finite on them."
        if self._strays():
            return "The baseline writes out of bounds on them."
        return "" if not self._reference or self._any_agrees(name) else ALL_DIFFER

    def _any_agrees(self, name: str) -> bool:
        """The reference may be meant for more numbers than the kernel is."""
        for config in [self._authority.configs[0], *self._passed]:
            if (mismatch := self._try(config)) is None:
                return True
            if mismatch.kind == "stray":
                self._use(name)
        return False

    @property
    def unchecked(self) -> str:
        if self._dispute:
            return self._dispute
        jumps = self._answer.blindness() if self._answer and self._answer.jumps else ""
        return "" if any(self._usable.values()) else self._blindness or jumps
