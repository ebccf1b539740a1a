"""Finds the ranges of a form: by races on a device, or from a recording and builds alone."""

import contextlib
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree.compiler import TIMEOUT_SECONDS
from tiletune.backends.iree.program import IreeProgram
from tiletune.backends.iree.recipe import IreeRecipe
from tiletune.execution.artifact_cache import ArtifactCache
from tiletune.execution.builder import Builder
from tiletune.execution.estimates import Estimate
from tiletune.execution.executor import DeviceGroup
from tiletune.iree.examples import Example
from tiletune.iree.racing import NoBaselineError, race_against_compiler
from tiletune.iree.ranges.fitting import UNSOUND, Chosen, Gains, RangeFitter
from tiletune.iree.ranges.forms import Forms
from tiletune.iree.ranges.legal_boxes import Offer, offers_of
from tiletune.iree.ranges.results import FittedRanges, Range
from tiletune.spaces.config import COMPILERS_CHOICE, Config, format_config, is_compilers_choice
from tiletune.spaces.outcomes import Status
from tiletune.spaces.shapes import Shape

log = logging.getLogger("tiletune")

# Each config of a recording with its time at one shape, or None if it failed.
Recorded = Sequence[tuple[Config, float | None]]

# Where a recording lacks the compiler's own choice, any config within this of the best will do.
_ASSUMED_SLOWDOWN = 2.0
_LOSS = -1.0
# A race must show that a config is at least this fast, with the compiler's choice at 1.
_SLOWEST = 0.95
_MAX_UNCLEAR_SHARE = 0.1
_EXAMPLES = 4
_RACES_PER_NOTICE = 20


@dataclass
class _Judge:
    """With no `devices`, it only builds."""

    forms: Forms
    devices: DeviceGroup | None
    failures: list[str] = field(default_factory=list)
    unclear: list[bool] = field(default_factory=list)
    _calls: int = 0

    def __call__(self, shape: Shape, kind: int, offers: Mapping[int, Offer]) -> Gains:
        batch, epilogue = self.forms.kinds[kind]
        example = self.forms.example(shape, batch, epilogue)
        program = example.program(self.forms.target, for_timing=self.devices is not None)
        entries = (self.forms.entries(e.setting, e.box)[bool(batch)] for e in offers.values())
        recipes = [replace(program.recipe(COMPILERS_CHOICE), entries=(each,)) for each in entries]
        try:
            outcomes = self._outcomes(program, recipes)
        except NoBaselineError:
            return dict.fromkeys(offers, _LOSS)
        self._calls += 1
        if self._calls % _RACES_PER_NOTICE == 0:
            log.info("%s: tried %d shapes.", self.forms, self._calls)
        found = zip(offers.items(), outcomes, strict=True)
        return {n: self._gain(example, offer, each) for (n, offer), each in found if each}

    def _outcomes(
        self, program: IreeProgram, recipes: Sequence[IreeRecipe]
    ) -> Sequence[Estimate | CandidateError | None]:
        if self.devices:
            outcomes = race_against_compiler(program, recipes, self.devices)
            # A disturbed race would cut a range in two, so a loss must happen twice.
            for is_doubted in (_is_no_win, _is_unclear):
                if again := [n for n, each in enumerate(outcomes) if is_doubted(each)]:
                    found = race_against_compiler(
                        program, [recipes[n] for n in again], self.devices
                    )
                    for number, each in zip(again, found, strict=True):
                        outcomes[number] = each
            return outcomes
        with contextlib.closing(Builder(ArtifactCache(), TIMEOUT_SECONDS)) as builder:
            built = (builder.build(each).outcome for each in recipes)
            return [each if isinstance(each, CandidateError) else None for each in built]

    def _gain(self, example: Example, offer: Offer, outcome: Estimate | CandidateError) -> float:
        if isinstance(outcome, Estimate):
            # A gain that may well be a loss is none.
            self.unclear.append(_is_unclear(outcome))
            return min(outcome.log, math.log(_SLOWEST)) if self.unclear[-1] else outcome.log
        # These say nothing against the config at other shapes.
        if outcome.status in (Status.NOT_APPLIED, Status.TIMEOUT):
            return _LOSS
        cause = str(outcome).strip().partition("\n")[0]
        self.failures.append(f"{format_config(offer.setting.config)} fails at {example}: {cause}")
        return UNSOUND


def _is_no_win(outcome: Estimate | CandidateError) -> bool:
    return _is_unclear(outcome) or (isinstance(outcome, Estimate) and outcome.log < 0)


def _is_unclear(outcome: Estimate | CandidateError) -> bool:
    """Whether its interval holds both a gain and too large a loss."""
    return (
        isinstance(outcome, Estimate) and outcome.interval[0] < _SLOWEST < 1 < outcome.interval[1]
    )


def race_ranges(
    forms: Forms, configs: Sequence[Config], swept: Sequence[Shape], devices: DeviceGroup
) -> FittedRanges:
    judge = _Judge(forms, devices)
    offers = offers_of(forms, configs, swept)
    fitter = RangeFitter(offers=offers, swept=swept, judge=judge, kinds=len(forms.kinds))
    fitter.fit()
    shapes, narrowed = fitter.score() if fitter.ranges else ([], 0)
    gains = (fitter.gain_at(each) if fitter.chosen_at(each) else None for each in shapes)
    return FittedRanges(
        ranges=_ranges(fitter, has_speedups=True),
        scores=[None if each is None else math.exp(each) for each in gains],
        narrowed=narrowed,
        is_noisy=sum(judge.unclear) > _MAX_UNCLEAR_SHARE * len(judge.unclear),
        failures=judge.failures,
    )


def recorded_ranges(
    forms: Forms, configs: Sequence[Config], recorded: Mapping[Shape, Recorded]
) -> FittedRanges:
    judge, swept = _Judge(forms, None), list(recorded)
    # Nothing will be raced, so a config reaches no further than its own recorded shapes.
    timed_at = ([s for s, rows in recorded.items() if e in (c for c, _ in rows)] for e in configs)
    pairs = zip(configs, timed_at, strict=True)
    offers = [
        each for config, shapes in pairs if shapes for each in offers_of(forms, [config], shapes)
    ]
    fitter = RangeFitter(
        offers=offers,
        swept=swept,
        judge=judge,
        kinds=len(forms.kinds),
        is_blind=True,
        table={shape: _recorded_gains(forms, offers, shape, e) for shape, e in recorded.items()},
    )
    fitter.fit()
    has_speedups = all(map(_compilers_time, recorded.values()))
    return FittedRanges(ranges=_ranges(fitter, has_speedups=has_speedups), failures=judge.failures)


def _compilers_time(recorded: Recorded) -> float | None:
    return next((time for config, time in recorded if is_compilers_choice(config)), None)


def _recorded_gains(
    forms: Forms, offers: Sequence[Offer], shape: Shape, recorded: Recorded
) -> Gains:
    """A time speaks only for the way in which its config is written at that very shape."""
    best = min((time for _, time in recorded if time), default=1.0)
    baseline, gains = _compilers_time(recorded) or _ASSUMED_SLOWDOWN * best, {}
    for number, offer in enumerate(offers):
        setting = offer.setting
        as_timed = forms.written(forms.setting_at(setting.config, shape), shape)
        if shape in offer.box and as_timed == forms.written(setting, shape):
            for time in (time for config, time in recorded if config == setting.config):
                gains[number] = math.log(baseline / time) if time else UNSOUND
    return gains


def _ranges(fitter: RangeFitter, *, has_speedups: bool) -> list[Range]:
    """Without those that earlier ones hide at every shape that was tried."""

    def described(chosen: Chosen) -> Range:
        setting, box = fitter.offers[chosen.offer].setting, chosen.box
        own = sorted((e for e in fitter.table if fitter.chosen_at(e) == chosen), key=math.prod)
        gains = (each.get(chosen.offer) for shape, each in fitter.table.items() if shape in box)
        return Range(
            config=setting.config,
            ragged=setting.ragged,
            spans=box.spans,
            examples=own[:: math.ceil(len(own) / _EXAMPLES) or 1],
            speedups=[math.exp(each) for each in gains if each is not None and has_speedups],
        )

    fitter.prune()
    return [each for each in map(described, fitter.ranges) if each.examples]
